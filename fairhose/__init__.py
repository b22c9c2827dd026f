"""Keeps the bandwidth promises made to tenants of a shared data centre.

The names below are the public API, which docs/python.md describes. Each is imported when it is
first used, so that a client loads neither the models nor the lab.
"""

# ruff: noqa: F401

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fairhose.allocation.answer import Allocation
    from fairhose.api import allocate, simulate
    from fairhose.client import Client
    from fairhose.errors import InputError, UnavailableError
    from fairhose.fabric.demands import load_demands
    from fairhose.fabric.files import load_fabric
    from fairhose.fabric.model import Fabric
    from fairhose.fabric.topology import Demands, Routes, Topology
    from fairhose.proto.transport import Tls
    from fairhose.queueing.network import Flows, Network
    from fairhose.queueing.prediction import Prediction
    from fairhose.simulator.comparison.tables import Comparison
    from fairhose.simulator.lab.handle import Lab
    from fairhose.simulator.lab.traffic import Traffic

__version__ = "0.1.0"

_NAMES = {
    "allocation.answer": ["Allocation"],
    "api": ["allocate", "simulate"],
    "client": ["Client"],
    "errors": ["InputError", "UnavailableError"],
    "fabric.demands": ["load_demands"],
    "fabric.files": ["load_fabric"],
    "fabric.model": ["Fabric"],
    "fabric.topology": ["Demands", "Routes", "Topology"],
    "proto.transport": ["Tls"],
    "queueing.network": ["Flows", "Network"],
    "queueing.prediction": ["Prediction"],
    "simulator.comparison.tables": ["Comparison"],
    "simulator.lab.handle": ["Lab"],
    "simulator.lab.traffic": ["Traffic"],
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'fairhose' has no attribute {name!r}")
    return getattr(import_module(f"fairhose.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
