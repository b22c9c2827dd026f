"""Lines and tables for a terminal. Names are printed as text, never as markup."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Rows = Iterable[Sequence[object]]


def say(line: str) -> None:
    """Shows at once, also through a pipe."""
    print(line, flush=True)


def warn(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def table(title: str, heads: Sequence[str], rows: Rows, names: int = 0) -> Table:
    """Floats stand to the right, with two decimals.

    With `names`, that many columns name a row. The rest are figures: to the right, and close.
    """
    listed = list(rows)
    shown = Table(
        title=Text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False
    )
    shown.collapse_padding = names > 0
    for column, head in enumerate(heads):
        right = 0 < names <= column or any(isinstance(row[column], float) for row in listed)
        shown.add_column(Text(head), justify="right" if right else "left", overflow="fold")
    for row in listed:
        shown.add_row(*(Text(f"{c:,.2f}" if isinstance(c, float) else str(c)) for c in row))
    return shown


def show(title: str, heads: Sequence[str], rows: Rows, names: int = 1) -> None:
    Console().print(table(title, heads, rows, names))
