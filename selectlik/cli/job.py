"""One command's config, data and folder, and what it writes there."""

import contextlib
import hashlib
import io
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import typer

from selectlik.analysis.sensitivity_result import Sensitivity
from selectlik.analysis.sources import Source
from selectlik.cli.config import Config, read_config
from selectlik.cli.folder import SIMULATION, drafting, is_input
from selectlik.cli.inputs import Input, InputInPieces, load
from selectlik.cli.outputs import Estimands, summary_of, titled, write_json, write_results
from selectlik.engine.hosts import host_count, host_number
from selectlik.engine.machine import choose, using
from selectlik.errors import SelectlikError
from selectlik.report import write_report
from selectlik.storage import save


@dataclass(frozen=True, eq=False)
class Job:
    config: Config
    source: Path | None
    folder: Path
    #: Where files are written. They move to `folder` together, if the run succeeds.
    draft: Path
    #: Whether the command can take its data in pieces.
    may_cut: bool

    @classmethod
    @contextlib.contextmanager
    def of(
        cls, path: Path, data: Path | None, out: Path | None, may_cut: bool = True, **run: Any
    ) -> Iterator[Job]:
        """`run` has options of the fit, which override the config's unless they are None."""
        config, given = read_config(path), {k: v for k, v in run.items() if v is not None}
        config = replace(config, fit=config.fit | given)
        source, folder = data or config.data, out or Path("results", path.stem)
        if host_count() > 1 and not (may_cut and source):
            raise SelectlikError("Only fit, sensitivity and sample of files run across processes.")
        with contextlib.ExitStack() as stack:
            stack.enter_context(using(choose(config.fit.get("device"))))
            if host_number():
                # Every process takes part in each sum, but only the first one's output is kept.
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
            draft = stack.enter_context(drafting(folder, source))
            yield cls(config, source, folder, draft, may_cut)

    def output(self, name: str) -> Path:
        if is_input(path := self.folder / name, self.source):
            raise SelectlikError(
                f"{path} is the input file, or in the input's folder. Choose another with --out."
            )
        return self.draft / name

    @cached_property
    def input(self) -> Input | InputInPieces | None:
        if self.source is None:
            return None
        config = self.config
        found = load(self.source, config.reading, config.model, config.text, self.may_cut)
        typer.echo(found.account() + "\n")
        return found

    def read(self) -> pd.DataFrame | None:
        return self.input.frame if self.input else None

    @cached_property
    def cohort(self) -> pd.DataFrame:
        if (frame := self.read()) is not None:
            return frame
        if self.config.simulation is None:
            raise SelectlikError("There are no data. Give --data, or path in the [data] section.")
        typer.echo("No data file was named, so this uses SIMULATED data from the config.\n")
        return self.config.simulation.run(self.config.model, None)

    def publish(
        self,
        result: Source | Sensitivity,
        report: bool,
        keep: bool = False,
        facts: dict | None = None,
    ) -> None:
        """A mistake in an estimand, or in the report, must not cost a fit that took long."""
        source = result.mar if isinstance(result, Sensitivity) else result
        estimands: Estimands = []
        parts: dict[str, Any] = {}
        try:
            if source is result:
                estimands.extend(self.config.estimate(source))
        finally:
            write_results(self.draft, result, estimands, self._origin())
            typer.echo(summary_of(result, estimands))
            if keep:
                save(source, self.draft / "result.selectlik")
        if not report:
            return
        config = self.config
        try:
            for title, part in config.extras.parts(
                result, self.cohort, config.variation, config.refit_options
            ):
                parts[title] = part
        finally:
            write_report(
                self.draft / "report.html",
                result,
                titled(source, estimands) | parts,
                by=config.extras.by,
                provenance=self._provenance() | (facts or {}),
            )

    def record_simulation(self) -> None:
        write_json(self.output(SIMULATION), self._origin())

    def _origin(self) -> dict[str, object]:
        digest = hashlib.sha256(self.config.text.encode()).hexdigest()
        return {"data": self.input and self.input.record(), "config_sha256": digest}

    def _provenance(self) -> dict[str, object]:
        data = {"Data": "SIMULATED from the config"}
        if own := self.input:
            reading = "\n".join([own.account(), *own.warnings])
            data = {"Data": f"{own.name}, SHA-256 {own.sha256}", "Reading": reading}
        return {**data, "Config": self.config.text + "\n"}
