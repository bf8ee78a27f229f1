"""A response made of one regression, or of two when both leaving and gaps are modelled."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np

from selectlik.data.references import History
from selectlik.engine.programs import jit
from selectlik.numerics.constraints import Constraint, Real
from selectlik.numerics.links import Link
from selectlik.responses.regression import EventRegression
from selectlik.responses.separation import Separation, find_separation


def last_marked(cells: np.ndarray) -> np.ndarray:
    """For each participant, the last marked visit, or -1."""
    return (cells * np.arange(1, len(cells) + 1, dtype=np.int16)[:, None]).max(0) - 1


def listed(cells: np.ndarray, length: int) -> np.ndarray:
    """(place, participant): the first `length` marked rows of each column, padded with -1."""
    result = np.full((length + 1, cells.shape[1]), -1, np.int16)
    count = np.zeros(cells.shape[1], int)
    for row, members in enumerate(map(np.flatnonzero, cells)):
        result[np.minimum(count[members], length), members] = row
        count[members] += 1
    return result[:length]


@dataclass(frozen=True, eq=False)
class BoundEvents:
    regressions: tuple[EventRegression, ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for each in self.regressions for name in each.names)

    @property
    def constraints(self) -> list[Constraint]:
        return [Real(len(self.names))]

    @property
    def spans(self) -> Iterator[tuple[EventRegression, slice]]:
        stop = 0
        for each in self.regressions:
            stop += len(each.names)
            yield each, slice(stop - len(each.names), stop)

    @property
    def effects(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.regressions for name in each.effects))

    @cached_property
    def touched(self) -> np.ndarray:
        """The unseen cells whose outcome some factor holds."""
        cells = np.zeros_like(self.regressions[0].events.at_risk)
        for each in self.regressions:
            for lag, lacking in each.unseen.items():
                cells[: len(cells) - lag] |= lacking[lag:]
        return cells

    @cached_property
    def possible_exits(self) -> np.ndarray | None:
        """(visit or never, participant): when each may have left, if that is ever in doubt."""
        uncertain = self.regressions[0].events.uncertain
        if not any(each.events.uncertain.any() for each in self.regressions):
            return None
        return np.vstack([uncertain, np.ones(uncertain.shape[1], bool)])

    @property
    def uses_outcome(self) -> np.ndarray:
        return np.concatenate([each.uses_outcome for each in self.regressions])

    @property
    def uses_present(self) -> list[bool]:
        """For each coefficient, whether its term holds that visit's outcome or a random effect."""
        return [
            any(
                own.effect or 0 in own.unseen_lags
                for piece in pieces
                for own in each.formula.used_by(piece.factor)
            )
            for each in self.regressions
            for pieces in each.design.columns
        ]

    @property
    def start(self) -> np.ndarray:
        return np.concatenate([each.start for each in self.regressions])

    def units(self, effect_spreads: dict[str, float]) -> list[tuple[slice, np.ndarray]]:
        return [(span, each.units(effect_spreads)) for each, span in self.spans]

    def dependence(self, spread: float, effect_spreads: dict[str, float]) -> dict[int, float]:
        return {
            span.start + column: size
            for each, span in self.spans
            for column, size in each.dependence(spread, effect_spreads).items()
        }

    def separation(self, free: np.ndarray) -> Separation:
        found = [find_separation(each, free[span]) for each, span in self.spans]
        shift = np.concatenate([each.shift for each in found])
        return Separation(shift, [cell for each in found for cell in each.cells])

    def largest_move(self, change: np.ndarray) -> float:
        return max(each.largest_move(change[span]) for each, span in self.spans)

    def draw(
        self, psi: np.ndarray, history: History, available: np.ndarray, key: jax.Array
    ) -> tuple[np.ndarray, np.ndarray]:
        """Who is seen when, and who left. This must be bound to the complete `history`."""
        seen, gone = available.copy(), np.zeros(available.shape[1], bool)
        for t, each, _, event in self._unfold(psi, history, seen, gone, key):
            seen[t : None if each.events.leaving else t + 1, event] = False
            gone |= event & each.events.leaving
        return seen, gone

    def chances(self, psi: np.ndarray, history: History, key: jax.Array) -> np.ndarray:
        """Of being seen at each visit, given the complete `history` and a draw of earlier gaps."""
        seen, chances = history.seen.copy(), history.seen * 1.0
        for t, each, index, event in self._unfold(psi, history, seen, np.zeros_like(seen[0]), key):
            spared = np.exp(_log_spared(each.link, index))
            chances[t : None if each.events.leaving else t + 1] *= spared
            seen[t] &= ~event | each.events.leaving
        return chances

    def _unfold(
        self, psi: np.ndarray, history: History, seen: np.ndarray, gone: np.ndarray, key: jax.Array
    ) -> Iterator[tuple[int, EventRegression, np.ndarray, np.ndarray]]:
        """Each factor's index and a draw of its event, as the caller updates `seen` and `gone`."""
        everybody = np.arange(len(gone))
        uniforms = jax.random.uniform(key, (len(self.regressions), *seen.shape), minval=1e-300)
        for t in range(len(seen)):
            for (each, span), uniform in zip(self.spans, np.asarray(uniforms), strict=True):
                if not each.events.modelled[t]:
                    continue
                sources = {reference.source for reference in each.formula.references.values()}
                if sources & {"missed", "last"}:
                    now = each.events.at_risk & (np.arange(len(seen))[:, None] == t) & ~gone
                    so_far = replace(history, seen=seen)
                    each = each.on(each.covariates, so_far, replace(each.events, at_risk=now))
                index = each.design.predict(psi[span], t, everybody)
                yield t, each, index, seen[t] & (each.link.quantile(uniform[t]) < index)


@jit(static_argnums=0)
def _log_spared(link: Link, index: jax.Array) -> jax.Array:
    return link.log_probability(index, np.array(False))
