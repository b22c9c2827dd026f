"""Compiles the gRPC stubs beside their .proto files, for wheels and editable installs alike."""

from pathlib import Path

from grpc_tools import protoc
from setuptools import setup

contracts = sorted(map(str, Path("fairhose/proto").rglob("*.proto")))
outputs = ["--python_out=.", "--pyi_out=.", "--grpc_python_out=."]
if protoc.main(["protoc", "-I.", *outputs, *contracts]):
    raise SystemExit("protoc could not compile the contracts in fairhose/proto")
setup()
