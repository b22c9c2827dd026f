"""The `fairhose` entry point, and its exit statuses."""

import importlib
import io
import pkgutil
import sys

from fairhose import cli
from fairhose.cli.groups import app
from fairhose.cli.interrupts import interruptible
from fairhose.errors import InputError, UnavailableError


def main() -> None:
    for module in pkgutil.iter_modules(cli.__path__):
        importlib.import_module(f"{cli.__name__}.{module.name}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with interruptible(sys.argv[1:]):
            app(prog_name="fairhose")
    except (InputError, UnavailableError, OSError) as error:
        print(f"fairhose: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, UnavailableError) else 2)
