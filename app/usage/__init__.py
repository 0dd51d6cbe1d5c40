"""Reads token counts from requests and responses, and rewrites Messages usage. It does no I/O."""
