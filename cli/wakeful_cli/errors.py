"""The error that ends a command with a message instead of a traceback."""


class UserError(Exception):
    """A problem that the user can fix. The message gives the cause and the fix."""
