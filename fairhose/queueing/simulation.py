"""The packet simulator: seeded, event by event, on any directed graph."""

from dataclasses import dataclass

import numpy as np

from fairhose.errors import InputError
from fairhose.queueing import events, ports
from fairhose.queueing.network import Floats, Flows, Network, Scheduler, Source, check_fit
from fairhose.queueing.ports import Records

PERCENTILES = (10, 20, 50, 80, 90, 99)
MAX_PACKETS = 1e11
MAX_PACKETS_IN_FLIGHT = 20_000_000
MAX_FLOWS_WITH_PERCENTILES = 200_000  # their histograms take 7 kB each
_OCTAVES = 28
_PACKETS_PER_SLICE = 2e6  # the compiled loop is deaf to Ctrl-C until it returns
_FLOW_COUNTERS = ("sent", "sent_bits", "delivered", "delay_sum", "delay_squares", "log_delay_sum")
_HOP_COUNTERS = ("arrived", "dropped", "served", "wait_sum")


@dataclass(frozen=True, eq=False)
class Measurement:
    """What F flows met on their H hops. Delays are nan where no packet arrived."""

    duration_s: float
    sent: Floats  # [F] packets
    sent_bits: Floats  # [F]
    delivered: Floats  # [F] packets
    dropped: Floats  # [F] packets
    delay_s: Floats  # [F] mean over delivered packets
    jitter_s: Floats  # [F] standard deviation of the delay
    mean_log_delay: Floats  # [F] natural logarithm; nan unless percentiles were asked for
    percentiles_s: Floats  # [F, len(PERCENTILES)] to about 1%; nan unless asked for
    hop_arrived: Floats  # [H] packets
    hop_dropped: Floats  # [H] packets
    hop_wait_s: Floats  # [H] mean time in the queue

    @property
    def loss(self) -> Floats:
        """The fraction dropped, of the packets whose fate is known."""
        return _mean(self.dropped, self.dropped + self.delivered)


def packets_per_s(flows: Flows) -> float:
    return float((flows.rate_bps / flows.size_moment()).sum())


def simulate(
    network: Network,
    flows: Flows,
    duration_s: float,
    *,
    warm_up_s: float = 0.0,
    seed: int = 0,
    delay_cap_s: float = np.inf,
    percentiles: bool = False,
) -> Measurement:
    """Runs from empty queues, and measures for `duration_s` after `warm_up_s`.

    `delay_cap_s` cuts each packet's delay before averaging, as the DataNet labels do.
    """
    check_fit(network, flows)
    _check_run(network, flows, duration_s, warm_up_s, percentiles)
    rng = np.random.default_rng(seed)
    links, queues = _ports(network)
    senders, hops = _senders(network, flows, delay_cap_s), _hops(network, flows)

    sending = flows.rate_bps > 0
    merged = np.flatnonzero(sending & (flows.source == Source.POISSON))
    paced = np.flatnonzero(sending & (flows.source != Source.POISSON))
    poisson, poisson_rates = np.zeros(len(merged), events.ALIAS), 1 / senders["gap_s"][merged]
    if len(merged):
        events.alias_table(merged, poisson_rates, poisson)
    source_calendar = events.empty_calendar(len(paced))
    events.start_sources(senders, paced, source_calendar, rng)

    has_wires = network.propagation_s.any() or network.burst_bits.any()
    bins = _OCTAVES * events.BINS_PER_OCTAVE if percentiles else 0
    histogram = np.zeros((len(flows), bins), np.int64)
    state = (
        links,
        queues,
        senders,
        hops,
        np.ascontiguousarray(flows.size_bits),
        flows.size_odds.cumsum(axis=1),
        poisson,
        1 / poisson_rates.sum() if len(merged) else np.inf,
        paced,
        source_calendar,
        events.empty_calendar(network.links * (2 if has_wires else 1)),
        np.empty(MAX_PACKETS_IN_FLIGHT, ports.PACKET),  # only the pages in use take memory
        np.array([ports.NONE, 0]),
    )

    def advance(start: float, span: float, histogram: Records) -> None:
        slices = 1 + int(span * packets_per_s(flows) / _PACKETS_PER_SLICE)
        for i in range(slices):
            now, end = start + span * i / slices, start + span * (i + 1) / slices
            if not events.run(*state, histogram, rng, now, end):
                raise InputError(
                    f"more than {MAX_PACKETS_IN_FLIGHT:,} packets are in buffers and on wires at "
                    "once; use smaller buffers or a shorter run"
                )

    advance(0.0, warm_up_s, np.zeros((0, 0), np.int64))
    for records, counters in ((senders, _FLOW_COUNTERS), (hops, _HOP_COUNTERS)):
        for counter in counters:
            records[counter] = 0
    advance(warm_up_s, duration_s, histogram)
    return _measurement(flows, senders, hops, histogram, duration_s)


