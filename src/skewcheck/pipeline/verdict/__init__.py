"""Every status is decided here, from what the steps measured. The words are in `report/findings/`."""
