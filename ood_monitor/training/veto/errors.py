"""The exception with which training declines a kind of veto."""


class UnsupportedVetoError(Exception):
    """The data can't support this kind of veto. The message says why, and what to record."""
