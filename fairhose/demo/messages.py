"""The demo's messages: the victim pauses between them, while the flood has the link."""

import statistics

from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.messages import MessageConnection
from fairhose.simulator.lab.traffic import Traffic, sleep_until

SIZE_BYTES, COUNT, EVERY_S = 200_000, 3, 1.5
TIMEOUT_S = 2.0  # a message that has not arrived by then counts as taking this long


def median_ms(lab: Lab, flood_mbps: float) -> float:
    times_s = []
    with Traffic(lab) as traffic:
        began_s = traffic.udp("batch-1", "batch-2", flood_mbps).started_s
        for number in range(1, COUNT + 1):
            with MessageConnection(lab, "shop-1", "shop-2") as connection:
                sleep_until(began_s + number * EVERY_S)
                times_s.append(min(connection.message(SIZE_BYTES, TIMEOUT_S), TIMEOUT_S))
    return 1e3 * statistics.median(times_s)
