class SetupError(Exception):
    """A setting, a file or the machine is not as a command needs it.

    The message is one line that names the cause and holds no secret.
    """
