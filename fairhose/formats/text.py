"""A user's text: reading a file within a size limit, and comparing names."""

import unicodedata
from pathlib import Path

from fairhose.errors import InputError


def canonical(name: str) -> str:
    """An accent can be part of its letter or follow it. Both look the same, so both match."""
    return unicodedata.normalize("NFC", name)


def read_bytes(path: Path | str, limit_mib: int) -> bytes:
    limit = limit_mib << 20
    try:
        with open(path, "rb") as file:
            # A pipe has no size, so the read is bounded as well.
            too_large = Path(path).stat().st_size > limit
            data = b"" if too_large else file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if too_large or len(data) > limit:
        raise InputError(f"{path}: larger than the limit of {limit_mib} MiB")
    return data


def read_text(path: Path | str, limit_mib: int) -> str:
    data = read_bytes(path, limit_mib)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None
