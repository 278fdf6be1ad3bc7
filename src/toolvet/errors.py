"""The errors that reach a user as a message instead of a traceback."""


class ToolvetError(Exception):
    """Says what happened, what it means and what to do next."""

    exit_code = 1


class UsageError(ToolvetError):
    """The command line or a file of the user's is wrong."""

    exit_code = 2


class IncompleteError(ToolvetError):
    """The work could not be done, so nothing is known either way."""

    exit_code = 3


def is_of_the_machine(error: Exception) -> bool:
    """A full disk, a missing right and their like: no fault in our code, so a traceback would help nobody."""
    import sqlite3

    return isinstance(error, OSError | sqlite3.OperationalError)
