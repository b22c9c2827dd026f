"""The benchmark of the server under load."""

from typing import Annotated

from typer import Option

from fairhose.cli.groups import bench


@bench.command()
def server(
    rounds: Annotated[int, Option(help="Calls of each quick caller in each trial.", min=1)] = 50,
    pairs: Annotated[int, Option(help="Of each lp call.", min=1, max=250_000)] = 124_000,
    hops: Annotated[int, Option(help="Of each delay call.", min=4, max=2_000_000)] = 2_000_000,
) -> None:
    """Time quick calls to a real server beside abandoned and huge ones. Needs Linux and 5 GB."""
    from fairhose.benchmarks.server import report

    for line in report(rounds, pairs, hops):
        print(line, flush=True)
