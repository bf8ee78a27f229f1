"""The outcome in a response formula: y, lag(y), diff(y), last(y) and lag(missed)."""

import ast
from dataclasses import dataclass

import numpy as np

from selectlik.data import expressions
from selectlik.data.covariates import Column, Covariates
from selectlik.data.expressions import Expression
from selectlik.data.formulas import Term, terms_of
from selectlik.data.outcome_values import OutcomeValues
from selectlik.errors import SelectlikError


@dataclass(frozen=True)
class Reference:
    """A weighted sum over lags of the outcome, of the last seen outcome, or of being missed."""

    name: str
    source: str
    weights: dict[int, float]
    initial: str | float | None = None

    @property
    def unseen_lags(self) -> dict[int, float]:
        """The lags at which the value may be unseen."""
        return self.weights if self.source == "outcome" else {}

    def column(self, covariates: Covariates, outcomes: OutcomeValues, needed: np.ndarray) -> Column:
        """The value in every cell, with an unseen outcome counted as 0."""
        series = outcomes.values
        if self.source == "missed":
            series = ~outcomes.seen * 1.0
        elif self.source == "last":
            series = np.where(outcomes.seen, series, np.nan)
            for t in range(1, len(series)):
                series[t] = np.where(outcomes.seen[t], series[t], series[t - 1])
        terms = [
            weight * self._filled(lagged(series, lag, np.nan), covariates, needed)
            if lag
            else series
            for lag, weight in self.weights.items()
        ]
        return Column(sum(terms[1:], terms[0]))

    def _filled(self, values: np.ndarray, covariates: Covariates, needed: np.ndarray) -> np.ndarray:
        lacking = np.isnan(values) & needed
        if not lacking.any():
            return values
        if self.initial is None:
            raise SelectlikError(
                f"{self.name} has no earlier value for {covariates.panel.locate(lacking)}. Supply "
                f"one, as in {self.name[:-1]}, initial=base), or start modelling later with at=. "
                "Without at=, the first visit is modelled if somebody is never seen."
            )
        if not isinstance(self.initial, str):
            return np.where(lacking, self.initial, values)
        column = covariates.require(self.initial, lacking)
        if column.levels is not None:
            raise SelectlikError(f"In {self.name}, the column {self.initial!r} must be numeric.")
        return np.where(lacking, column.values, values)


def lagged(grid: np.ndarray, lag: int, fill: float | bool) -> np.ndarray:
    shifted = np.full_like(grid, fill)
    shifted[lag:] = grid[: max(len(grid) - lag, 0)]
    return shifted


@dataclass(frozen=True, eq=False)
class ResponseFormula:
    """`linear` factors may be unseen. Any other use of a reference needs its value to be seen."""

    terms: tuple[Term, ...]
    references: dict[str, Reference]
    linear: dict[Expression, Reference]

    def used_by(self, factor: Expression) -> list[Reference]:
        return [self.references[name] for name in factor.variables if name in self.references]

    @property
    def must_be_seen(self) -> list[tuple[Expression, Reference]]:
        factors = dict.fromkeys(factor for term in self.terms for factor in term)
        return [
            (factor, reference)
            for factor in factors
            if factor not in self.linear
            for reference in self.used_by(factor)
        ]


def read_formula(formula: str, outcome: Expression) -> ResponseFormula:
    references: dict[str, Reference] = {}

    def recognise(node: ast.expr) -> str | None:
        reference = _reference(node, outcome)
        return references.setdefault(reference.name, reference).name if reference else None

    terms = terms_of(formula, one_sided=True, recognise=recognise)
    if not terms:
        raise SelectlikError(f"The response formula {formula!r} has no terms.")
    linear = {
        factor: references[factor.variables[0]]
        for term in terms
        for factor in term
        if factor.is_variable and factor.variables[0] in references
    }
    result = ResponseFormula(terms, references, linear)
    for term in terms:
        uses = [(factor, each) for factor in term for each in result.used_by(factor)]
        current = [factor for factor, each in uses if 0 in each.unseen_lags]
        if len(current) > 1 or not all(factor.is_variable for factor in current):
            raise _not_linear(":".join(factor.text for factor in term), outcome)
        if len(uses) > 1:
            for factor in {factor for factor, _ in uses} - set(current):
                linear.pop(factor, None)
    _check_main_effects(result)
    return result


def _check_main_effects(formula: ResponseFormula) -> None:
    present = {frozenset(term) for term in formula.terms}
    for term in formula.terms:
        for factor in term:
            rest = [each for each in term if each != factor]
            shifts = factor.is_variable and any(
                each.source != "missed" and sum(each.weights.values())
                for each in formula.used_by(factor)
            )
            if shifts and rest and frozenset(rest) not in present:
                partner = ":".join(each.text for each in rest)
                raise SelectlikError(
                    f"The response formula has {partner}:{factor.text} but not {partner}, so the "
                    f"answer would depend on the outcome's origin. Add {partner}, or use by=."
                )


def _not_linear(text: str, outcome: Expression) -> SelectlikError:
    return SelectlikError(
        f"{text} is not linear in {outcome.text}, which may be unseen. A response formula can use "
        f"{outcome.text} and diff({outcome.text}), alone or in interactions, and any function of "
        "values that were seen. Anything else needs a custom response component."
    )


def _reference(node: ast.expr, outcome: Expression) -> Reference | None:
    bare = outcome.is_variable
    own = ast.unparse(
        expressions.parse(outcome.variables[0] if bare else outcome.text, is_name=bare)
    )
    if ast.unparse(node) == own:
        return Reference(ast.unparse(node), "outcome", {0: 1.0})
    match node:
        case ast.Name(id=name) if name == outcome.variables[0]:
            raise _not_linear(name, outcome)
        case ast.Call(func=ast.Name(id="lag" | "diff" | "last"), args=[first, *_]):
            if ast.unparse(first) == own:
                return _lagged_reference(node, "outcome")
            if ast.unparse(node).startswith("lag(") and ast.unparse(first) == "missed":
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
    initial: str | float | None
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
