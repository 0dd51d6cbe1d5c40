"""Holds the ledger against a seller's own reports. `build.py` has the steps in order."""
