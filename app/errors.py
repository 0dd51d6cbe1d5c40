class CommandError(Exception):
    """Stops a command with exit status 2. The message is one line that names the cause."""
