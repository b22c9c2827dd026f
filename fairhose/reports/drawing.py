"""The style of every figure, and its two destinations: a file, or the inside of a page."""

import io
import re
import warnings
from collections.abc import Callable
from typing import Any

from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

Drawing = Callable[[Figure], None]  # fills in a blank figure

# The colours "C0" to "C8". A page swaps these, FAINT and RULE for those of its own theme.
SERIES = ["#1667c9", "#dd6b10", "#0f9468", "#a349b5", "#b8960c"]
SERIES += ["#d23b62", "#1aa3bd", "#77808c", "#8a5a33"]
FAINT, RULE, LINK_DOWN = "#5a6675", "#dde2e9", "#16181d"
LOAD_SHADES = {0.0: "#f4f7fb", 0.5: "#8fbbe8", 0.9: "#2a6fc4", 0.97: "#1b4a8f", 1.0: "#e5402a"}
TOOLTIP = "tooltip:"  # in a page, an artist whose gid starts with this shows the rest on hover

_STYLE = {
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 11,
    "svg.fonttype": "none",  # text stays text
    "axes.prop_cycle": cycler(color=SERIES),
    "axes.edgecolor": RULE,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": RULE,
    **{f"{axis}tick.color": FAINT for axis in "xy"},
    **{f"{axis}tick.major.pad": 6 for axis in "xy"},
    **{f"{axis}tick.{kind}.size": 0 for axis in "xy" for kind in ("major", "minor")},
}


def file_bytes(draw: Drawing, file_format: str, salt: str = "", **options: Any) -> bytes:
    """A PNG, SVG or PDF. The `salt` goes into an SVG's ids, and the `options` to `savefig`."""
    with style.context(["default", _STYLE, {"svg.hashsalt": salt}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|.* natively")  # viewers have fonts
        figure, file = Figure(), io.BytesIO()
        draw(figure)
        figure.savefig(file, format=file_format, **options)
    return file.getvalue()


def inline_svg(draw: Drawing, number: int) -> str:
    """Markup for a page. Figures with different numbers have no id in common."""
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    svg = file_bytes(draw, "svg", str(number), transparent=True, metadata=no_metadata).decode()
    # Each pattern starts at a "<", which matplotlib escapes in a name.
    svg = re.sub(rf"<g id=(['\"]){TOOLTIP}(.*?)\1>", r"<g><title>\2</title>", svg)
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)  # every figure counts its groups from 1
    svg = re.sub(r'<path d="[^"]*', lambda d: re.sub(r"(\.\d)\d*\s*", r"\1 ", d[0]), svg)  # size
    return svg[svg.index("<svg") :]
