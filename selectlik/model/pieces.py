"""A model tied to files: set up on a pilot, then applied to the cohort a piece at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, cast

import numpy as np
import pyarrow as pa

from selectlik.data.covariates import Covariates
from selectlik.data.evaluation import learns
from selectlik.data.parquet_files import Files, Piece, Share
from selectlik.data.reading.arrow import joined
from selectlik.data.sampling import Sampling
from selectlik.data.subtotals import Subtotals, joined_subtotals
from selectlik.data.tables import converted
from selectlik.data.weights import raw_weights, weighted_panel
from selectlik.engine import hosts
from selectlik.errors import SelectlikError, TooLittleVariation
from selectlik.model.binding import BoundModel, bind, needs_whole, require_model
from selectlik.model.census import Census, added, census_of
from selectlik.model.codings import (
    covariate_names,
    learning_indicator,
    learnt_from_pieces,
    with_outcome_scale,
)
from selectlik.model.first_pass import first_pass, located
from selectlik.model.reading import read_covariates, read_outcomes
from selectlik.model.selection import SelectionModel, columns_named
from selectlik.numerics.warning_filters import keeping_filters
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.outcomes.gaussian_kernel import Timing


@keeping_filters()
def bind_cohort(model: SelectionModel, data: Any, sampling: Sampling) -> BoundModel:
    """Files that are too many rows for one piece give their pilot, with `pieces` set."""
    if not isinstance(data, Files):
        return bind(model, data, sampling)
    require_model(model)
    share = Share.of(
        data, lambda names: columns_named(names, model, sampling), model.id, model.visit
    )
    if not hosts.gather(np.array(share.rows)).any():
        raise SelectlikError("The data have no rows.")
    if hosts.host_count() == 1 and share.rows <= data.piece_rows:
        (whole,) = share.pieces()
        return bind(model, whole.table, sampling)
    if left := learning_indicator(model):
        raise needs_whole(f"The indicator {left.text}")
    found, design, weight_scale = first_pass(model, share, sampling)
    weights = Sampling(sampling.freq_weights, sampling.sampling_weights)
    try:
        (bound := bind(model, found.pilot, weights)).units()
    except TooLittleVariation as error:
        raise SelectlikError(
            f"{error} That is so in the pilot that was drawn from the files. If the whole cohort "
            "has more, raise pilot=."
        ) from None
    count, people = len(found.hashes), round(found.people)
    pieces = Pieces(share, found.pilot, count, people, sampling, weight_scale)
    if learns(model.outcome.variable):
        pieces = replace(pieces, reader=with_outcome_scale(replace(bound, pieces=pieces)))
        assert pieces.reader is not None
        bound = replace(bind(pieces.reader, found.pilot, weights), model=model)
    return replace(learnt_from_pieces(bound, pieces), design=design, pieces=pieces)


@dataclass(frozen=True, eq=False)
class Pieces:
    """`count` and `people` are the whole cohort's. All processes must call a method together."""

    share: Share
    pilot: pa.Table
    count: int
    people: int
    sampling: Sampling
    #: What gives the whole cohort's sampling weights a mean of 1.
    weight_scale: float
    #: If the outcome is such as scale(y), the model once that has learnt from the whole cohort.
    reader: SelectionModel | None = None
    #: With and without a model of being seen.
    _censuses: dict[bool, Census] = field(default_factory=dict)
    _timings: dict[bool, np.ndarray] = field(default_factory=dict)

    def map[Result](
        self, bound: BoundModel, function: Callable[[BoundModel], Result]
    ) -> list[Result]:
        """Over this process's pieces, each with the parameters of the pilot's `bound`."""
        censuses: list[Census] = []
        timings: list[np.ndarray] = []

        def visit(piece: Piece) -> list[Result]:
            with located(piece):
                if (own := self._bound(bound, piece)) is None:
                    return []
                censuses.append(census_of(own))
                if _is_irregular(bound):
                    timings.append(cast(BoundGaussian, own.outcome).timing_sums(own.panel.weights))
                return [function(own)]

        results = hosts.together(lambda: list(chain.from_iterable(map(visit, self.share.pieces()))))
        arrays = [own for each in censuses for pair in each.items() for own in map(np.array, pair)]
        every = hosts.gather_arrays(arrays)
        pairs = zip(map(str, every[::2]), every[1::2], strict=True)
        self._censuses[bound.response is None] = added(pairs)
        if _is_irregular(bound):
            self._timings[bound.response is None] = np.sum(hosts.gather_arrays(timings), 0)
        return results

    def deviations(
        self, bound: BoundModel, terms_of: Callable[[BoundModel], np.ndarray]
    ) -> np.ndarray:
        """As `SampleDesign.deviations` of every piece's terms, in fewer rows."""
        own = self.map(
            bound,
            lambda each: Subtotals.of(each.panel, self.sampling, terms_of(each), bound.design),
        )
        arrays = hosts.gather_arrays(list(chain.from_iterable(own)))
        design, totals, within = joined_subtotals(arrays, self.sampling)
        return np.vstack([design.deviations(totals), within])

    def census(self, bound: BoundModel) -> Census:
        """Any earlier pass has taken it, so one process alone can print a result."""
        if (key := bound.response is None) not in self._censuses:
            self.map(bound, lambda _: None)
        return self._censuses[key]

    def typical_timing(self, bound: BoundModel) -> Timing:
        """The whole cohort's, which is added up along with the census."""
        self.census(bound)
        sums = self._timings.get(bound.response is None)
        return cast(BoundGaussian, bound.outcome).typical_timing(sums)

    def _bound(self, pilot: BoundModel, piece: Piece) -> BoundModel | None:
        """The pilot's rows are read along with it, so that it has all their levels and visits."""
        model, others = pilot.model, self.pilot
        if model.id is not None:
            known = joined([others, piece.table])[model.id]
            ours, theirs = known[: len(others)].to_pandas(), known[len(others) :].to_pandas()
            others = others.filter(~ours.isin(theirs[theirs.isin(ours)]).to_numpy())
        frame = converted(joined([others, piece.table]), split_blocks=True)
        frame.index += piece.first_row - len(others)
        weights = self.sampling.freq_weights, self.sampling.sampling_weights
        panel = weighted_panel(model.arrange, frame, *weights)
        assert panel is not None
        last_rows = panel.frame.index.to_numpy()[panel.rows.max(0)]
        if not len(members := np.flatnonzero(last_rows >= piece.first_row)):
            return None
        if not panel.visits.equals(pilot.panel.visits):
            raise SelectlikError("These rows do not have the others' visits. List them in visits=.")
        reading = read_outcomes(self.reader or model, panel)
        covariates = _with_columns(read_covariates(model, panel, reading.outcomes.seen), pilot)
        whole = replace(
            pilot,
            covariates=covariates,
            outcomes=reading.outcomes,
            window=reading.window,
            design=None,
            pieces=None,
        )
        own = whole.select(members)
        if self.sampling.sampling_weights is None:
            return own
        return own.with_weights(self.weight_scale * raw_weights(panel, *weights)[members])


def _is_irregular(bound: BoundModel) -> bool:
    """Whether participants' times give them covariance matrices of their own."""
    outcome = bound.outcome
    return isinstance(outcome, BoundGaussian) and outcome.is_irregular


def _with_columns(covariates: Covariates, pilot: BoundModel) -> Covariates:
    """Read before the pilot's rows are left out, since they show what varies in time."""
    return covariates.with_columns({name: covariates[name] for name in covariate_names(pilot)})
