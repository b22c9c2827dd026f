"""Numbers as tables and pages show them."""

import math


def figure(value: float | None) -> str:
    """About three digits, without an exponent."""
    if value is None or math.isnan(value):
        return "-"
    return f"{value:,.{0 if abs(value) >= 99.95 or not value else 1 if abs(value) >= 1 else 2}f}"


def percent(fraction: float | None, digits: int = 0) -> str:
    return "-" if fraction is None or math.isnan(fraction) else f"{fraction:.{digits}%}"
