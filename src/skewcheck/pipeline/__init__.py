"""The steps of a check and of the gate in order, their verdict, and the job that runs them. Read `check.py` first."""
