"""Forwards one request and records it. Start reading at `exchange.py`."""
