"""The one exception that the command line shows without a traceback."""


class UserError(ValueError):
    """Something the user can put right. The message names the cause and, if it can, the fix."""
