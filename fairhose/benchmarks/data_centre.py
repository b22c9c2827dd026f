"""The data centre around the controller in its benchmark: its agents and its switches."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any

import grpc
import numpy as np

from fairhose.controller.demand.limits import Limits
from fairhose.controller.devices.entries import Dump, EntryChange, MeterCounters
from fairhose.controller.devices.pair_ids import PairIds
from fairhose.controller.ryu import framework, messages
from fairhose.fabric.generate import paper_sample
from fairhose.fabric.keys import find, pair_keys, take
from fairhose.fabric.model import Fabric, Tenant
from fairhose.models.workers import worker
from fairhose.proto import agent_messages
from fairhose.proto.agent import HostLimits, Receipt
from fairhose.proto.v1 import agent_pb2 as pb
from fairhose.proto.v1.agent_pb2_grpc import add_AgentServicer_to_server
from fairhose.simulator.devices.shapers import SimulatedShapers
from fairhose.simulator.devices.switch import SimulatedSwitch

PAPER_HOSTS, _PAPER_TENANTS = 288, 50


def data_centre(pairs: int, hosts: int = PAPER_HOSTS) -> tuple[Fabric, list[HostLimits]]:
    """The paper's 288_16_50, and each host's demands in the shape of its limits.

    With more hosts, it has more tenants of the same sizes.
    """
    size = f"{hosts}_16_{round(_PAPER_TENANTS * hosts / PAPER_HOSTS)}"
    samples = (paper_sample(size, seed) for seed in range(1000))
    sample = next(each for each in samples if len(each.demands.mbps) >= pairs)
    t, demands = sample.topology, sample.demands

    def names(stem: str, count: int) -> tuple[str, ...]:
        return tuple(f"{stem}{number}" for number in range(count))

    tenants = names("tenant", t.vm_tenant.max() + 1)
    fabric = Fabric(
        t,
        vms=names("vm", len(t.vm_host)),
        hosts=names("host", len(t.host_leaf)),
        leaves=names("leaf", len(t.leaf_pod)),
        spines=(names("spine", t.planes),),
        tenants=tuple(Tenant(name, vni) for vni, name in enumerate(tenants, 1)),
    )
    keys = pair_keys(demands.src, demands.dst)
    rows = np.random.default_rng(0).permutation(len(keys))[:pairs]
    rows = rows[np.argsort(keys[rows])]
    mbps = np.maximum(demands.mbps[rows], 0.05)
    return fabric, PairIds(fabric).by_host(Limits(keys[rows], mbps, mbps, 0 * t.vm_min))


class LateSwitch(SimulatedSwitch):
    """Confirms changes at once, and makes them when it catches up."""

    _datapath = SimpleNamespace(ofproto=framework.ofp, ofproto_parser=framework.parser)

    def __init__(self, ports: Iterable[int]) -> None:
        super().__init__(ports, time.monotonic)
        self._owed: list[EntryChange] = []
        self._serialise = False  # not the million flows of the start

    def apply(self, changes: Sequence[EntryChange]) -> Future[list[str]]:
        for xid, change in enumerate(changes) if self._serialise else ():
            messages.encoded(self._datapath, change, xid)
        self._owed += changes
        return super().apply([])

    def dump(self) -> Future[Dump]:
        self.catch_up(self._serialise)
        return super().dump()

    def meter_counters(self) -> Future[MeterCounters]:
        self.catch_up(self._serialise)
        return super().meter_counters()

    def catch_up(self, serialise: bool) -> None:
        super().apply(self._owed)
        self._owed, self._serialise = [], serialise


@contextmanager
def simulated_agents(targets: list[str], pairs: int, churn: float) -> Iterator[Callable[[], None]]:
    """Yields a function that lets one second pass on every host."""
    with worker(_run_agents, targets, pairs, churn) as agents:

        def next_interval() -> None:
            agents.send_bytes(b"")
            agents.recv_bytes()

        next_interval()
        yield next_interval


class _Agent:
    """A host whose VMs send what they want, up to their limits. Some change their minds."""

    def __init__(self, usual: HostLimits, churn: float, seed: int) -> None:
        self.usual, self.mbps = usual, usual.mbps.copy()
        self.churn, self.rng = churn, np.random.default_rng(seed)
        self.clock_s = 0.0
        self.shapers = SimulatedShapers(lambda: self.clock_s)
        self.updates: list[pb.ShaperUpdate] = []
        self.sent, self.readings = agent_messages.NO_READING, 0  # on the present stream
        self._pushing: asyncio.TimerHandle | None = None
        self._writing: asyncio.Task | None = None
        self._one_write = asyncio.Lock()

    async def Connect(self, _: object, stream: Any) -> None:
        self.sent, self.readings = agent_messages.NO_READING, 0
        self._push_in(0, stream)
        self._prepare()
        await stream.send_initial_metadata(agent_messages.ACCEPTED)
        while (request := await stream.read()) is not grpc.aio.EOF:
            if not request.HasField("update"):
                if request.read_after == self.readings:
                    self._push(stream)
            elif request.update.token != self.sent.token:
                await self._write(stream, agent_messages.packed_receipt(Receipt(0, ["outdated"])))
            else:
                self.updates.append(request.update)
                self._push_in(request.update.read_in_s, stream)
                await self._write(stream, self.receipt)

    def next_interval(self) -> None:
        shapers, ids = self.shapers, self.usual.ids
        while self.updates:
            update = agent_messages.unpacked_update(self.updates.pop(0))
            shapers.apply(replace(update, token=shapers.token))
        changed = self.rng.random(len(ids)) < self.churn
        self.mbps[changed] = self.usual.mbps[changed] * self.rng.uniform(0.5, 1.5, changed.sum())
        limit = take(shapers.limits.mbps, *find(shapers.limits.ids, ids), 0.0)
        shapers.count(ids, self.mbps, np.minimum(self.mbps, limit), 1.0)
        self.receipt = agent_messages.packed_receipt(Receipt(self.clock_s + 1, []))
        self.clock_s += 1
        self.reading = shapers.read()
        self._prepare()

    def _prepare(self) -> None:
        self._packed: pb.ConnectResponse | None
        self._packed = agent_messages.packed_reading(self.reading, self.sent)

    def _push_in(self, seconds: float, stream: Any) -> None:
        if self._pushing:
            self._pushing.cancel()
        if seconds:
            self._pushing = asyncio.get_running_loop().call_later(seconds, self._push, stream)

    def _push(self, stream: Any) -> None:
        self._push_in(0, stream)
        packed = self._packed or agent_messages.packed_reading(self.reading, self.sent)
        self.sent, self.readings, self._packed = self.reading, self.readings + 1, None
        self._writing = asyncio.create_task(self._write(stream, packed))

    async def _write(self, stream: Any, response: pb.ConnectResponse) -> None:
        async with self._one_write:
            await stream.write(response)


def _run_agents(parent: Connection, targets: list[str], pairs: int, churn: float) -> None:
    agents = [
        _Agent(usual, churn, seed) for seed, usual in enumerate(data_centre(pairs, len(targets))[1])
    ]

    async def serve() -> None:
        servers = [grpc.aio.server(options=[("grpc.http2.max_ping_strikes", 0)]) for _ in agents]
        for server, agent, target in zip(servers, agents, targets, strict=True):
            add_AgentServicer_to_server(agent, server)
            server.add_insecure_port(target)
            await server.start()
        while True:
            await asyncio.to_thread(parent.recv_bytes)
            for agent in agents:
                agent.next_interval()
            parent.send_bytes(b"")

    asyncio.run(serve())
