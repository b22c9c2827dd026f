"""The `fairhose` entry point: the tree of commands, and the exit statuses."""

import io
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import fairhose
from fairhose.cli import allocate, bench, check, delay, lab, operate, route, simulate, train
from fairhose.cli.interrupts import interruptible
from fairhose.errors import InputError, UnavailableError
from fairhose.reports.terminal import warn

# A wrong path is bad input. A full disk is not, and a service that meets one should be restarted.
_BAD_INPUT = (InputError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


class _Command(TyperCommand):
    """Its help shows an argument by its metavar alone, where Typer would add a Python type."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(name for name, _ in self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = (p for p in self.get_params(ctx) if p.param_type_name == "option")
        described = [record for each in options if (record := each.get_help_record(ctx))]
        for title, rows in (("Arguments", self._arguments()), ("Options", described)):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _arguments(self) -> list[tuple[str, str]]:
        params: list[Any] = self.params
        return [(p.metavar, p.help) for p in params if p.param_type_name == "argument"]


def _group(summary: str, *commands: Callable[..., None]) -> typer.Typer:
    """A command has its function's name: `what_if` is `what-if`, and `exec_` is `exec`."""
    group = typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in commands:
        name = command.__name__.rstrip("_").replace("_", "-")
        settings = lab.EXEC_SETTINGS if command is lab.exec_ else None
        group.command(name, cls=_Command, context_settings=settings)(command)
    return group


app = _group(
    "Keeps the bandwidth promises made to tenants of a shared data centre.",
    *(simulate.demo, check.check, allocate.allocate, simulate.simulate, simulate.sweep),
    *(operate.serve, operate.controller, operate.agent, operate.status, operate.reload),
)
_GROUPS = {
    "lab": _group(
        "Run an emulated data centre.",
        *(lab.up, lab.status, lab.exec_, lab.link, lab.reload, lab.fault, lab.log, lab.down),
    ),
    "route": _group(
        "Change the routes of a running controller.", route.propose, route.drain, route.undrain
    ),
    "delay": _group(
        "Predict, score and simulate per-path delay.",
        *(delay.predict, delay.simulate, delay.eval_, delay.what_if),
    ),
    "train": _group(
        "Train a model.",
        *(train.allocator, train.prices, train.gperfisol, train.delay, train.steredeg),
    ),
    "bench": _group(
        "Measure speed and quality beside peers.",
        *(bench.allocate, bench.scale, bench.grpc, bench.server, bench.delay),
        *(bench.isolation, bench.packets, bench.host, bench.grants, bench.loop, bench.routing),
        *(bench.simulator, bench.guarantees, bench.forecast),
    ),
}
for _name, _commands in _GROUPS.items():
    app.add_typer(_commands, name=_name)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fairhose {fairhose.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with interruptible(sys.argv[1:]):
            app(prog_name="fairhose")
    except (InputError, UnavailableError, OSError) as error:
        warn(f"fairhose: {error}")
        sys.exit(2 if isinstance(error, _BAD_INPUT) else 1)
    except ModuleNotFoundError as error:
        missing = f"{str(error.name).partition('.')[0]} is not installed"
        warn(f"fairhose: {missing}; this command needs the full install, `pip install .`")
        sys.exit(1)
