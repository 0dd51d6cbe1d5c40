"""Finds out how an upstream counts cached tokens, within a budget. Start at `measurer.py`.

`probes/` sends the test requests and reads their answers. `needs`, `queue` and `backoff` choose what to
measure. `background` is the loop that does so inside a gateway. docs/glossary.md explains the terms.
"""
