"""The command tree. Each module of commands attaches its own to it."""

from importlib.metadata import version
from typing import Annotated

import typer


def _group(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


app = _group("Keeps the bandwidth promises made to tenants of a shared data centre.")
lab = _group("Run an emulated data centre.")
route = _group("Change the routes of a running controller.")
delay = _group("Predict, score and simulate per-path delay.")
train = _group("Train a model.")
bench = _group("Measure speed and quality beside peers.")

for _name, _commands in {
    "lab": lab,
    "route": route,
    "delay": delay,
    "train": train,
    "bench": bench,
}.items():
    app.add_typer(_commands, name=_name)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fairhose {version('fairhose')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass
