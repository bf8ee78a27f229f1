"""Columns for the factors and comparisons that formulas compute, so that a pilot has each level."""

import contextlib
from collections.abc import Iterator

import pandas as pd

from selectlik.data.evaluation import is_discrete, learns
from selectlik.data.expressions import Expression
from selectlik.data.formulas import values_of
from selectlik.data.panel import Panel, without_blanks
from selectlik.data.references import ReferringFormula
from selectlik.errors import SelectlikError
from selectlik.model.selection import SelectionModel


def with_computed_levels(model: SelectionModel, panel: Panel) -> Panel:
    for factor in dict.fromkeys(_computed(model)):
        # A fault in the formula or its columns is reported when the model is bound.
        with contextlib.suppress(SelectlikError):
            columns = (without_blanks(panel.series(name)).array for name in factor.variables)
            table = pd.DataFrame(dict(zip(factor.placeholders, columns, strict=True))).dropna()
            values = pd.Series(values_of(factor, table), table.index)
            panel = panel.with_column(factor.text, values.reindex(range(len(panel.frame))))
    return panel


def _computed(model: SelectionModel) -> Iterator[Expression]:
    parts = model.outcome, model.mechanism, getattr(model.mechanism, "gaps", None)
    texts = [getattr(part, option, None) for part in parts for option in ("formula", "random")]
    for text in filter(None, texts):
        formula = ReferringFormula.read(text, model.outcome.variable, one_sided=False)
        for factor in formula.factors:
            known = not (formula.used_by(factor) or learns(factor))
            if known and is_discrete(factor) and not factor.is_plain_factor:
                yield factor
