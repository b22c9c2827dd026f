"""Files of allocator weights: safetensors, marked with their model and format version."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fairhose.errors import InputError

Tensors = dict[str, NDArray[np.float32]]


def save_weights(path: Path, tensors: Tensors, file_format: str, **notes: object) -> None:
    """Replaces `path` in one step, so that a reader never sees half a checkpoint."""
    metadata = {"format": file_format} | {name: str(note) for name, note in notes.items()}
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(save(tensors, metadata))
    partial.replace(path)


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
