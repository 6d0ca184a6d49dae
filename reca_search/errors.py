"""Errors whose message is all that a user needs, so the commands print no traceback."""


class InputError(ValueError):
    """Something that the user gave is wrong. The commands exit with status 2."""


class StudyError(RuntimeError):
    """A study cannot go on. The commands exit with status 1."""
