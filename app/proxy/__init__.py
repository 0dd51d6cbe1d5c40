"""One request from top to bottom. Start at `exchange.py`."""
