"""Compiles the gRPC stubs and the eBPF programs beside their sources, for every kind of install."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from grpc_tools import protoc
from setuptools import setup


def compile_sources(out: Path) -> None:
    """Reads fairhose/ in the working folder, and writes to the same places below `out`."""
    contracts = sorted(map(str, Path("fairhose/proto").rglob("*.proto")))
    outputs = [f"--{kind}_out={out}" for kind in ("python", "pyi", "grpc_python")]
    if protoc.main(["protoc", "-I.", *outputs, *contracts]):
        raise SystemExit("protoc could not compile the contracts in fairhose/proto")

    # Zig's package holds clang, so the user needs no compiler. -g describes the maps to libbpf.
    clang = [sys.executable, "-m", "ziglang", "cc", "-target", "bpfel-freestanding", "-mcpu=v2"]
    options = ["-O2", "-g", "-Wall", "-Werror", "-fdebug-compilation-dir=."]
    for source in Path("fairhose").rglob("*.c"):
        compiled = out / source.with_suffix(".o")
        subprocess.run([*clang, *options, "-c", source, "-o", compiled], check=True)


if __name__ == "__main__":  # light/setup.py only takes the function
    compile_sources(Path())
    with TemporaryDirectory() as folder:  # a build folder that is used again keeps deleted modules
        setup(options={"build": {"build_base": folder}})
