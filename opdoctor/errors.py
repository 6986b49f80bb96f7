"""Errors that reach the user as one line."""


class InputError(Exception):
    """Bad usage or unreadable input. The command exits with status 2."""
