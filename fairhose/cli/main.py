"""The `fairhose` entry point, and its exit statuses."""

import importlib
import io
import pkgutil
import sys

from fairhose import cli
from fairhose.cli.groups import app
from fairhose.cli.interrupts import interruptible
from fairhose.errors import InputError, UnavailableError

# A wrong path is bad input. A full disk is not, and a service that meets one should be restarted.
_BAD_INPUT = (InputError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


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
        sys.exit(2 if isinstance(error, _BAD_INPUT) else 1)
