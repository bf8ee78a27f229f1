"""Many fits of one model, as a table."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from selectlik.analysis.starting_point import Study
from selectlik.analysis.targets import FIT_OPTIONS, Target, Tracker
from selectlik.engine.machine import machine, usable_cores, using
from selectlik.errors import SelectlikError, SelectlikWarning, listing
from selectlik.inference import Fit
from selectlik.inference.assembly import assemble
from selectlik.inference.diagnosis import Findings
from selectlik.inference.hardware import run_as_asked
from selectlik.inference.progress import progress_bar
from selectlik.inference.refits import Refitter
from selectlik.inference.summits import Expedition
from selectlik.inference.wald import require_level
from selectlik.model.binding import require_model
from selectlik.model.selection import SelectionModel
from selectlik.numerics.precision import in_float64
from selectlik.numerics.warning_filters import keeping_filters


class Replicate(NamedTuple):
    """`problems` has the codes, or the error's message if there was no fit."""

    params: dict[str, float]
    bse: dict[str, float]
    llf: float
    converged: bool
    problems: str

    @classmethod
    def of(cls, fit: Fit) -> Replicate:
        codes, params = ", ".join(fit.problems), fit.params.copy()
        if "boundary" in fit.problems:
            # Such a coefficient is on its way to infinity, and stands where the optimiser left it.
            endless = np.isinf(fit.bound.parameters.bounds).all(0) & ~params.index.isin(fit.fixed)
            params[endless & fit.bse.isna() & (params != 0)] *= np.inf
        return cls(params.to_dict(), fit.bse.to_dict(), fit.llf, fit.converged, codes)

    @classmethod
    def refused(cls, error: Exception) -> Replicate:
        return cls({}, {}, np.nan, False, str(error))

    def with_estimand(self, title: str, estimate: float, error: float) -> Replicate:
        return self._replace(params=self.params | {title: estimate}, bse=self.bse | {title: error})


@dataclass(frozen=True, eq=False, repr=False)
class Replicates:
    """A row for each fit.

    Attributes:
        params: A column for each parameter, then any estimand. NaN if the fit did not converge.
        bse: Each fit's own standard errors.
        verdicts: `llf`, `converged`, and `problems`.
    """

    params: pd.DataFrame
    bse: pd.DataFrame
    verdicts: pd.DataFrame

    @classmethod
    def of(cls, found: Sequence[Replicate]) -> Replicates:
        verdicts = pd.DataFrame([each[2:] for each in found], columns=list(Replicate._fields[2:]))
        params, bse = (
            pd.DataFrame([each[k] for each in found], dtype=float).where(
                verdicts["converged"], axis=0
            )
            for k in (0, 1)
        )
        if lacking := (~np.isfinite(params)).any(axis=1).sum() + len(found) * params.empty:
            causes = verdicts["problems"][verdicts["problems"] != ""].value_counts()
            warnings.warn(
                f"{lacking:,} of {len(found):,} fits lack some finite estimate. Their problems: "
                f"{listing((f'{cause} ({count})' for cause, count in causes.items()), limit=3)}.",
                SelectlikWarning,
                stacklevel=4,
            )
        return cls(params, bse, verdicts)

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each column's mean, SD and percentile interval, over the `count` fits that have it."""
        require_level(level)
        ends = {"conf_low": ("lower", (1 - level) / 2), "conf_high": ("higher", (1 + level) / 2)}
        with np.errstate(invalid="ignore"):
            columns = {"mean": self.params.mean(), "sd": self.params.std()} | {
                name: self.params.quantile(share, interpolation=side)
                for name, (side, share) in ends.items()
            }
        table = pd.DataFrame({"method": "percentiles"} | columns).assign(count=self.params.count())
        return table.rename_axis("term").reset_index()

    def __repr__(self) -> str:
        return (
            f"Replicates({len(self.params):,} fits, {self.verdicts['converged'].sum():,} converged)"
        )


def in_threads(function: Callable[[Any], Any], inputs: Iterable[Any]) -> Iterator[Any]:
    """In order, with few inputs held at once. The first runs alone, since it compiles."""
    chosen, inputs = machine(), iter(inputs)

    @in_float64
    def placed(own: Any) -> Any:
        with using(chosen), keeping_filters():
            return function(own)

    yield from map(placed, islice(inputs, 1))
    with keeping_filters(), ThreadPoolExecutor(usable_cores()) as pool:
        while batch := list(islice(inputs, 8 * usable_cores())):
            futures = [pool.submit(copy_context().run, placed, each) for each in batch]
            try:
                yield from (each.result() for each in futures)
            finally:
                for each in futures:
                    each.cancel()


@in_float64
@run_as_asked
def fit_many(model: SelectionModel, data: Iterable[Any], **options: Any) -> Replicates:
    """Fit each of many tables, as in a simulation study. Tables of about one size compile once.

    A table that cannot be fitted gets a row of NaN, and the error's message under `problems`.

    Args:
        options: An estimand and the options of the fit, as for `sensitivity`.
    """
    require_model(model)
    if (
        hasattr(data, "columns")
        or isinstance(data, Mapping | str)
        or not isinstance(data, Iterable)
    ):
        raise SelectlikError("fit_many takes a list of tables, or a generator of them.")
    target, rest = Target.split(options, FIT_OPTIONS)
    follows = len(rest) < len(options) and not target.parameter

    def prepared(table: Any) -> Refitter | Replicate:
        try:
            return Study.of(model, table, options).refitter()
        except SelectlikError as error:
            return Replicate.refused(error)

    def explored(own: Refitter | Replicate) -> tuple[Refitter, Findings] | Replicate:
        try:
            return (
                own if isinstance(own, Replicate) else (own, Expedition(own.setup).run(own.totals))
            )
        except SelectlikError as error:
            return Replicate.refused(error)

    def described(refitter: Refitter, findings: Findings) -> Replicate:
        try:
            fit, tracker = assemble(refitter.setup, findings, refitter.method), Tracker(target)
            if not follows:
                return Replicate.of(fit)
            estimates = tracker.estimates(fit)[1]
        except SelectlikError as error:
            return Replicate.refused(error)
        return Replicate.of(fit).with_estimand(
            tracker.title(fit), estimates.estimate.item(), estimates.error.item()
        )

    found = []
    with progress_bar("Fitting", rest.get("progress"), None) as bar:
        for each in in_threads(explored, map(prepared, data)):
            found.append(each if isinstance(each, Replicate) else described(*each))
            bar.update()
    if not any(each.params for each in found):
        cause = found[0].problems if found else "There are none."
        raise SelectlikError(f"No table could be fitted. {cause}")
    return Replicates.of(found)
