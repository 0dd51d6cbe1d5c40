"""Writes a report as a table, CSV, JSON or a page."""
