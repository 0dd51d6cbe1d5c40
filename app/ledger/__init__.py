"""Stores and returns rows, in SQLite or PostgreSQL. It knows no rule of billing.

`rows.py` has the form of a record's row, and `migrations/` has every table.
"""
