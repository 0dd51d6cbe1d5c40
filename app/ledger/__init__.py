"""Keeps every request's record, in SQLite or PostgreSQL."""
