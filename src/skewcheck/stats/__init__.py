"""Statistics on plain numbers and arrays.

SciPy takes 0.2 s to import, so a function that needs it imports it itself, and a plain check calls none of those.
"""
