"""The bytes of a DataNet folder, read within limits. Nothing is extracted to disk."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from fairhose.errors import InputError, errors_at

MAX_EXPANDED_MIB = 512
MAX_SIDE_FILE_MIB = 16  # a graph, a routing or a list of link rates
_MAX_MEMBERS = 1000
_MAX_HEADER_BYTES = 1 << 16


class _Expansion(gzip.GzipFile):
    """Refuses to read past an allowance, which is raised only for members of a checked size."""

    allowance = _MAX_HEADER_BYTES

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= self.allowance - self.tell():
            raise tarfile.ReadError("a header or the padding at its end is too long")
        return super().read(size)


def find_archives(folder: Path, seen: set[Path]) -> list[Path]:
    """The archives of the data set in a folder, or else of those below it, in name order."""
    if folder.resolve() in seen:
        return []
    seen.add(folder.resolve())
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    own = [path for path in entries if path.name.endswith(".tar.gz") and not path.is_dir()]
    if own and (folder / "graphs").is_dir():
        return own
    # An archive beside data sets is the download that they came from.
    return [
        found for path in entries if path.is_dir() for found in find_archives(path, seen)
    ] or own


def read_archive(path: Path, wanted: Collection[str]) -> dict[str, list[bytes]]:
    """The lines of each wanted file that the archive holds, without blank lines at the end."""
    found: dict[str, list[bytes]] = {}
    try:
        with errors_at(path), _Expansion(path) as stream, tarfile.TarFile(fileobj=stream) as tar:
            for count, member in enumerate(tar):
                if count >= _MAX_MEMBERS:
                    raise InputError(f"it has more than {_MAX_MEMBERS} members")
                end = member.offset_data + member.size
                if end > MAX_EXPANDED_MIB << 20:
                    raise InputError(f"it expands past the limit of {MAX_EXPANDED_MIB} MiB")
                stream.allowance = end + _MAX_HEADER_BYTES
                name = PurePosixPath(member.name).name
                if name in found:
                    raise InputError(f"it holds {name} twice")
                if name in wanted and member.isfile():
                    stream.seek(member.offset_data)
                    found[name] = _lines(stream.read(member.size), name)
            # The checksum is only tested at the end of the stream.
            while padding := stream.read(tarfile.BLOCKSIZE):
                if any(padding):
                    raise tarfile.ReadError("a file's header cannot be read")
    except EOFError:
        raise InputError(f"{path}: the archive is damaged (cut off); download it again") from None
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path}: the archive is damaged ({error}); download it again") from None
    return found


def _lines(content: bytes, name: str, most: int = 1_000_000) -> list[bytes]:
    if content.count(b"\n") > most:
        raise InputError(f"{name} has more than {most:,} lines")
    lines = io.BytesIO(content).readlines()
    while lines and lines[-1].isspace():
        lines.pop()
    return lines


def text(line: bytes) -> str:
    return line.decode("utf-8-sig", errors="replace").strip()


def read_side_file(folder: Path, kind: str, name: str) -> str:
    """A file that a sample names in `graphs`, `routings` or `links_bw`."""
    if Path(name).name != name or "\0" in name:
        raise InputError(f"{name[:100]!r} is not a plain file name")
    try:
        with open(folder / kind / name, "rb") as file:
            content = file.read((MAX_SIDE_FILE_MIB << 20) + 1)
    except OSError as error:
        raise InputError(f"{kind}/{name[:100]}: {error.strerror}") from None
    if len(content) > MAX_SIDE_FILE_MIB << 20:
        raise InputError(f"{kind}/{name} is larger than the limit of {MAX_SIDE_FILE_MIB} MiB")
    return text(content)
