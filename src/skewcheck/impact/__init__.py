"""What the skew costs in the model's metric. `step.py` is the way in."""
