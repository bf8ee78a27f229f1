"""Everything that could have been recorded for a participant, as a cohort of its own."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from selectlik.errors import SelectlikError
from selectlik.model.binding import BoundModel
from selectlik.responses.bound_events import BoundEvents

MOST_RECORDS = 500_000


@dataclass(frozen=True, eq=False)
class PossibleRecords:
    """`owners` are the original participants. `measure` is the product of the values' widths."""

    bound: BoundModel
    owners: np.ndarray
    measure: np.ndarray


def possible_records(
    bound: BoundModel, members: np.ndarray, values: np.ndarray, widths: np.ndarray
) -> PossibleRecords:
    """Each of the `values` at each seen visit, in each pattern that the response model allows."""
    visits, total, owners, patterns, codes = len(bound.outcomes.seen), 0, [], [], []
    for member in members:
        for seen in _patterns(bound, member):
            count = len(values) ** int(seen.sum())
            if (total := total + count) > MOST_RECORDS:
                raise SelectlikError(
                    f"That would list more than {MOST_RECORDS:,} possible records. Use fewer "
                    "visits or participants, or give equal participants one frequency weight."
                )
            own = np.zeros((visits, count), int)
            own[seen] = np.indices((len(values),) * seen.sum()).reshape(seen.sum(), count)
            owners.append(np.full(count, member))
            patterns.append(seen[:, None].repeat(count, 1))
            codes.append(own)
    owner, seen, code = np.concatenate(owners), np.hstack(patterns), np.hstack(codes)
    outcomes = replace(bound.outcomes, values=values[code] * seen, seen=seen)
    measure = np.where(seen, widths[code], 1).prod(0)
    return PossibleRecords(bound.on(bound.covariates.select(owner), outcomes), owner, measure)


def _patterns(bound: BoundModel, member: int) -> list[np.ndarray]:
    """A visit that no model decides keeps what was recorded, or is seen before leaving."""
    recorded, due = bound.outcomes.seen[:, member], bound.panel.due[:, member]
    exits, free = [len(due)], due & (bound.response is not None)
    if isinstance(bound.response, BoundEvents):
        free = np.zeros_like(due)
        for events in (each.events for each in bound.response.regressions):
            if events.leaving:
                exits, recorded = [*np.flatnonzero(events.modelled & due), len(due)], due
            else:
                free = events.modelled & due
    if 2 ** int(free.sum()) > MOST_RECORDS:
        raise SelectlikError(
            f"That would list more than {MOST_RECORDS:,} patterns. Use fewer visits."
        )
    patterns = {}
    for leaves, choice in itertools.product(
        exits, itertools.product([True, False], repeat=free.sum())
    ):
        seen = recorded.copy()
        seen[free] = choice
        seen[leaves:] = False
        patterns[seen.tobytes()] = seen
    return [
        seen for seen in patterns.values() if seen.any() or not bound.model.conditions_on_appearing
    ]
