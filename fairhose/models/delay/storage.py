"""A torch module's weights in a file, and the checkpoint of a training run."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from fairhose.errors import InputError
from fairhose.models.weights import load_weights, save_weights

CHECKPOINT_FORMAT = "fairhose-delay-checkpoint-1"


def save_parameters(module: nn.Module, path: Path, file_format: str, **notes: object) -> None:
    tensors = {name: value.cpu().numpy() for name, value in module.state_dict().items()}
    save_weights(path, tensors, file_format, **notes)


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
    tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": value for name, value in state.items()}
    arrays = {name: value.cpu().contiguous().numpy() for name, value in tensors.items()}
    save_weights(path, arrays, CHECKPOINT_FORMAT, step=step, settings=settings)


def resume(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer, settings: str) -> int:
    """Restores a checkpoint if there is one, and returns the number of steps already taken."""
    if not path.exists():
        return 0
    notes = read_notes(path)
    if notes.get("format") != CHECKPOINT_FORMAT:
        raise InputError(f"{path}: not a checkpoint of format {CHECKPOINT_FORMAT}")
    if notes["settings"] != settings:
        raise InputError(
            f"{path} belongs to a run with {notes['settings']}, not {settings}; "
            "repeat those settings, or delete it to start again"
        )
    groups: dict[str, dict[str, torch.Tensor]] = {}
    with safe_open(path, "pt") as file:
        for key in file.keys():  # noqa: SIM118
            owner, name = key.split("/", 1)
            groups.setdefault(owner, {})[name] = file.get_tensor(key).clone()
    model.load_state_dict(groups.pop("model"))
    state = {int(index): tensors for index, tensors in groups.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return int(notes["step"])
