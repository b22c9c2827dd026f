import time


def until(condition, what, timeout_s=20):
    """Waits for a condition, and returns its value."""
    stop_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < stop_s, f"waited {timeout_s} s in vain for {what}"
        time.sleep(0.05)
    return value


def pair_status(lab, src, dst):
    return next((p for p in lab.status()["pairs"] if (p["src"], p["dst"]) == (src, dst)), {})


def until_rate(transfer, least_mbps, timeout_s=20):
    """Waits for a whole second at this rate or more."""

    def reached():
        now = time.monotonic()
        return transfer.mbps(now - 1, now) >= least_mbps

    until(reached, f"{least_mbps:.1f} Mbit/s at the receiver", timeout_s)
