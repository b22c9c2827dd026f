"""A torch module's weights in a file, and the checkpoint of a training run."""

import os
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from fairhose.errors import InputError
from fairhose.models.weights import encode_weights, load_weights, save_weights

CHECKPOINT_FORMAT = "fairhose-delay-checkpoint-1"


def encode_parameters(module: nn.Module, file_format: str, **notes: object) -> bytes:
    tensors = {name: value.cpu().numpy() for name, value in module.state_dict().items()}
    return encode_weights(tensors, file_format, **notes)


def load_parameters(module: nn.Module, path: Path, file_format: str) -> None:
    shapes = {name: tuple(value.shape) for name, value in module.state_dict().items()}
    arrays = load_weights(path, file_format, shapes)
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise InputError(f"{path}: tensor {name!r} holds values that are not finite")
    module.load_state_dict(tensors)


def read_notes(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "np") as file:
            return file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path}: not a readable safetensors file ({error})") from None


def save_checkpoint(
    path: Path, model: nn.Module, optimiser: torch.optim.Optimizer, step: int, settings: str
) -> None:
    steps_taken(path, settings)  # another file may have taken its place
    tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": value for name, value in state.items()}
    arrays = {name: value.cpu().contiguous().numpy() for name, value in tensors.items()}
    save_weights(path, arrays, CHECKPOINT_FORMAT, step=step, settings=settings)


def steps_taken(path: Path, settings: str) -> int:
    """The step of this run's checkpoint, or 0 without one. Any other file at `path` is refused."""
    if not os.path.lexists(path):
        return 0
    notes = {}
    with suppress(InputError):
        notes = read_notes(path)
    if notes.get("format") != CHECKPOINT_FORMAT:
        raise InputError(
            f"{path}: not a checkpoint of format {CHECKPOINT_FORMAT}. "
            "Move it away, or give another --out"
        )
    if notes["settings"] != settings:
        raise InputError(
            f"{path} belongs to a run with {notes['settings']}, not {settings}; "
            "repeat those settings, or delete it to start again"
        )
    return int(notes["step"])


def resume(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer, settings: str) -> int:
    """Restores a checkpoint if there is one, and returns the number of steps already taken."""
    if not (steps := steps_taken(path, settings)):
        return 0
    groups: dict[str, dict[str, torch.Tensor]] = {}
    with safe_open(path, "pt") as file:
        for key in file.keys():  # noqa: SIM118
            owner, name = key.split("/", 1)
            groups.setdefault(owner, {})[name] = file.get_tensor(key).clone()
    model.load_state_dict(groups.pop("model"))
    state = {int(index): tensors for index, tensors in groups.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return steps
