"""Everything that starts or ends a matplotlib figure."""

import io
import itertools
import textwrap
import threading
import warnings
from typing import Any

from selectlik.errors import SelectlikError
from selectlik.numerics.warning_filters import keeping_filters

#: Okabe and Ito's colours, which stay distinct with any common colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY, PALE = "#666666", "#DDDDDD"
#: Threads share matplotlib's settings, so one figure is saved at a time.
_SAVING = threading.Lock()


def plain(label: object, width: int = 0) -> str:
    """Users' text as it is: $ would start mathematics, and a first _ would hide a legend entry."""
    text = str(label).removesuffix(" 00:00:00")
    text = textwrap.fill(text, width) if width else text
    return " " * text.startswith("_") + text.replace("$", r"\$")


def require(given: object, kind: type, maker: str) -> None:
    if not isinstance(given, kind):
        raise SelectlikError(f"This plots the result of {maker}, not a {type(given).__name__}.")


def colours() -> Any:
    return itertools.cycle(COLOURS)


def new_figure(
    title: str,
    rows: int = 1,
    columns: int = 1,
    size: tuple[float, float] = (7, 4.2),
    **options: Any,
) -> tuple[Any, Any]:
    """A figure that pyplot does not track, and its axes in a flat array."""
    from matplotlib.figure import Figure

    figure = Figure(size, layout="constrained")
    figure.suptitle(
        plain(title[:1].upper() + title[1:], int(size[0] * 11)),
        x=0.01,
        ha="left",
        fontsize=11,
        fontweight="bold",
    )
    axes = figure.subplots(rows, columns, squeeze=False, **options).ravel()
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=9)
    return figure, axes


def mark_visits(axes: Any, name: object, visits: list) -> None:
    every = -(-len(visits) // 12)
    labels = [plain(each) for each in visits[::every]]
    slanted = {"rotation": 30, "ha": "right"} if sum(map(len, labels)) > 60 else {}
    axes.set_xticks(range(0, len(visits), every), labels, **slanted)
    axes.set_xlabel(plain(name))


def legend_below(figure: Any, axes: Any, columns: int = 3) -> None:
    figure.legend(
        *axes.get_legend_handles_labels(),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=9,
    )


def as_svg(figure: Any) -> bytes:
    """The same bytes each time. Its text stays text, so the browser's fonts draw any script."""
    import matplotlib

    buffer = io.BytesIO()
    with (
        _SAVING,
        keeping_filters(),
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "selectlik"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()
