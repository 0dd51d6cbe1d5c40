"""Measuring without an operator: from the traffic that was seen, within a budget, through the ledger.

`knowledge`, `needs`, `budget` and `holds` decide, and do no I/O. `measurer` and `attempt` act.
"""
