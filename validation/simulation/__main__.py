"""Run the simulation study and print its tables. A full run also rewrites docs/simulation.md."""

import argparse
import sys
import time
from pathlib import Path

import pandas as pd

from validation.pages import DOCS, publish
from validation.simulation.designs import DESIGNS
from validation.simulation.figures import figures
from validation.simulation.replicates import run


def _run_and_keep(name: str, replicates: int | None, folder: Path) -> pd.DataFrame:
    started = time.process_time()
    rows = run(DESIGNS[name], replicates or DESIGNS[name].replicates)
    folder.mkdir(parents=True, exist_ok=True)
    rows.to_csv(folder / f"{name}.csv", index=False)
    print(f"{name}: {time.process_time() - started:.0f} s of CPU", file=sys.stderr)
    return rows


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m validation.simulation", description=__doc__)
    parser.add_argument("--replicates", type=int, help="this many, and leave the page alone")
    parser.add_argument("--only", nargs="+", choices=DESIGNS, help="these designs, likewise")
    parser.add_argument("--out", type=Path, default="results/simulation", help="for every estimate")
    options = parser.parse_args(arguments)
    replicates = options.replicates
    if replicates is not None and replicates < 2:
        parser.error("--replicates must be at least 2")
    names = options.only or DESIGNS
    text = figures({name: _run_and_keep(name, replicates, options.out) for name in names})
    print(text)
    if replicates is None and options.only is None:
        publish(DOCS / "simulation.md", text)


if __name__ == "__main__":
    main()
