"""A simulated flash-sales shop with two feature pipelines. Read `build.py` first."""
