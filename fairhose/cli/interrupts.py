"""SIGTERM and SIGHUP end a long command as Ctrl-C does, so that it saves and cleans up."""

import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

# The others have nothing to save, or their own handlers. A handler in Python would only make them
# wait for a solver to return.
_COMMANDS = (
    ["simulate"], ["sweep"], ["demo"], ["train"], ["bench"], ["delay", "simulate"], ["lab", "up"],
)  # fmt: skip
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# `timeout` and a closing terminal each signal twice, and the second must not cut the saving short.
_REPEAT_S = 2.0


@contextmanager
def interruptible(arguments: Sequence[str]) -> Iterator[None]:
    """An interrupted command exits with 128 plus the signal's number, as a shell reports it."""
    received: list[tuple[int, float]] = []

    def interrupt(number: int, _: object) -> None:
        if not received or time.monotonic() - received[-1][1] > _REPEAT_S:
            received.append((number, time.monotonic()))
            raise KeyboardInterrupt

    long = any(list(arguments[: len(words)]) == words for words in _COMMANDS)
    # What nohup or a shell has told us to ignore stays ignored.
    numbers = [each for each in _SIGNALS if long and signal.getsignal(each) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    except SystemExit as stop:
        if received and stop.code:
            sys.exit(128 + received[0][0])
        raise
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
