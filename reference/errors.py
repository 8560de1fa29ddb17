"""The one exception that means "your input cannot be used"."""


class InputError(ValueError):
    """Bad input. The message names the cause, and the command line shows it with status 2."""
