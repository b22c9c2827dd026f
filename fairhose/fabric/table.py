"""CSV as spreadsheets save it: any of three separators, loose headers and decimal commas."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairhose.errors import InputError
from fairhose.fabric.text import read_text

MAX_FILE_MIB = 512

_GROUPED = re.compile(r"[1-9]\d{0,2},\d{3}")
_DECIMAL_COMMA = re.compile(r"(?:^|[;\t])[ \"]*(?![1-9]\d{0,2},\d{3}(?!\d))\d+,\d", re.MULTILINE)


def csv_text(name: str) -> str:
    """A name that a spreadsheet shows as text, where it would otherwise run as a formula."""
    return "'" + name if name.startswith(("=", "+", "-", "@")) else name


class Table:
    """The named columns of a CSV file, row by row. Other columns are ignored."""

    def __init__(self, path: Path | str, columns: Sequence[str]) -> None:
        self.path = path
        self.columns = columns
        self.text = read_text(path, MAX_FILE_MIB)
        head = re.match(r"\s*(?:\"?sep=.\"?\s+)?([^\r\n]*)", self.text)
        self.separator = max(",;\t", key=(head[1] if head else "").count)
        self.decimal_comma = self.separator != "," and bool(_DECIMAL_COMMA.search(self.text))
        self.line = 1

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}:{self.line}: {cause}")

    def __iter__(self) -> Iterator[list[str]]:
        rows = self._filled_rows()
        header = next((row for row in rows if not row[0].startswith("sep=")), None)
        if header is None:
            raise self.error(f"the file is empty; it needs the header {','.join(self.columns)}")
        names = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in header]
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
        if self.decimal_comma:
            if "." in cell:
                raise self.error(f"{column} {cell!r} has a point, in a file with decimal commas")
            cell = cell.replace(",", ".")
        elif "," in cell and _GROUPED.fullmatch(cell):
            either = f"{cell.replace(',', '')} or {cell.replace(',', '.')}"
            raise self.error(f"{column} {cell!r} is ambiguous; write {either}")
        try:
            number = float(cell)
        except ValueError:
            raise self.error(f"{column} {cell[:64]!r} is not a number") from None
        if not 0 <= number < math.inf:
            fault = "is negative" if number < 0 else "is not a finite number"
            raise self.error(f"{column} {cell[:64]!r} {fault}")
        return number

    def _filled_rows(self) -> Iterator[list[str]]:
        lines = io.StringIO(self.text, newline="")
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        try:
            for row in reader:
                if "".join(row).strip():
                    self.line = reader.line_num
                    yield row
        except csv.Error as error:
            raise InputError(f"{self.path}:{reader.line_num}: {error}") from None
