"""One request from top to bottom. Start at `relay.py`."""
