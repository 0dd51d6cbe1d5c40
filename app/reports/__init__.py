"""One scan of the ledger's records, in `scan.py`, and the reports on top of it."""
