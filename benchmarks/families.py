"""Every family at every size, stage by stage, as a table and a plot."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.catalogue import WORKLOADS
from benchmarks.processes import command, measure, peer, require_agreement

SIZES = (300, 10_000, 1_000_000)
#: Above these sizes, a peer takes many minutes.
_PEER_LIMITS = {"ignorable": 10_000, "long": 300, "mixed": 10_000}
_STAGES = {
    "preparation": "Prepare",
    "compilation": "Compile",
    "gradient": "Gradient",
    "errors": "Standard errors",
    "seconds": "Compiled fit",
    "command": "Command",
}
HEADING = "\n".join(
    [
        f"| Workload | Participants | {' | '.join(_STAGES.values())} | GB | Against its peer |",
        "|---|" + "--:|" * (len(_STAGES) + 2) + "---|",
    ]
)


def rows(names: Sequence[str], sizes: Sequence[int]) -> Iterator[dict]:
    for name in names:
        work = WORKLOADS[name]
        for size in dict.fromkeys(min(each, work.largest) for each in sizes):
            row = {"workload": name, "size": size} | measure("stages", name, size)
            # On the way to a boundary, where a fit stops is no answer to compare.
            if work.config and not row["boundary"]:
                whole = command(name, size, ("cold",), "--no-report")
                require_agreement(row, whole)
                row["command"] = whole["cold"]
            if size <= _PEER_LIMITS.get(name, size) and not row["boundary"]:
                row["peer"] = peer(name, size, 2 if size < 1000 else 1)
                if row["peer"] and math.isfinite(row["peer"]["value"]):
                    require_agreement(row, row["peer"])
            yield row


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    value, unit = (1000 * seconds, "ms") if seconds < 0.995 else (seconds, "s")
    return f"{float(f'{value:.2g}'):g} {unit}"


def line(row: dict) -> str:
    package, theirs = WORKLOADS[row["workload"]].peer, row.get("peer")
    against = f"{package} is not installed" if package and "peer" in row else ""
    if row["boundary"]:
        against = "The maximum is at a boundary"
    elif theirs:
        ratio = float(f"{theirs['seconds'] / row['seconds']:.2g}")
        against = f"{ratio:,g}x {package} ({_duration(theirs['seconds'])})"
    cells = [f"`{row['workload']}`", f"{row['size']:,}", *(_duration(row.get(k)) for k in _STAGES)]
    return f"| {' | '.join(cells)} | {row['bytes'] / 1e9:.1f} | {against} |"


def plot(found: Sequence[dict], path: Path) -> None:
    """A panel for each workload: the compiled fit, the command and the peer against size."""
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(row["workload"] for row in found))
    columns = min(len(names), 6)
    lines = -(-len(names) // columns)
    figure = Figure((2 * columns + 1, 1.8 * lines + 0.8), layout="constrained")
    panels = figure.subplots(lines, columns, sharex=True, sharey=True, squeeze=False).ravel()
    series = {
        "compiled fit": lambda row: row["seconds"],
        "command, with compilation": lambda row: row.get("command"),
        "peer": lambda row: (row.get("peer") or {}).get("seconds"),
    }
    for name, axes in zip(names, panels, strict=False):
        own = [row for row in found if row["workload"] == name]
        for label, seconds in series.items():
            times = [seconds(row) or math.nan for row in own]
            axes.plot([row["size"] for row in own], times, "o-", markersize=3, label=label)
        axes.set(xscale="log", yscale="log", title=name)
        axes.grid(alpha=0.3)
    for axes in panels[len(names) :]:
        axes.set_axis_off()
    figure.supxlabel("Participants")
    figure.supylabel("Seconds")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=80)
