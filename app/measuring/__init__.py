"""Finds out how an upstream counts, within a budget. Start at `measurer.py`.

`probes/` asks the upstream. `needs`, `queue` and `backoff` choose what to measure.
`background` is the loop of a gateway.
"""
