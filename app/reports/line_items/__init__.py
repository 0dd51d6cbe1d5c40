"""Line items: one row for each priced call. Every figure of a report is a sum of them.

Python holds every rule, and applies it once, in `item.py`. DuckDB only filters, groups and adds.
"""
