"""Who was due, seen, censored and lost at each visit, in a form that adds up over pieces."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from selectlik.data.tails import merged, tails_of
from selectlik.model.reading import codes_in_outcome
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.responses import Dropout, Heaped, Rounded
from selectlik.responses.bound_events import BoundEvents, last_marked
from selectlik.responses.bound_threshold import BoundThreshold

if TYPE_CHECKING:
    from selectlik.model.binding import BoundModel

COARSE_KINDS = ("rounded", "left-censored", "right-censored", "in an interval")
REASON = "reason: "
#: What the checks of the data need: a table of the outcome's tails; how many frequency weights are
#: not whole, and their total; and for each column after the prefix, its possible codes for missing.
TAILS, FRACTIONAL, CODE = "tails", "fractional weights", "codes: "

#: People at each visit, by what is said of them. A reason has one number, and {} where it goes.
Census = dict[str, np.ndarray]


def census_of(bound: BoundModel) -> Census:
    panel, response, seen = bound.panel, bound.response, bound.outcomes.seen
    cells = {"due": panel.due, "seen": seen, "missed": panel.due & ~seen} | _coarse_cells(bound)
    if isinstance(response, BoundThreshold):
        cells["chosen"] = response.chosen[None]
    if isinstance(response, BoundEvents) and (events := response.regressions[0].events).leaving:
        cells["at risk"] = events.at_risk & (events.happened | ~events.uncertain)
        cells["dropouts"] = events.happened
    counts = {name: np.asarray(panel.tally(own)) for name, own in (cells | _reasons(bound)).items()}
    return counts | _for_checks(bound)


def added(entries: Iterable[tuple[str, np.ndarray]]) -> Census:
    total: Census = {}
    for name, counts in entries:
        if name not in total:
            total[name] = counts
        elif name == TAILS:
            total[name] = merged(np.vstack([total[name], counts]))
        elif name.startswith(CODE):
            total[name] = np.union1d(total[name], counts)
        else:
            total[name] = total[name] + counts
    return total


def _for_checks(bound: BoundModel) -> Census:
    model, panel, outcomes, outcome = bound.model, bound.panel, bound.outcomes, bound.outcome
    codes = codes_in_outcome(model, panel, outcomes)
    found: Census = {
        f"{CODE}{name}": np.array(sorted(values))
        for name, values in (codes | bound.covariates.possible_codes).items()
        if values
    }
    group = outcome.group if isinstance(outcome, BoundGaussian) and outcome.groups else None
    cells = outcomes.seen if isinstance(model.coarsening, Rounded) else outcomes.exact
    found[TAILS] = tails_of(outcomes.values, cells, group, panel.frequencies)
    if (frequencies := panel.frequencies) is not None:
        found[FRACTIONAL] = np.array([np.count_nonzero(frequencies % 1), frequencies.sum()])
    return found


def _coarse_cells(bound: BoundModel) -> dict[str, np.ndarray]:
    if (coarse := bound.outcomes.coarse) is None:
        return {}
    recorded = coarse.cells & bound.outcomes.seen
    if isinstance(bound.model.coarsening, Rounded | Heaped):
        return {COARSE_KINDS[0]: recorded}
    floor = -0.5 if bound.outcomes.discrete else -np.inf
    left, right = (coarse.lower <= floor).all(0), (coarse.upper == np.inf).all(0)
    kinds = zip(COARSE_KINDS[1:], (left, right, ~left & ~right), strict=True)
    return {kind: cells for kind, own in kinds if (cells := own & recorded).any()}


def _reasons(bound: BoundModel) -> dict[str, np.ndarray]:
    response, panel = bound.model.mechanism, bound.panel
    if not isinstance(response, Dropout) or response.reason is None:
        return {}
    later = np.arange(len(panel.due))[:, None] > last_marked(bound.outcomes.seen)
    if not (leavers := (panel.due & later).any(0)).any():
        return {}
    reasons, kinds = panel.per_participant(response.reason), ("censored", "dropout")
    return {
        f"{REASON}{each} {{}} ({kinds[each in (response.informative or ())]})": leavers
        & (reasons == each).to_numpy(bool, na_value=False)
        for each in reasons[leavers].dropna().unique()
    }
