"""Real events, and the faults that benchmarks/diagnosis.py plants in their features."""
