"""Errors whose text is written for the user: the file, what was found, and what to do."""


class CtfixError(Exception):
    """The work failed although the input was usable."""

    exit_status = 1


class InputError(CtfixError):
    """Wrong usage or unusable input."""

    exit_status = 2
