"""The errors that reach a user as a message instead of a traceback."""

from collections.abc import Iterable


class ToolvetError(Exception):
    """An error whose message says what happened, what it means and what to do next."""

    exit_code = 1


class UsageError(ToolvetError):
    """The command line or one of the user's files is wrong."""

    exit_code = 2


class IncompleteError(ToolvetError):
    """The work could not be done, so it neither passed nor failed."""

    exit_code = 3


def combined_exit_code(errors: Iterable[ToolvetError]) -> int:
    """Return the exit code for the errors of several servers: a user's mistake first, then a failure, then a gap."""
    codes = {error.exit_code for error in errors}
    return next((code for code in (2, 1, 3) if code in codes), 0)


def is_environment_error(error: Exception) -> bool:
    """Whether the error comes from the environment, such as a full disk, so that a traceback would not help."""
    import sqlite3

    return isinstance(error, OSError | sqlite3.OperationalError)
