"""The error for unusable user input, and the one-line description of any other exception."""


class InputError(Exception):
    """Something the user supplied can't be used. The message is one line and names the cause."""


def describe_exception(error: Exception) -> str:
    """Return the exception's type and the first line of its message."""
    return f"{type(error).__name__}: {error}".partition("\n")[0]
