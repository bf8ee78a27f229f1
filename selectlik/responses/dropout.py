"""Diggle-Kenward dropout: the chance of leaving for good depends on outcomes, seen or not."""

import difflib
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import jax
import numpy as np
import pandas as pd

from selectlik.data.covariates import Covariates
from selectlik.data.expressions import Expression
from selectlik.data.panel import Panel
from selectlik.data.references import History
from selectlik.errors import SelectlikError, as_tuple, unknown
from selectlik.responses.bound_events import BoundEvents, last_marked
from selectlik.responses.event_model import EventModel
from selectlik.responses.nonresponse import Nonresponse
from selectlik.responses.regression import Events


@dataclass(frozen=True)
class Dropout(EventModel):
    """P(leaves for good at a visit | still in) = F(x psi).

    Args:
        formula: Such as `"~ lag(y) + y"`. The outcome's name is its value at that visit, which
            is unseen for those who leave; `lag(y)`, `diff(y)` and `last(y)` look back.
        link: `"logit"`, `"probit"` or `"cloglog"`.
        by: A column whose levels each get their own coefficients.
        at: The visits at which leaving is modelled. The default is every visit from the second,
            or from the first if somebody is never seen.
        gaps: A model for missing a visit while still in. Without one, a missed visit that is
            followed by a seen one has no factor of its own, but its outcome is integrated out.
        reason: A column that says why each leaver left.
        informative: The reasons that count as dropout. Others are censored ignorably.
    """

    _: KW_ONLY
    gaps: Nonresponse | None = None
    reason: str | None = None
    informative: Sequence | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.reason is None) != (self.informative is None):
            raise SelectlikError(
                "reason= and informative= go together: the column that says why people left, and "
                "those of its values that count as dropout."
            )
        if self.informative is not None:
            object.__setattr__(self, "informative", as_tuple("informative", self.informative))
        if self.gaps is not None and (not isinstance(self.gaps, Nonresponse) or self.gaps.given):
            raise SelectlikError("gaps= takes a Nonresponse(...) without given=.")
        if self.gaps is not None and self.reason is not None:
            raise SelectlikError(
                "gaps= treats it as unknown who has left, and reason= says who has. Use one, and "
                "end follow-up for other reasons with until=."
            )

    def describe(self) -> str:
        return self._described("leaving") + (f"; gaps: {self.gaps.describe()}" if self.gaps else "")

    def check(self, outcome: Expression, discrete: bool, has_effects: bool) -> None:
        super().check(outcome, discrete, has_effects)
        if self.gaps:
            self.gaps.check(outcome, discrete, has_effects)

    def bind(
        self,
        covariates: Covariates,
        outcome: Expression,
        history: History,
        like: BoundEvents | None,
    ) -> BoundEvents:
        """With `like`, keep its modelled visits and its coding."""
        panel, last = covariates.panel, last_marked(history.seen)
        before = like.regressions if like else (None, None)
        modelled = self.modelled(panel, bool((panel.due[0] & (last < 0)).any()), before[0])
        trailing = panel.due & (np.arange(len(modelled))[:, None] > last)
        gone = modelled[:, None] & trailing
        leaves, left = gone.copy(), np.zeros_like(gone[0])
        for own in leaves:
            own &= ~left
            left |= own
        if like is None and leaves.any():
            self._refuse_misspelt_reasons(panel)
        leaves &= ~self._censored(panel, leaves.any(0))
        # With modelled gaps, a trailing run of missed visits may be gaps up to any exit, or none.
        uncertain = gone & (self.gaps is not None)
        at_risk = (modelled[:, None] & panel.due & ~trailing) | leaves | uncertain
        events = Events(True, modelled, at_risk, leaves, uncertain, "leaves")
        leaving = self.regression("response", covariates, outcome, history, events, before[0])
        if self.gaps is None:
            return BoundEvents((leaving,))
        events = self.gaps.events(panel, history.seen, trailing, before[1])
        gaps = self.gaps.regression("gaps", covariates, outcome, history, events, before[1])
        return BoundEvents((leaving, gaps))

    def draw(
        self,
        bound: BoundEvents,
        psi: np.ndarray,
        history: History,
        key: jax.Array,
        recorded: np.ndarray,
    ) -> tuple[np.ndarray, dict[str, pd.Series]]:
        """Who is seen when, given complete outcomes, and new values of per-participant columns.

        Those who left the `recorded` pattern for another reason still do, unless they drop out.
        """
        leaving = bound.regressions[0]
        panel, at_risk = leaving.covariates.panel, leaving.events.at_risk
        available = panel.due.copy()
        if self.reason in panel.frame.columns and recorded.any():
            after = panel.due & (np.arange(len(at_risk))[:, None] > last_marked(recorded))
            available &= ~(after & self._censored(panel, (after & at_risk).any(0)))
        seen, gone = bound.draw(psi, history, available, key)
        if self.reason is None or self.informative is None:
            return seen, {}
        reasons = pd.Series([None] * len(panel.ids), dtype=object)
        if (censored := (panel.due & ~available).any(0)).any():
            reasons = panel.per_participant(self.reason).astype(object).where(censored)
        return seen, {self.reason: reasons.mask(gone, self.informative[0])}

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
        return leavers & ~reasons.isin(self.informative).to_numpy()

    def _refuse_misspelt_reasons(self, panel: Panel) -> None:
        if self.reason is None or self.informative is None:
            return
        if not (found := panel.per_participant(self.reason).dropna().unique().tolist()):
            return
        others = [str(each).lower() for each in found if each not in self.informative]
        for reason in (each for each in self.informative if each not in found):
            # A subgroup may lack a rare reason, so only what looks like a slip is refused.
            if len(others) == len(found) or difflib.get_close_matches(
                str(reason).lower(), others, cutoff=0.8
            ):
                raise unknown(f"reason in {self.reason!r}:", reason, map(repr, found))
