"""CSV as spreadsheets save it: any of three separators, loose headers and decimal commas."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from fairhose.errors import InputError
from fairhose.formats.text import canonical, read_text

MAX_FILE_MIB = 512

T = TypeVar("T")

_TITLE_LINES = 20  # that may stand above the header
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[,.]\d{3}")
_GROUPED = {
    point: re.compile(rf"[1-9]\d{{0,2}}(?:[{marks} '\xa0\u202f]\d{{3}})+(?:[{point}]\d*)?")
    for point, marks in (".,", ",.")
}
# A number that can be read in one way only, and so shows the file's decimal mark.
_SHOWING = {
    point: re.compile(
        rf"(?:^|[;\t])[ \"]*(?!{_EITHER_WAY.pattern}(?![\d,.]))"
        rf"\d[\d{marks} \xa0\u202f]{{0,30}}[{point}]\d+(?![\d,.])",
        re.MULTILINE,
    )
    for point, marks in (".,", ",.")
}


def csv_text(name: str) -> str:
    """A name that a spreadsheet shows as text, where it would otherwise run as a formula."""
    return "'" + name if name.startswith(("=", "+", "-", "@")) else name


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip(' \t\xa0"').lower())


def _header_line(text: str, columns: Sequence[str]) -> tuple[int, str]:
    """The number and the text of the early line that names the most columns."""
    lines = re.split(r"\r\n?|\n", text[: 2**16], maxsplit=_TITLE_LINES + 1)[: _TITLE_LINES + 1]
    named = [len({*map(column_name, re.split(r"[,;\t]", line))} & {*columns}) for line in lines]
    best = named.index(max(named))
    return best + 1, lines[best]


class Table:
    """The named columns of a CSV file, row by row. Other columns are ignored.

    Cells are in NFC, so an accented name matches however it was typed.
    """

    def __init__(self, path: Path | str, columns: Sequence[str]) -> None:
        self.path = path
        self.columns = columns
        self.text = canonical(read_text(path, MAX_FILE_MIB))
        self.find_header(columns)

    def find_header(self, columns: Sequence[str]) -> None:
        """Skips any title above the line that names these columns, and takes its separator."""
        self.line, head = _header_line(self.text, columns)
        self._header_at = self.line
        self.separator = max(",;\t", key=head.count)
        # The decimal marks that the file shows. Programs that separate with commas write points.
        shown = (point for point, number in _SHOWING.items() if number.search(self.text))
        self.points = "." if self.separator == "," else "".join(shown)

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}:{self.line}: {cause}")

    def parsed(self, parse: Callable[..., T], *arguments: object) -> T:
        """Calls `parse`, and gives its InputError this row's place."""
        try:
            return parse(*arguments)
        except InputError as error:
            raise self.error(str(error)) from None

    def __iter__(self) -> Iterator[list[str]]:
        rows = self.rows()
        header = next(rows, None)
        if header is None:
            raise self.error(f"the file is empty; it needs the header {','.join(self.columns)}")
        names = [column_name(cell) for cell in header]
        for column in self.columns:
            if names.count(column) != 1:
                fault = "repeats" if column in names else "lacks"
                expected = ",".join(self.columns)
                raise self.error(f"the header {fault} the column {column!r}; expected {expected}")
        wanted = [names.index(column) for column in self.columns]
        width, needed = max(i for i, name in enumerate(names) if name) + 1, max(wanted) + 1
        for row in rows:
            if len(row) < needed or "".join(row[width:]).strip():
                raise self.error(f"{len(row)} values, but the header has {width} columns")
            yield [row[index].strip() for index in wanted]

    def amount(self, cell: str, column: str) -> float:
        """A finite number that is not negative."""
        if _EITHER_WAY.fullmatch(cell):
            sure = self.points or ("." if self.separator == "\t" else "")
            if sure != cell[-4]:
                either = f"{cell[:-4]}{cell[-3:]} or {cell[:-4]}{(sure or cell[-4])[0]}{cell[-3:]}0"
                raise self.error(f"{column} {cell!r} is ambiguous; write {either}")
        point = "," if self.points == "," or cell.rfind(",") > cell.rfind(".") else "."
        plain = cell
        if point in self.points:
            if _GROUPED[point].fullmatch(cell):
                plain = re.sub(rf"[^\d{point}]", "", cell)
            plain = plain.replace(point, ".")
        try:
            number = float(plain)
        except ValueError:
            raise self.error(f"{column} {cell[:64]!r} is not a number") from None
        if not 0 <= number < math.inf:
            fault = "is negative" if number < 0 else "is not a finite number"
            raise self.error(f"{column} {cell[:64]!r} {fault}")
        return number

    def rows(self) -> Iterator[list[str]]:
        """The header and each row below it that is not empty, with all of their cells."""
        lines = io.StringIO(self.text, newline="")
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        try:
            for row in reader:
                if reader.line_num >= self._header_at and "".join(row).strip():
                    self.line = reader.line_num
                    yield row
        except csv.Error as error:
            raise InputError(f"{self.path}:{reader.line_num}: {error}") from None
