"""Fills in the reports' templates."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from fairhose.formats.numbers import figure, percent


def render(template: str, **values: object) -> str:
    """A page that needs no other file. Every value is escaped, so names stay text."""
    pages = Environment(
        loader=PackageLoader("fairhose.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"figure": figure, "percent": percent, "brief": brief}
    return pages.get_template(template).render(values)


def brief(value: float) -> str:
    """A round number on an axis."""
    size, suffix = next(
        (s, x) for s, x in ((1e6, "M"), (1e3, "k"), (1, "")) if value >= s or s == 1
    )
    return f"{value / size:g}{suffix}"
