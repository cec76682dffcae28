"""The error of a check that could not be made."""


class CheckError(RuntimeError):
    """The operator could not be checked, which says nothing about its bugs."""
