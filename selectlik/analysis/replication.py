"""Prior and posterior predictive draws."""

from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np

from selectlik.analysis.imputation import Frames
from selectlik.analysis.sources import Source, parameter_draws, require_source
from selectlik.errors import require_positive, require_seed
from selectlik.model.binding import BoundModel
from selectlik.model.completion import spelled_out
from selectlik.model.generator import Draw, Generator, values_at
from selectlik.model.simulation import as_frame
from selectlik.numerics.precision import in_float64
from selectlik.responses.bound_events import BoundEvents, last_marked


@dataclass(frozen=True, eq=False)
class Replicator:
    bound: BoundModel
    thetas: np.ndarray
    seed: int

    @classmethod
    def of(cls, source: Source, draws: int, seed: int) -> Replicator:
        require_source(source)
        require_positive(draws=draws)
        require_seed(seed)
        source.warn_if_arbitrary("replicates")
        return cls(spelled_out(source.bound), parameter_draws(source, draws, seed), seed)

    @cached_property
    def generator(self) -> Generator:
        return Generator.of(self.bound, self.thetas[0])

    def key(self, k: int) -> jax.Array:
        return jax.random.fold_in(jax.random.key(self.seed), k)

    def draw(self, k: int) -> Draw:
        generator = replace(self.generator, values_of=values_at(self.bound, self.thetas[k]))
        draw = generator.draw_appearing(self.key(k))
        return replace(draw, seen=self._left_early(draw.seen, k))

    def _left_early(self, seen: np.ndarray, k: int) -> np.ndarray:
        """Between modelled visits, a replicate's leavers go when the real ones did."""
        response = self.bound.response
        if not isinstance(response, BoundEvents) or len(response.regressions) > 1:
            return seen
        events, rng = response.regressions[0].events, np.random.default_rng([self.seed, k])
        real, last = last_marked(self.bound.outcomes.seen), last_marked(seen)
        for t in np.flatnonzero(events.leaving & events.happened.any(1)).tolist():
            leavers = self.bound.panel.due[t] & (last == t - 1)
            exits: np.ndarray = real[events.happened[t]]
            last[leavers] = exits[rng.choice(len(exits), int(leavers.sum()))]
        return seen & (np.arange(len(seen))[:, None] <= last)

    @cached_property
    def unexplained(self) -> np.ndarray:
        """Cells missed while still in the study, for which the response model has no factor."""
        response, seen = self.bound.response, self.bound.outcomes.seen
        if not isinstance(response, BoundEvents):
            return np.zeros_like(seen)
        missed = self.bound.panel.due & ~seen
        for events in (each.events for each in response.regressions):
            trailing = self.bound.panel.due & ~np.logical_or.accumulate(seen[::-1])[::-1]
            gone = trailing & (trailing & events.modelled[:, None]).any(0)
            missed &= ~(gone if events.leaving else events.at_risk)
        return missed

    def as_observed(self, draw: Draw) -> Draw:
        """Gaps that the model does not explain are copied from the data."""
        return replace(draw, seen=draw.seen & ~self.unexplained)


@in_float64
def predictive(
    source: Source, draws: int = 100, *, complete: bool = False, seed: int = 0
) -> Frames:
    """Replicates of the data, each under its own draw of the parameters.

    They pass through the fitted mechanism, unless `complete`. For the prior predictive, give
    `sample(..., prior_only=True)`.
    """
    own = Replicator.of(source, draws, seed)
    return Frames(draws, lambda k: as_frame(own.generator, own.as_observed(own.draw(k)), complete))
