"""The commands and their exit codes."""

import contextlib
import enum
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from selectlik import analysis
from selectlik.analysis.sensitivity_result import Sensitivity
from selectlik.analysis.sources import Source
from selectlik.cli.config import Config
from selectlik.cli.job import Job
from selectlik.cli.runtime import configure_jax, configure_process
from selectlik.data.files import write_tables
from selectlik.engine.hosts import connect, leave
from selectlik.errors import SelectlikError, SelectlikWarning

LOST_PROCESS, BAD_INPUT, NOT_CONVERGED = 1, 2, 3
_IMPUTATION = "imputation"

app = typer.Typer(
    help="Selection models for data that are missing not at random.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

ConfigFile = Annotated[Path, typer.Argument(help="A TOML file that describes the model.")]
DataFile = Annotated[Path | None, typer.Option(help="A file, or a folder of Parquet files.")]
OutFolder = Annotated[
    Path | None, typer.Option(help="Where to write.", show_default="results/ and the config's name")
]


class Format(enum.StrEnum):
    CSV = "csv"
    PARQUET = "parquet"


FileFormat = Annotated[Format, typer.Option("--format", help="Of the table that is written.")]
Report = Annotated[bool, typer.Option(help="Whether to write report.html.")]
Keep = Annotated[
    bool, typer.Option("--save", help="Also write result.selectlik, which holds the data used.")
]
Device = Annotated[
    str | None, typer.Option(help="cpu or gpu.", show_default="a GPU if there is one")
]
Checkpoint = Annotated[
    Path | None, typer.Option(help="A file of finished steps. The same command resumes from it.")
]


@app.callback()
def _join(
    distributed: Annotated[bool, typer.Option(help="Be one process of a SLURM job.")] = False,
    coordinator: Annotated[str | None, typer.Option(help="Or give process 0's HOST:PORT,")] = None,
    processes: Annotated[int | None, typer.Option(help="the number of processes,")] = None,
    process: Annotated[int | None, typer.Option(help="and this one's, from 0.")] = None,
) -> None:
    if distributed or (coordinator, processes, process) != (None, None, None):
        with _reporting():
            connect(coordinator, processes, process)


@app.command()
def fit(
    config: ConfigFile,
    data: DataFile = None,
    out: OutFolder = None,
    report: Report = True,
    device: Device = None,
    checkpoint: Checkpoint = None,
    keep: Keep = False,
) -> None:
    """Fit by maximum likelihood. Writes results.json, summary.txt and report.html."""
    job = Job.of(config, data, out, device=device, checkpoint=checkpoint)
    _run(job, Config.fitted, None, report, keep)


@app.command()
def sensitivity(
    config: ConfigFile,
    data: DataFile = None,
    out: OutFolder = None,
    file_format: FileFormat = Format.CSV,
    report: Report = True,
    device: Device = None,
    checkpoint: Checkpoint = None,
) -> None:
    """Refit over a grid of assumptions. Writes the same as fit, and sensitivity.csv."""
    job = Job.of(config, data, out, device=device, checkpoint=checkpoint)
    _run(job, Config.varied, f"sensitivity.{file_format}", report)


@app.command()
def sample(
    config: ConfigFile,
    data: DataFile = None,
    out: OutFolder = None,
    file_format: FileFormat = Format.CSV,
    report: Report = True,
    device: Device = None,
    checkpoint: Checkpoint = None,
    keep: Keep = False,
) -> None:
    """Sample the posterior by NUTS. Writes the same as fit, and draws.csv."""
    job = Job.of(config, data, out, device=device, checkpoint=checkpoint)
    _run(job, Config.sampled, f"draws.{file_format}", report, keep)


@app.command()
def impute(
    config: ConfigFile,
    data: DataFile = None,
    out: OutFolder = None,
    file_format: FileFormat = Format.CSV,
    report: Report = True,
    device: Device = None,
    checkpoint: Checkpoint = None,
) -> None:
    """Impute from the fit, or the posterior if there is a sample section. Writes imputed.csv."""
    run = {"device": device, "checkpoint": checkpoint}
    with _reporting(), Job.of(config, data, out, False, **run) as job:
        path, settings, frame = job.output(f"imputed.{file_format}"), job.config, job.cohort
        if _IMPUTATION in frame:
            raise SelectlikError(f"The data already have a column {_IMPUTATION!r}. Rename it.")
        result = settings.fitted(frame) if settings.sample is None else settings.sampled(frame)
        seed = "Seed" if settings.sample is None else "Seed of the imputations"
        job.publish(result, report, False, {seed: settings.impute.get("seed", 0)})
        frames = analysis.impute(result, **settings.impute)
        write_tables((own.assign(**{_IMPUTATION: k}) for k, own in enumerate(frames, 1)), path)
    typer.echo(f"{path.name} has {len(frames):,} imputations.")
    _finish(result)


@app.command()
def simulate(
    config: ConfigFile,
    data: DataFile = None,
    out: OutFolder = None,
    file_format: FileFormat = Format.CSV,
) -> None:
    """Draw outcomes and dropout from the config's parameter values. Writes simulated.csv."""
    with _reporting(), Job.of(config, data, out, False) as job:
        path, simulation = job.output(f"simulated.{file_format}"), job.config.simulation
        if simulation is None:
            raise SelectlikError(
                "The config needs a [simulate] section with the parameters' values."
            )
        frame = simulation.run(job.config.model, job.read())
        write_tables([frame], path)
        job.record_simulation()
    typer.echo(f"{path.name} has {len(frame):,} rows.")


def _run(
    opening: contextlib.AbstractContextManager[Job],
    analyse: Callable[[Config, Any], Any],
    table: str | None,
    report: bool,
    keep: bool = False,
) -> None:
    """`table` names the file for a result's grid or draws."""
    with _reporting(), opening as job:
        path = job.output(table) if table else None
        result = analyse(job.config, job.cohort)
        if path:
            rows = (
                result.table if isinstance(result, Sensitivity) else result.to_frame().reset_index()
            )
            write_tables([rows], path)
        job.publish(result, report, keep)
    _finish(result)


def _finish(result: Source | Sensitivity) -> None:
    raise typer.Exit(0 if result.converged else NOT_CONVERGED)


@contextlib.contextmanager
def _reporting() -> Iterator[None]:
    """Warnings and the user's mistakes as plain sentences."""
    with warnings.catch_warnings():
        warnings.simplefilter("default", SelectlikWarning)
        # It warns of styles and other features of a workbook that hold no data.
        warnings.filterwarnings("ignore", module="openpyxl")
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
        try:
            yield
        except (SelectlikError, OSError, MemoryError) as error:
            typer.echo(f"Error: {str(error) or 'Out of memory.'}", err=True)
            raise typer.Exit(
                LOST_PROCESS if isinstance(error, ConnectionError) else BAD_INPUT
            ) from None


def main() -> None:
    configure_process()
    configure_jax()
    try:
        app(prog_name="selectlik")
    except SystemExit as end:
        if end.code not in (None, 0, NOT_CONVERGED):
            leave(int(end.code))
        raise
