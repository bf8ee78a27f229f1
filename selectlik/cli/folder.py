"""The output folder, which holds the results of one config on one data set.

A run writes in a draft folder, and its files replace the earlier ones only once all are written.
Those of another config or other data are first moved to a folder of their own.
"""

import contextlib
import itertools
import json
import signal
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path

import typer

from selectlik.errors import SelectlikError

#: The files that say which config and data the others came from.
RESULTS, SIMULATION = "results.json", "simulated.json"
#: These describe results.json itself, so they never outlast it.
_DESCRIPTIONS = ("summary.txt", "report.html")
#: The files that each of those two speaks for.
_PRODUCTS = {
    RESULTS: (
        *_DESCRIPTIONS,
        "result.selectlik",
        *(
            f"{name}.{suffix}"
            for name in ("draws", "sensitivity", "imputed")
            for suffix in ("csv", "parquet")
        ),
    ),
    SIMULATION: ("simulated.csv", "simulated.parquet"),
}


@contextlib.contextmanager
def drafting(folder: Path, source: Path | None) -> Iterator[Path]:
    """`source` is the data file, which stays where it is."""
    draft = folder / f"unfinished-{uuid.uuid4().hex[:8]}"
    if source and source.resolve() in [(folder / name).resolve() for name in _DESCRIPTIONS]:
        raise SelectlikError(f"{source} is the input file. Choose another folder with --out.")
    try:
        new = [each for each in (draft, *draft.parents) if not each.exists()]
        draft.mkdir(parents=True)
    except OSError as error:
        raise SelectlikError(f"Cannot write in {folder}: {error.strerror}.") from None
    try:
        yield draft
        with _uninterrupted():
            _publish(draft, folder, source)
    finally:
        if kept := _names(draft):
            typer.echo(
                f"The run did not finish. What it had written ({', '.join(kept)}) is in {draft}",
                err=True,
            )
        for each in new:
            with contextlib.suppress(OSError):
                each.rmdir()


def _names(draft: Path) -> list[str]:
    """results.json comes last, so that whoever finds it finds the rest."""
    names = (path.name for path in draft.glob("*"))
    return sorted(names, key=lambda name: (name in _PRODUCTS, name))


def _publish(draft: Path, folder: Path, source: Path | None) -> None:
    names = _names(draft)
    if blocked := [name for name in (*names, *_DESCRIPTIONS) if (folder / name).is_dir()]:
        raise SelectlikError(f"Cannot write {folder / blocked[0]}: it is a folder.")
    origin = _origin(draft / (RESULTS if RESULTS in names else SIMULATION))
    # A simulated table is data for later fits, so only another simulation displaces it.
    records = [RESULTS] if RESULTS in names else [RESULTS, SIMULATION]
    foreign = [record for record in records if _origin(folder / record) != origin]
    _set_aside(folder, [name for key in foreign for name in (*_PRODUCTS[key], key)], source)
    if RESULTS in names:
        for name in (RESULTS, *_DESCRIPTIONS):
            (folder / name).unlink(missing_ok=True)
    for name in names:
        (draft / name).replace(folder / name)
    typer.echo(f"\nWrote {', '.join(names)} in {folder}")


def _origin(record: Path) -> object:
    """What the files beside it were made from."""
    try:
        results = json.loads(record.read_bytes())
        return results["config_sha256"], results["data"] and results["data"]["sha256"]
    except OSError, ValueError, LookupError, TypeError:
        return None


def is_input(path: Path, source: Path | None) -> bool:
    """Whether it is the data file, or would be read as part of a folder of data."""
    if source is None or not source.exists():
        return False
    if source.is_dir():
        return path.suffix == ".parquet" and path.resolve().is_relative_to(source.resolve())
    return path.exists() and path.samefile(source)


def _set_aside(folder: Path, names: list[str], source: Path | None) -> None:
    """Results of another config or other data may have taken hours, so none is deleted."""
    names = [
        name for name in names if (folder / name).is_file() and not is_input(folder / name, source)
    ]
    if not names:
        return
    places = (folder / "earlier" / str(number) for number in itertools.count(1))
    (earlier := next(place for place in places if not place.exists())).mkdir(parents=True)
    for name in names:
        (folder / name).replace(earlier / name)
    typer.echo(f"Moved {', '.join(names)}, from another config or other data, to {earlier}")


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Moving a few files takes no time, and stopping half-way would mix two runs."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for each in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, each, signal.signal(each, signal.SIG_IGN))
        yield
