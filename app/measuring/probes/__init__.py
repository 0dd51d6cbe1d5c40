"""The probes, and what their answers show.

`plan` chooses the next probe and `fit` finds the shape; neither does any I/O. `driver` runs them.
"""
