"""Compares the ledger with a seller's own reports. `build.py` has the steps in order."""
