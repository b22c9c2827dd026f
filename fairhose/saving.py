"""Writes files so that Ctrl-C, a crash or a full disk leaves the old content or the new."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from fairhose.errors import InputError

Content = bytes | str | Iterable[str]  # text may come in parts, and is written as UTF-8


def replace_file(path: Path, content: bytes) -> None:
    """Puts `content` at `path` in one step. A failure changes nothing, and raises `OSError`."""
    with draft_of(path, content) as draft:
        move_into_place({path: draft})


@contextmanager
def draft_of(path: Path, content: Content) -> Iterator[Path]:
    """A hidden file beside `path`, complete and on the disk. It is removed unless it was moved."""
    draft = path.with_name(f".fairhose-{secrets.token_hex(8)}.tmp")
    try:
        with _naming(path), draft.open("xb") as file:
            with suppress(OSError):
                shutil.copymode(path, draft)
            for part in [content] if isinstance(content, bytes | str) else content:
                file.write(part if isinstance(part, bytes) else part.encode(errors="replace"))
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        with suppress(OSError):
            draft.unlink()


def move_into_place(drafts: Mapping[Path, Path]) -> None:
    """Moves each draft to its path. Ctrl-C takes effect after the last, so that runs never mix."""
    try:
        for path, draft in drafts.items():
            with _naming(path):
                draft.replace(path)
    except KeyboardInterrupt:
        move_into_place({path: draft for path, draft in drafts.items() if draft.exists()})
        raise
    for folder in {path.parent for path in drafts}:
        with suppress(OSError):  # the files are in place, so this is no failure to write them
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def require_writable(folder: Path) -> None:
    """Fails before the work if its results could not be saved. The folder need not exist yet."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    try:
        with tempfile.TemporaryFile(dir=nearest) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise InputError(f"{folder}: cannot write the results here: {error.strerror}") from None


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """An error names the file that the user knows, and not its draft."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
