"""Files of weights: safetensors, marked with their model and format version."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fairhose.errors import InputError
from fairhose.results import Results
from fairhose.saving import replace_file

Tensors = dict[str, NDArray[np.float32]]


def encode_weights(tensors: Tensors, file_format: str, **notes: object) -> bytes:
    metadata = {"format": file_format} | {name: str(note) for name, note in notes.items()}
    return save(tensors, metadata)


def save_weights(path: Path, tensors: Tensors, file_format: str, **notes: object) -> None:
    replace_file(path, encode_weights(tensors, file_format, **notes))


def trained_weights(command: str, path: Path, file_format: str) -> Results:
    """Where a training command's weights will go. Refuses now if they could not go there."""

    def same_model(earlier: Path) -> bool:
        try:
            with safe_open(earlier, "np") as file:
                return bool((file.metadata() or {}).get("format") == file_format)
        except SafetensorError:
            return False

    if path.parent.resolve().is_relative_to(Path(__file__).resolve().parent):
        raise InputError(f"{path}: this folder holds the shipped weights; give another --out")
    results = Results(command, path.parent, (path.name,), recognises=same_model)
    results.check()
    return results


def load_weights(path: Path, file_format: str, shapes: Mapping[str, tuple[int, ...]]) -> Tensors:
    """Exactly the tensors that `shapes` names, in those shapes."""
    try:
        with safe_open(path, "np") as file:
            found = (file.metadata() or {}).get("format")
            if found != file_format:
                raise InputError(f"{path}: its format is {found!r}, but {file_format!r} is needed")
            held = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
            if odd := sorted(held.items() ^ shapes.items()):
                raise InputError(f"{path}: tensor {odd[0][0]!r} is missing, extra or misshapen")
            return {name: file.get_tensor(name).astype(np.float32) for name in shapes}
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(f"{path}: not a readable safetensors file ({error})") from None
