"""Fills in the reports' templates."""

import math

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, **values: object) -> str:
    """A page that needs no other file. Every value is escaped, so names stay text."""
    pages = Environment(
        loader=PackageLoader("fairhose.experiments"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"figure": figure, "percent": percent, "brief": brief}
    return pages.get_template(template).render(values)


def figure(value: float | None) -> str:
    """About three digits, without an exponent."""
    if value is None or math.isnan(value):
        return "-"
    return f"{value:,.{0 if abs(value) >= 99.95 or not value else 1 if abs(value) >= 1 else 2}f}"


def percent(fraction: float | None, digits: int = 0) -> str:
    return "-" if fraction is None or math.isnan(fraction) else f"{fraction:.{digits}%}"


def brief(value: float) -> str:
    """A round number on an axis."""
    size, suffix = next(
        (s, x) for s, x in ((1e6, "M"), (1e3, "k"), (1, "")) if value >= s or s == 1
    )
    return f"{value / size:g}{suffix}"
