"""Fills in the reports' templates."""

from itertools import count

from jinja2 import Environment, PackageLoader, StrictUndefined

from fairhose.formats.numbers import figure, percent
from fairhose.reports import drawing


def render(template: str, **values: object) -> str:
    """A page that needs no other file. Every value is escaped, so names stay text."""
    pages = Environment(
        loader=PackageLoader("fairhose.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"figure": figure, "percent": percent}
    pages.globals |= {"drawing": drawing, "next_figure": count().__next__}
    return pages.get_template(template).render(values)
