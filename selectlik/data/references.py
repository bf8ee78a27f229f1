"""The outcome inside a formula: y, lag(y), diff(y), last(y), lag(missed) and random(term)."""

import ast
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from selectlik.data import expressions
from selectlik.data.content_order import content_order
from selectlik.data.covariates import Column, Covariates
from selectlik.data.expressions import Expression
from selectlik.data.formulas import Term, terms_of
from selectlik.data.outcome_values import OutcomeValues
from selectlik.errors import SelectlikError, unknown

#: A column's name, a number, or nothing.
Initial = str | float | None


@dataclass(frozen=True, eq=False)
class History:
    """What references read: a value in every cell, which were seen, and the random effects.

    `last()` reads `outcomes`, which are as recorded.
    """

    outcomes: OutcomeValues
    values: np.ndarray
    seen: np.ndarray
    effects: Mapping[str, np.ndarray]
    #: Whether unseen values and effects still await `ReferringFormula.standing_in`.
    incomplete: bool = False

    @classmethod
    def recorded(cls, outcomes: OutcomeValues, effect_names: Collection[str] = ()) -> History:
        effects = dict.fromkeys(effect_names, np.zeros(outcomes.seen.shape[1]))
        return cls(outcomes, outcomes.filled, outcomes.seen, effects, incomplete=True)

    @property
    def exact(self) -> np.ndarray:
        coarse = self.outcomes.coarse
        return self.seen & ~coarse.cells if coarse else self.seen


@dataclass(frozen=True)
class Reference:
    """A random effect, or a sum over lags of the outcome, of the last seen one, or of missing."""

    name: str
    source: str
    weights: dict[int, float] = field(default_factory=dict)
    initial: Initial = None
    effect: str | None = None

    @property
    def unseen_lags(self) -> dict[int, float]:
        """The lags at which the value may be unseen."""
        return self.weights if self.source == "outcome" else {}

    def column(self, covariates: Covariates, history: History, needed: np.ndarray) -> Column:
        if self.effect is not None:
            if self.effect not in history.effects:
                raise unknown("random effect", self.effect, history.effects)
            return Column(history.effects[self.effect][None])
        series = history.values
        if self.source == "missed":
            series = ~history.seen * 1.0
        elif self.source == "last":
            series = np.where(history.seen, history.outcomes.values, np.nan)
            for t in range(1, len(series)):
                series[t] = np.where(history.seen[t], series[t], series[t - 1])

        def at(lag: int) -> np.ndarray:
            values = lagged(series, lag, np.nan) if lag else series
            if not lag or not (lacking := np.isnan(values) & needed).any():
                return values
            return np.where(
                lacking, self.initial_values(covariates, history.outcomes, lacking), values
            )

        return self.combine(history.outcomes, {lag: at(lag) for lag in self.weights})

    def combine(self, outcomes: OutcomeValues, by_lag: Mapping[int, np.ndarray]) -> Column:
        first, *rest = (
            by_lag[lag] if w == 1 else w * by_lag[lag] for lag, w in self.weights.items()
        )
        if rest and outcomes.levels and outcomes.levels.is_factor:
            raise SelectlikError(f"{self.name} needs an outcome whose levels are numbers.")
        return Column(first) if self.source == "missed" else outcomes.as_column(sum(rest, first))

    def initial_values(
        self, covariates: Covariates, outcomes: OutcomeValues, needed: np.ndarray
    ) -> np.ndarray:
        if self.initial is None:
            raise SelectlikError(
                f"{self.name} has no earlier value for {covariates.panel.locate(needed)}. Supply "
                f"one, as in {self.name[:-1]}, initial=base), or start modelling later with at=. "
                "Without at=, the first visit is modelled if somebody is not seen there."
            )
        is_label = (
            isinstance(self.initial, str)
            and outcomes.levels
            and self.initial in outcomes.levels.labels
        )
        if is_label and self.initial not in covariates.panel.frame.columns:
            column = Column(np.zeros((1, 1)), pd.Index([self.initial]))
        elif isinstance(self.initial, str):
            column = covariates.require(self.initial, needed)
        else:
            column = Column(np.full((1, 1), self.initial))
        if self.source == "missed":
            return column.values
        return outcomes.numbers_for(column, f"initial={self.initial}")

    def initial_codes(self, covariates: Covariates, outcomes: OutcomeValues) -> np.ndarray:
        """Each participant's discrete outcome before the first visit."""
        due = covariates.panel.due
        values = self.initial_values(
            covariates, outcomes, due & (np.arange(len(due))[:, None] == 0)
        )
        return np.broadcast_to(outcomes.encode(np.nan_to_num(values[0])), due.shape[1])


def lagged(grid: np.ndarray, lag: int, fill: float | bool) -> np.ndarray:
    shifted = np.full_like(grid, fill)
    shifted[lag:] = grid[: max(len(grid) - lag, 0)]
    return shifted


