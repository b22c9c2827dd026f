"""The two kinds of failure that reach a user as one message and no traceback."""


class InputError(ValueError):
    """A file, argument or request is wrong. The message names the place and the cause."""


class UnavailableError(RuntimeError):
    """Something that fairhose needs cannot be reached or started."""
