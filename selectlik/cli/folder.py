"""The output folder, which holds the results of one config on one data set.

A run writes in a draft folder, and its files replace the earlier ones only once all are written.
"""

import contextlib
import json
import signal
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path

import typer

from selectlik.errors import SelectlikError

RESULTS = "results.json"
#: These describe results.json itself, so they never outlast it.
_DESCRIPTIONS = ("summary.txt", "report.html")
_PRODUCTS = (
    "result.selectlik",
    *(
        f"{name}.{suffix}"
        for name in ("draws", "sensitivity", "imputed")
        for suffix in ("csv", "parquet")
    ),
)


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
    return sorted((each.name for each in draft.glob("*")), key=lambda name: (name == RESULTS, name))


def _publish(draft: Path, folder: Path, source: Path | None) -> None:
    names = _names(draft)
    if blocked := [name for name in (*names, *_DESCRIPTIONS) if (folder / name).is_dir()]:
        raise SelectlikError(f"Cannot write {folder / blocked[0]}: it is a folder.")
    if RESULTS in names:
        if _origin(folder) != _origin(draft):
            _set_aside([folder / name for name in _PRODUCTS if name not in names], source)
        for name in (RESULTS, *_DESCRIPTIONS):
            (folder / name).unlink(missing_ok=True)
    for name in names:
        (draft / name).replace(folder / name)
    typer.echo(f"\nWrote {', '.join(names)} in {folder}")


def _origin(folder: Path) -> object:
    """What a folder's results were made from."""
    try:
        results = json.loads((folder / RESULTS).read_bytes())
        return results["config_sha256"], results["data"] and results["data"]["sha256"]
    except OSError, ValueError, LookupError, TypeError:
        return None


def _set_aside(paths: list[Path], source: Path | None) -> None:
    """Tables from another config or other data may have taken hours, so they are not deleted."""
    for path in paths:
        if path.is_file() and not (source and path.samefile(source)):
            (earlier := path.parent / "earlier").mkdir(exist_ok=True)
            path.replace(earlier / path.name)
            typer.echo(f"Moved {path.name}, from another config or other data, to {earlier}")


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Moving a few files takes no time, and stopping half-way would mix two runs."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for each in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, each, signal.signal(each, signal.SIG_IGN))
        yield