@dataclass(frozen=True, eq=False)
class ReferringFormula:
    terms: tuple[Term, ...]
    references: dict[str, Reference]

    @classmethod
    def read(cls, formula: str, outcome: Expression, *, one_sided: bool) -> ReferringFormula:
        references: dict[str, Reference] = {}

        def recognise(node: ast.expr) -> str | None:
            reference = _reference(node, outcome)
            return references.setdefault(reference.name, reference).name if reference else None

        return cls(terms_of(formula, one_sided=one_sided, recognise=recognise), references)

    @property
    def factors(self) -> list[Expression]:
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    def used_by(self, factor: Expression) -> list[Reference]:
        return [self.references[name] for name in factor.variables if name in self.references]

    def standing_in(
        self,
        covariates: Covariates,
        history: History,
        needed: np.ndarray,
        others: Iterable[str | None],
    ) -> History:
        """With random stand-ins for effects and unseen discrete values, so that their columns vary.

        They set units and decide which columns are aliased. So they are dealt by all that the
        design is made from, and the order of participants cannot change it. `others` are the
        columns that it uses beside the formula's.
        """
        outcomes, references = history.outcomes, self.references.values()
        discrete = outcomes.discrete and any(each.unseen_lags for each in references)
        discrete = discrete and not outcomes.seen.all()
        if not (history.incomplete and (discrete or any(each.effect for each in references))):
            return history
        variables = (name for factor in self.factors for name in factor.variables)
        names = [*variables, *others, *(each.initial for each in references)]
        columns = [
            covariates[name].values
            for name in dict.fromkeys(names)
            if isinstance(name, str)
            and name not in self.references
            and name in covariates.panel.frame
        ]
        order = content_order([needed, *outcomes.grids, *columns], needed.shape[1])
        rng, effects = np.random.default_rng(0), np.empty((len(history.effects), len(order)))
        effects[:, order] = rng.normal(size=effects.shape)
        return replace(
            history,
            values=outcomes.dealt(order, rng) if discrete else history.values,
            effects=dict(zip(history.effects, effects, strict=True)),
            incomplete=False,
        )

    def resolve(self, covariates: Covariates, history: History, needed: np.ndarray) -> Covariates:
        """The covariates, with a column for each reference that the terms use."""
        used = dict.fromkeys(each.name for factor in self.factors for each in self.used_by(factor))
        return covariates.with_columns(
            {name: self.references[name].column(covariates, history, needed) for name in used}
        )

    def states(
        self,
        factors: Collection[Expression],
        outcomes: OutcomeValues,
        by_lag: Mapping[int, np.ndarray],
    ) -> pd.DataFrame:
        """The references that `factors` use, in each state given by the outcome at each lag."""
        columns = {}
        for factor in factors:
            references = [each for each in self.used_by(factor) if each.unseen_lags]
            if len(references) < len(factor.variables):
                raise SelectlikError(
                    f"{factor.text} mixes an outcome that may be unseen with other columns. "
                    "Write it as an interaction, such as base:y."
                )
            for each in references:
                column = each.combine(outcomes, by_lag)
                columns[each.name] = column.decode(column.values)
        return pd.DataFrame(columns, index=range(len(next(iter(by_lag.values()), [0]))))


def not_linear(text: str, outcome: Expression) -> SelectlikError:
    return SelectlikError(
        f"{text} is not linear in {outcome.text} or a random effect, which may be unseen. A "
        f"response formula can use {outcome.text}, diff({outcome.text}) and random(), alone or "
        "times covariates, and any function of values that were seen. Anything else needs a "
        "custom response component."
    )


def _reference(node: ast.expr, outcome: Expression) -> Reference | None:
    bare = outcome.is_variable
    own = ast.unparse(
        expressions.parse(outcome.variables[0] if bare else outcome.text, is_name=bare)
    )
    if ast.unparse(node) == own:
        return Reference(own, "outcome", {0: 1.0})
    match node:
        case ast.Name(id=name) if name == outcome.variables[0]:
            raise not_linear(name, outcome)
        case ast.Call(func=ast.Name(id="random"), args=[term], keywords=[]):
            name = str(term.value) if isinstance(term, ast.Constant) else ast.unparse(term)
            return Reference(
                ast.unparse(node), "effect", effect="Intercept" if name == "1" else name
            )
        case ast.Call(func=ast.Name(id="lag" | "diff" | "last" as function), args=[first, *_]):
            if ast.unparse(first) == own:
                return _lagged_reference(node, "outcome")
            if (function, ast.unparse(first)) == ("lag", "missed"):
                return _lagged_reference(node, "missed")
    return None


def _lagged_reference(call: ast.Call, source: str) -> Reference:
    name, function = ast.unparse(call), ast.unparse(call.func)
    usage = SelectlikError(
        f"Cannot read {name}. Write lag(y), lag(y, 2), diff(y) or last(y), with initial= set to a "
        "column or a number if the first visit needs it."
    )
    match function, call.args[1:]:
        case _, []:
            lag = 1
        case "lag", [ast.Constant(value=int(steps))] if steps > 0:
            lag = steps
        case _:
            raise usage
    initial: Initial
    match call.keywords:
        case []:
            initial = 0.0 if source == "missed" else None
        case [ast.keyword(arg="initial", value=ast.Name(id=column))]:
            initial = column
        case [ast.keyword(arg="initial", value=number)]:
            try:
                initial = float(ast.unparse(number))
            except ValueError:
                raise usage from None
        case _:
            raise usage
    weights = {0: 1.0, 1: -1.0} if function == "diff" else {lag: 1.0}
    return Reference(name, "last" if function == "last" else source, weights, initial)
