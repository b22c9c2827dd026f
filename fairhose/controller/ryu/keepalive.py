"""When a quiet switch gets an echo request, counts as silent, and loses its connection.

It counts checks and reads no clock, so a controller that was stalled itself blames no switch.
"""

from enum import Enum, auto

CHECKS_PER_INTERVAL = 2

# In checks since the switch was last heard. It thus has an interval to answer, and is found
# silent at most two and a half intervals after its last message.
_ECHO, _SILENT = 3, 5
# A switch that is only busy would have to be read and programmed anew, so closing comes late.
_CLOSE_INTERVALS, _LEAST_CLOSE_S = 10, 30.0


class Due(Enum):
    ECHO = auto()
    SILENT = auto()
    CLOSE = auto()


class Keepalive:
    def __init__(self, interval_s: float) -> None:
        close = CHECKS_PER_INTERVAL * max(_CLOSE_INTERVALS, round(_LEAST_CLOSE_S / interval_s))
        self._due = {_ECHO: Due.ECHO, _SILENT: Due.SILENT, close: Due.CLOSE}
        self._quiet = 0

    def heard(self) -> None:
        self._quiet = 0

    def check(self) -> Due | None:
        self._quiet += 1
        return self._due.get(self._quiet)
