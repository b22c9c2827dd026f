"""Every Prometheus metric of the controller."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fairhose.controller.api.metrics_server import MetricsServer
from fairhose.controller.listening import server_context
from fairhose.errors import UnavailableError
from fairhose.proto.transport import Tls, is_loopback, tcp_address

_TENANT = {
    "demand": "Estimated demand; a greedy pair counts as up to its VM's maximum",
    "grant": "Sum of the grants of the tenant's active pairs",
    "limit": "Sum of the limits of the tenant's pairs",
    "throughput": "Sent in the last interval, as underlay frames",
    "shortfall": "Offered within the minimums in the last interval, and not delivered",
}


class Metrics(Collector):
    def __init__(self, status: Callable[[], dict[str, Any]]) -> None:
        self.status = status

    def serve(self, address: str, tls: Tls | None, allow_insecure: bool) -> MetricsServer:
        """Plain HTTP on loopback, and beyond it mutual TLS."""
        host, port = tcp_address(address, tls, allow_insecure)
        context = server_context(tls) if tls and not is_loopback(host) else None
        registry = CollectorRegistry()
        registry.register(self)
        try:
            server = MetricsServer(host, port, context, registry)
        except OSError as error:
            raise UnavailableError(f"cannot listen on {address}: {error.strerror}") from None
        threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
        return server

    def collect(self) -> Iterator[Metric]:
        now = self.status()
        for name, meaning in _TENANT.items():
            rates = {(t,): 1e6 * figures[f"{name}_mbps"] for t, figures in now["tenants"].items()}
            yield _gauge(f"tenant_{name}_bits_per_second", meaning, ["tenant"], rates)
        short = CounterMetricFamily(
            "fairhose_tenant_shortfall_bits", "The shortfall since the start", labels=["tenant"]
        )
        for tenant, figures in now["tenants"].items():
            short.add_metric([tenant], 1e6 * figures["shortfall_mbit"])
        yield short
        stages = {(stage,): seconds for stage, seconds in now["stage_s"].items()}
        yield _gauge("stage_seconds", "Time of each stage of the last interval", ["stage"], stages)
        for name, meaning, value in [
            ("optimality_gap", "Proven bound on the last allocation's gap", now["gap"]),
            ("active_pairs", "Pairs of VMs that have a limit", now["active_pairs"]),
            ("reload_failed", "1 if the last reload was refused", bool(now["reload_error"])),
        ]:
            yield _gauge(name, meaning, [], {} if value is None else {(): value})
        for name, meaning, count in [
            ("intervals", "Turns of the loop", now["intervals"]),
            ("fallbacks", "Allocations by the local rule, not the server", now["fallbacks"]),
            ("reloads", "Reloads of the fabric file", now["reloads"]),
            ("drifted_entries", "Entries found changed", sum(d["drift"] for d in now["devices"])),
        ]:
            yield CounterMetricFamily(f"fairhose_{name}", meaning, count)
        for name, meaning, of in [
            ("entries_wanted", "Entries that the device should hold", lambda d: d["wanted"]),
            ("entries_installed", "Wanted entries that it confirmed", lambda d: d["installed"]),
            ("device_up", "1 if the device answers and refuses nothing", lambda d: not d["fault"]),
        ]:
            values = {(device["name"], device["kind"]): of(device) for device in now["devices"]}
            yield _gauge(name, meaning, ["device", "kind"], values)


def _gauge(name: str, meaning: str, labels: list[str], values: dict[Any, float]) -> Metric:
    gauge = GaugeMetricFamily(f"fairhose_{name}", meaning, labels=labels)
    for label_values, value in values.items():
        gauge.add_metric(label_values, value)
    return gauge
