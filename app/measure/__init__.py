"""Finds out how an upstream counts: `experiment.py` sends the probes, and `verdict.py` decides."""
