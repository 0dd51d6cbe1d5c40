"""Finds out how an upstream counts.

`plan` chooses the next probe and `fit` finds the shape; neither does any I/O. `driver` runs them.
"""
