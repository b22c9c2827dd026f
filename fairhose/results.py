"""A command's result files. They replace only that command's own earlier, unchanged results.

Beside each result NAME, a hidden record `.NAME.fairhose` holds the command and the file's SHA-256.
"""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fairhose.errors import InputError
from fairhose.saving import Content, draft_of, move_into_place, require_writable


@dataclass(frozen=True)
class Results:
    command: str
    folder: Path
    names: Sequence[str]
    option: str = "--out"
    # Whether a file without a record says itself that this command made it.
    recognises: Callable[[Path], bool] = lambda _: False

    def check(self) -> None:
        """Call it before the work. It refuses what `save` would refuse, and changes nothing."""
        require_writable(self.folder)
        if clashes := self._clashes(self.names):
            raise InputError(f"{clashes}. Move that out of the way, or give another {self.option}")

    def save(self, files: Mapping[str, Content]) -> None:
        """Replaces the earlier results together, and removes those of an unfinished run."""
        self._write(files)
        for path in (self.folder / _unfinished(name) for name in self.names):
            if _record_of(path).exists() and not self._objection(path):
                path.unlink(missing_ok=True)
                _record_of(path).unlink()

    def save_unfinished(self, name: str, content: Content) -> Path:
        """What an interrupted run has so far goes beside the finished result, never over it."""
        self._write({_unfinished(name): content})
        return self.folder / _unfinished(name)

    @contextmanager
    def growing(self, report: Callable[[str], None]) -> Iterator[dict[str, Content]]:
        """Yields a place for the files so far, and saves them however the block ends."""
        files: dict[str, Content] = {}
        try:
            yield files
        except BaseException:
            for path in [self.save_unfinished(*each) for each in files.items()]:
                report(f"Stopped early. The results so far are in {path}")
            raise
        if files:
            self.save(files)

    def _write(self, files: Mapping[str, Content]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            drafts = {
                name: stack.enter_context(draft_of(self.folder / name, content))
                for name, content in files.items()
            }
            if clashes := self._clashes(list(files)):
                aside = self.folder / f"fairhose-saved-{secrets.token_hex(4)}"
                aside.mkdir()
                move_into_place({aside / name: draft for name, draft in drafts.items()})
                raise InputError(f"{clashes}. The new results are in {aside} instead")
            records, results = {}, {self.folder / name: draft for name, draft in drafts.items()}
            for path, draft in results.items():
                # A record moves first and lists both contents, so it holds wherever a crash comes.
                entries = (f"{self._entry(each)}\n" for each in (draft, path) if each.exists())
                records[_record_of(path)] = stack.enter_context(draft_of(_record_of(path), entries))
            move_into_place(records | results)

    def _clashes(self, names: Sequence[str]) -> str:
        paths: dict[str, list[str]] = {}
        for name in names:
            if why := self._objection(self.folder / name):
                paths.setdefault(why, []).append(str(self.folder / name))
        return "; ".join(f"will not replace {', '.join(paths[why])}: {why}" for why in paths)

    def _objection(self, path: Path) -> str | None:
        """Why `path` may not be replaced."""
        entries = []
        with suppress(FileNotFoundError):
            entries = _record_of(path).read_text(errors="replace").splitlines()
        if not os.path.lexists(path):
            return None
        if path.is_symlink():
            return "a symbolic link"
        if not path.is_file():
            return "not a regular file"
        if any(entry.partition(" ")[2] == self.command for entry in entries):
            changed = self._entry(path) not in entries
            return f"changed since `fairhose {self.command}` wrote it" if changed else None
        if self.recognises(path):
            return None
        return f"not known as a result of `fairhose {self.command}`"

    def _entry(self, path: Path) -> str:
        with path.open("rb") as file:
            return f"{hashlib.file_digest(file, 'sha256').hexdigest()} {self.command}"


def _record_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.fairhose")


def _unfinished(name: str) -> str:
    return f"{Path(name).stem}-unfinished{Path(name).suffix}"
