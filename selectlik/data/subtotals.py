"""A sampling design over pieces, from each piece's totals for its clusters or else its strata."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from selectlik.data.panel import Panel, arrange
from selectlik.data.reading.arrow import as_array, joined, table_from
from selectlik.data.sampling import SampleDesign, Sampling, groups_of, sums_by
from selectlik.data.weights import read_amounts
from selectlik.numerics.linalg import triangle


class Subtotals(NamedTuple):
    """A row for each group of participants who agree in all the design's columns.

    If participants are the units, the cross-product of `within` is the variance inside the groups.
    """

    labels: np.ndarray
    people: np.ndarray
    totals: np.ndarray
    within: np.ndarray

    @classmethod
    def of(
        cls, panel: Panel, sampling: Sampling, terms: np.ndarray, whole: SampleDesign | None = None
    ) -> Subtotals:
        """`terms` are (participant, column). `within` needs the `whole` cohort's design."""
        if sampling.fpc is not None:
            read_amounts(panel, sampling.fpc, "population size")
        columns = {name: groups_of(panel, name) for name in _columns(sampling)}
        group = np.zeros(len(terms), int)
        for codes, labels in columns.values():
            group = pd.factorize(group * len(labels) + codes)[0]
        first = np.unique(group, return_index=True)[1]
        table = {
            name: np.asarray(labels)[codes[first]] for name, (codes, labels) in columns.items()
        }
        copies = np.ones(len(terms)) if panel.frequencies is None else panel.frequencies
        people, totals, within = np.bincount(group, copies), sums_by(group, terms), terms[:0]
        if whole and sampling.cluster is None:
            strata = 0 * first
            if sampling.strata is not None:
                strata = whole.labels.get_indexer(table[sampling.strata])
            centred = terms / copies[:, None] - (totals / people[:, None])[group]
            within = triangle(centred.T * np.sqrt(copies * whole.factors[strata][group]))
        return cls(
            as_array(pa.table(list(table.values()), list(map(str, table)))), people, totals, within
        )


def _columns(sampling: Sampling) -> list[str]:
    named = sampling.strata, sampling.cluster, sampling.fpc
    return list(dict.fromkeys(each for each in named if each is not None))


def joined_subtotals(
    arrays: Sequence[np.ndarray], sampling: Sampling
) -> tuple[SampleDesign, np.ndarray, np.ndarray]:
    """From every piece's fields in turn: a design whose participants are the groups, their
    totals, and the rows of `within`.
    """
    labels, *numbers = (arrays[k :: len(Subtotals._fields)] for k in range(len(Subtotals._fields)))
    people, totals, within = map(np.concatenate, numbers)
    frame = joined(list(map(table_from, labels))).to_pandas().reindex(range(len(people)))
    panel = arrange(
        frame.set_axis(_columns(sampling), axis=1),
        id_column=None,
        visit_column=None,
        visits=None,
        until=None,
        needs_schedule=False,
    )
    design = sampling.on(replace(panel, frequencies=people))
    assert design is not None
    return design, totals, within
