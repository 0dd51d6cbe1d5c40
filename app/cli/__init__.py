"""The command line: one module for each command, and all terminal output."""
