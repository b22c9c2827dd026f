"""The two kinds of failure that reach a user as one message and no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file, argument or request is wrong. The message names the place and the cause."""


class UnavailableError(RuntimeError):
    """Something that fairhose needs cannot be reached or started."""


@contextmanager
def errors_at(place: object) -> Iterator[None]:
    """Puts the place before whatever is refused."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
