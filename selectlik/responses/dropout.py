"""Diggle-Kenward dropout: the chance of leaving for good depends on outcomes, seen or not."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import jax
import numpy as np
import pandas as pd

from selectlik.data.covariates import Covariates
from selectlik.data.expressions import Expression
from selectlik.data.outcome_values import OutcomeValues
from selectlik.data.panel import Panel
from selectlik.errors import SelectlikError, as_tuple, unknown
from selectlik.numerics.links import LINKS
from selectlik.responses.bound_response import BoundResponse, Events, bind_events, last_marked
from selectlik.responses.references import read_formula


@dataclass(frozen=True)
class Dropout:
    """P(leaves for good at a visit | still in) = F(x psi).

    Args:
        formula: Such as `"~ lag(y) + y"`. The outcome's name is its value at that visit, which
            is unseen for those who leave; `lag(y)`, `diff(y)` and `last(y)` look back.
        link: `"logit"`, `"probit"` or `"cloglog"`.
        by: A column whose levels each get their own coefficients.
        at: The visits at which leaving is modelled. The default is every visit from the second,
            or from the first if somebody is never seen.
        reason: A column that says why each leaver left.
        informative: The reasons that count as dropout. Others are censored ignorably.
    """

    formula: str
    _: KW_ONLY
    link: str = "logit"
    by: str | None = None
    at: Sequence | None = None
    reason: str | None = None
    informative: Sequence | None = None

    needs_schedule = True

    def __post_init__(self) -> None:
        if self.link not in LINKS:
            raise unknown("link", self.link, LINKS)
        if (self.reason is None) != (self.informative is None):
            raise SelectlikError(
                "reason= and informative= go together: the column that says why people left, and "
                "those of its values that count as dropout."
            )
        for option in ("at", "informative"):
            if (labels := getattr(self, option)) is not None:
                object.__setattr__(self, option, as_tuple(option, labels))

    def describe(self) -> str:
        by = "" if self.by is None else f", separate for each {self.by}"
        return f"{self.link} P(leaving) {self.formula}{by}"

    def check(self, outcome: Expression) -> None:
        read_formula(self.formula, outcome)

    def bind(
        self,
        covariates: Covariates,
        outcome: Expression,
        outcomes: OutcomeValues,
        like: BoundResponse | None = None,
    ) -> BoundResponse:
        """With `like`, keep its modelled visits and its coding."""
        panel, last = covariates.panel, last_marked(outcomes.seen)
        modelled = like.events.modelled if like else self._modelled(panel, last)
        stays = modelled[:, None] & (np.arange(len(modelled))[:, None] <= last)
        gone = modelled[:, None] & panel.due & ~stays
        leaves = gone & (gone.cumsum(0, dtype=np.int16) == 1)
        leaves &= ~self._censored(panel, leaves.any(0))
        if not (stays | leaves).any():
            raise SelectlikError("Nobody is at risk of leaving at the modelled visits. Check at=.")
        bound = bind_events(
            read_formula(self.formula, outcome),
            LINKS[self.link],
            self.by,
            covariates,
            outcomes,
            Events(modelled, stays | leaves, leaves),
            like.coding if like else None,
        )
        if (gaps := bound.integrated & stays).any():
            raise SelectlikError(
                "Dropout cannot yet integrate over a missed visit that is followed by a seen one, "
                f"which the factor for staying needs for {panel.locate(gaps & ~outcomes.seen)}. "
                "Use Ignorable(), a formula in last() alone, or blank the later outcomes."
            )
        return bound

    def draw(
        self, bound: BoundResponse, psi: np.ndarray, key: jax.Array, recorded: np.ndarray
    ) -> tuple[np.ndarray, dict[str, pd.Series]]:
        """Who is seen when, given complete outcomes, and new values of per-participant columns.

        Those who left the `recorded` pattern for another reason still do, unless they drop out.
        """
        panel, at_risk = bound.covariates.panel, bound.events.at_risk
        noise = bound.link.quantile(
            np.asarray(jax.random.uniform(key, at_risk.shape, minval=1e-300))
        )
        available = panel.due.copy()
        if self.reason in panel.frame.columns and recorded.any():
            after = panel.due & (np.arange(len(at_risk))[:, None] > last_marked(recorded))
            available &= ~(after & self._censored(panel, (after & at_risk).any(0)))
        gone = np.logical_or.accumulate(available & at_risk & (noise < bound.index(psi)))
        if self.reason is None or self.informative is None:
            return available & ~gone, {}
        reasons = pd.Series([None] * len(panel.ids), dtype=object)
        if (censored := (panel.due & ~available).any(0)).any():
            reasons = panel.per_participant(self.reason).astype(object).where(censored)
        return available & ~gone, {self.reason: reasons.mask(gone[-1], self.informative[0])}

    def _modelled(self, panel: Panel, last: np.ndarray) -> np.ndarray:
        modelled = np.full(len(panel.visits), self.at is None)
        if self.at is None:
            modelled[0] = len(modelled) == 1 or (panel.due[0] & (last < 0)).any()
        else:
            modelled[[panel.place(visit) for visit in self.at]] = True
        return modelled

    def _censored(self, panel: Panel, leavers: np.ndarray) -> np.ndarray:
        """The leavers whose reason is not informative."""
        if self.reason is None or self.informative is None or not leavers.any():
            return np.zeros_like(leavers)
        reasons = panel.per_participant(self.reason)
        if (unexplained := leavers & reasons.isna().to_numpy()).any():
            raise SelectlikError(
                f"Column {self.reason!r} gives no reason for leaving for "
                f"{panel.locate(unexplained & (panel.rows == panel.rows.max(0)))}. Fill one in, "
                "such as 'unknown', and list it in informative= if it counts as dropout."
            )
        found = reasons.dropna().unique().tolist()
        for reason in self.informative:
            if reason not in found:
                raise unknown(f"reason in {self.reason!r}:", reason, map(repr, found))
        return leavers & ~reasons.isin(self.informative).to_numpy()
