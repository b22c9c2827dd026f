"""`fairhose train`: the allocators and the delay models."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from fairhose.cli.options import OutDir, ProblemSeed, Processes, Scheduler, Seed, Size, option
from fairhose.errors import InputError
from fairhose.reports.terminal import say, warn

OutFile = Annotated[Path, option("FILE", "The weights file to write.", dir_okay=False)]
Device = Annotated[str, option("NAME", "Train on cpu, cuda or cuda:N.")]
Steps = Annotated[int, option("N", "Take this many optimiser steps.", min=1)]
Shards = Annotated[int, option("N", "Train on N shards of 16 simulated networks.", min=1)]
HeldOut = Annotated[int, option("N", "Score on N shards of longer simulations.", min=1)]
Labels = Annotated[Path, option("DIR", "Where the LP's labels are kept between runs.")]
Engine = Annotated[Literal["cbc", "highs-ds", "highs-ipm"], Option(help="The LP engine to use.")]


def allocator(
    out: OutFile = Path("allocator.safetensors"),
    steps: Steps = 2000,
    seed: ProblemSeed = 0,
    device: Device = "cpu",
) -> None:
    """Train the default solver, gnn, on generated problems. It also runs under torchrun."""
    from fairhose.models.prices import training

    _require_folder_of(out)
    training.train(training.TrainingSettings(steps=steps, seed=seed, device=device), out, say)


def prices(
    problems: Annotated[int, option("N", "Tune on this many generated problems.", min=1)] = 60,
    generations: Annotated[int, option("N", "Search for this many generations.", min=0)] = 15,
) -> None:
    """Tune the constants of the fixed price rule, and print them."""
    from fairhose.allocation.answer import OBJECTIVES
    from fairhose.allocation.tuning import tune

    for objective in OBJECTIVES:
        say(f"{objective}: {tune(objective, problems, generations, say)}")


def gperfisol(
    out: OutFile = Path("gperfisol.safetensors"),
    labels: Labels = Path("gperfisol-labels"),
    size: Size = "288_16_50",
    graphs: Annotated[int, option("N", "Generate and label this many problems.", min=6)] = 151,
    engine: Engine = "cbc",
    epochs: Annotated[int, option("N", "Train for this many epochs.", min=1)] = 100,
    seed: ProblemSeed = 0,
    device: Device = "cpu",
) -> None:
    """Repeat the gPerfIsol paper's experiment. It scores the model on the test split."""
    from fairhose.models.gperfisol import training

    _require_folder_of(out)
    plan = training.ExperimentSettings(size, graphs, engine, epochs, seed, device)
    for name, figure in training.experiment(plan, labels, out, say).items():
        say(f"{name}: {figure:.4f}")
    say("in the paper: precision 0.964, recall 0.973")


def delay(
    folder: OutDir = Path("delay-training"),
    shards: Shards = 440,
    held_out: HeldOut = 6,
    steps: Steps = 7000,
    seed: Seed = 0,
    device: Device = "cpu",
    processes: Processes = None,
    scheduler: Scheduler = None,
) -> None:
    """Simulate networks and train the default delay model. Run it again to resume."""
    from fairhose.models.delay.training import train_default
    from fairhose.models.delay.training_loop import TrainingRun

    run = TrainingRun(folder, shards, held_out, steps, seed, device, processes, scheduler, warn)
    train_default(run, folder / "default.safetensors")


def steredeg(
    folder: OutDir = Path("delay-training"),
    size: Annotated[str, option("SIZE", "small, wide, or paper for the paper's own.")] = "wide",
    optimiser: Annotated[str, option("NAME", "soap, or adam with the paper's rates.")] = "soap",
    steps: Steps = 17_000,
    batch: Annotated[int, option("N", "Draw N new networks a step.", min=1, max=1024)] = 16,
    held_out: Annotated[int, option("N", "Score on N simulated networks.", min=1)] = 128,
    seed: Seed = 0,
    device: Annotated[
        str | None, option("NAME", "Train on cpu, cuda or cuda:N. By default, on a GPU if any.")
    ] = None,
    processes: Processes = None,
    scheduler: Scheduler = None,
) -> None:
    """Train the four networks of Steredeg's ensemble. Run it again to resume."""
    from fairhose.models.steredeg.training import SteredegRun, train_steredeg

    run = SteredegRun(
        folder, size, optimiser, steps, batch, held_out, seed, device, processes, scheduler, warn
    )
    train_steredeg(run, folder / "steredeg.safetensors")


def _require_folder_of(out: Path) -> None:
    if not out.parent.is_dir():
        raise InputError(f"{out.parent}: no such directory for --out")