def _check_run(
    network: Network, flows: Flows, duration_s: float, warm_up_s: float, percentiles: bool
) -> None:
    if not (0 < duration_s < np.inf and 0 <= warm_up_s < np.inf):
        raise InputError("the duration must be positive, and the warm-up 0 or more")
    if (packets := (duration_s + warm_up_s) * packets_per_s(flows)) > MAX_PACKETS:
        raise InputError(f"the run would send {packets:.2g} packets; the limit is {MAX_PACKETS:g}")
    if percentiles and len(flows) > MAX_FLOWS_WITH_PERCENTILES:
        raise InputError(f"percentiles are kept for at most {MAX_FLOWS_WITH_PERCENTILES:,} flows")
    # Each of these would make the loop turn thousands of times for one packet.
    quantum = network.round_bits * network.share.min(axis=1)
    tiny = (network.scheduler == Scheduler.DRR) & (quantum < flows.size_bits.max(initial=0) / 1e4)
    if tiny.any():
        raise InputError(f"link {tiny.argmax()}: the DRR quantum is under 1/10,000 of a packet")
    bits_a_cycle = flows.rate_bps * (flows.on_s + flows.off_s)
    brief = (flows.source == Source.ON_OFF) & (bits_a_cycle < flows.size_moment() / 1e4)
    if (brief := brief & (flows.rate_bps > 0)).any():
        raise InputError(f"flow {brief.argmax()}: an on period holds under 1/10,000 of a packet")


def _ports(network: Network) -> tuple[Records, Records]:
    links = np.zeros(network.links, ports.LINK)
    links["s_per_bit"] = 1 / network.rate_bps
    links["burst_s"] = network.burst_bits / network.rate_bps
    links["propagation_s"] = network.propagation_s
    links["round_bits"] = network.round_bits
    links["scheduler"] = network.scheduler
    links["first_queue"] = np.arange(network.links) * network.classes
    links["queue_count"] = network.queue_of_class.max(axis=1) + 1
    links["wire_head"] = ports.NONE
    queues = np.zeros(network.share.size, ports.QUEUE)
    queues["max_packets"] = network.buffer_packets.ravel()
    queues["max_bits"] = network.buffer_bits.ravel()
    queues["share"] = network.share.ravel()
    return links, queues


def _hops(network: Network, flows: Flows) -> Records:
    hops = np.zeros(len(flows.path_links), events.HOP)
    hops["link"], hops["queue"] = flows.path_links, network.queue_of_hop(flows)
    return hops


def _senders(network: Network, flows: Flows, delay_cap_s: float) -> Records:
    senders = np.zeros(len(flows), events.FLOW)
    for name in ("rate_bps", "on_s", "off_s", "source", "size_table"):
        senders[name] = getattr(flows, name)
    on_off = flows.source == Source.ON_OFF
    on_fraction = np.where(on_off, _mean(flows.on_s, flows.on_s + flows.off_s), 1)
    senders["gap_s"] = _mean(flows.size_moment() * on_fraction, flows.rate_bps)
    senders["first_hop"], senders["end_hop"] = flows.path_start[:-1], flows.path_start[1:]
    senders["cap_s"] = delay_cap_s
    # The histogram leaves out propagation, which would swamp the rest. It starts at the least
    # time to send a packet, or near 0 where token buckets allow that.
    smallest = np.where(flows.size_odds > 0, flows.size_bits, np.inf).min(axis=1)[flows.size_table]
    s_per_bit = np.where(network.burst_bits > 0, 1e-3, 1) / network.rate_bps
    shortest = smallest * flows.sum_over_path(s_per_bit[flows.path_links])
    senders["wire_s"] = flows.sum_over_path(network.propagation_s[flows.path_links])
    senders["shortest_s"] = np.clip(shortest, 1e-30, delay_cap_s)
    return senders


def _measurement(
    flows: Flows, senders: Records, hops: Records, histogram: Records, duration_s: float
) -> Measurement:
    delivered, shortest = senders["delivered"].copy(), senders["shortest_s"]
    delay = _mean(senders["delay_sum"], delivered)
    variance = _mean(senders["delay_squares"], delivered) - delay**2
    mean_log = np.full(len(flows), np.nan)
    percentiles = np.full((len(flows), len(PERCENTILES)), np.nan)
    if histogram.size:
        mean_log = _mean(senders["log_delay_sum"], delivered)
        for f in np.flatnonzero(delivered):
            ranks = np.array(PERCENTILES) / 100 * delivered[f]
            bins = np.searchsorted(histogram[f].cumsum(), ranks)
            octaves = np.where(bins, bins + 0.5, 0) / events.BINS_PER_OCTAVE
            percentiles[f] = senders["wire_s"][f] + shortest[f] * 2**octaves
        percentiles = np.minimum(percentiles, senders["cap_s"][:, None])
    return Measurement(
        duration_s=duration_s,
        sent=senders["sent"].copy(),
        sent_bits=senders["sent_bits"].copy(),
        delivered=delivered,
        dropped=flows.sum_over_path(hops["dropped"]),
        delay_s=delay + senders["wire_s"],
        jitter_s=np.sqrt(np.maximum(variance, 0)),
        mean_log_delay=mean_log,
        percentiles_s=percentiles,
        hop_arrived=hops["arrived"].copy(),
        hop_dropped=hops["dropped"].copy(),
        hop_wait_s=_mean(hops["wait_sum"], hops["served"]),
    )


def _mean(total: Floats, count: Floats) -> Floats:
    return np.divide(total, count, out=np.full(len(total), np.nan), where=count > 0)
