"""Writes files so that Ctrl-C, a crash or a full disk leaves the old content or the new."""

import os
import secrets
from pathlib import Path


def replace_file(path: Path, content: bytes) -> None:
    """Puts `content` at `path` in one step. A failure changes nothing, and raises `OSError`."""
    draft = path.with_name(f".fairhose-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
