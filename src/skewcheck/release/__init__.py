"""Should a candidate model replace the active one? Read `step.py` first, then `decision.py`."""
