"""Everything that touches formulaic: parsing, coding one factor, and the layout of terms."""

import ast
import functools
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.transforms import TRANSFORMS

from selectlik.data import expressions, limits
from selectlik.data.expressions import Expression, Recogniser
from selectlik.errors import SelectlikError

#: A term is a product of factors. The intercept is the empty one.
Term = tuple[Expression, ...]
LevelCheck = Callable[[int], None]
_SMALLER = "Use fewer terms, or interactions of a lower order."


def _sides(formula: str) -> tuple[formulaic.SimpleFormula | None, formulaic.SimpleFormula]:
    if not isinstance(formula, str):
        raise SelectlikError(f"A formula is text, such as 'y ~ arm', not {formula!r}.")
    return _parsed(formula)


@functools.lru_cache(maxsize=64)
def _parsed(formula: str) -> tuple[formulaic.SimpleFormula | None, formulaic.SimpleFormula]:
    limits.require_at_most(
        len(formula), limits.MOST_CHARACTERS, "The formula has {} characters", _SMALLER
    )
    try:
        _count_terms(DefaultFormulaParser().get_ast(formula))
        parsed = formulaic.Formula(formula)
    except SelectlikError:
        raise
    except RecursionError:
        raise SelectlikError(f"The formula is too long or too deeply nested. {_SMALLER}") from None
    except Exception as error:  # formulaic lets many kinds of error out for a malformed formula.
        reason = str(error).partition("\n")[0]
        raise SelectlikError(f"Cannot read the formula {formula!r}: {reason}") from None
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
    if not all(isinstance(side, formulaic.SimpleFormula | None) for side in (left, right)):
        raise SelectlikError(
            f"The formula {formula!r} has more than one part. Random effects go in random=, "
            "for example random='~ 1 + week'."
        )
    return left, right


def _count_terms(node: Any) -> int:
    """A bound on the terms that some syntax expands to, found without expanding it."""
    count, pending = 0, [node]
    while pending:  # A sum is as deep as it is long, so it is not taken by recursion.
        node = pending.pop()
        symbol = node.operator.symbol if hasattr(node, "operator") else None
        if symbol in ("**", "^"):
            count += _count_power(_count_terms(node.args[0]), str(node.args[1]))
        elif symbol in ("*", ":"):
            left, right = map(_count_terms, node.args)
            count += left * right + (left + right) * (symbol == "*")
        elif symbol is None:
            count += str(node) not in ("0", "1")
        else:
            pending.extend(node.args)
    limits.require_at_most(count, limits.MOST_COLUMNS, "The formula has up to {} terms", _SMALLER)
    return max(count, 1)


def _count_power(terms: int, exponent: str) -> int:
    """formulaic forms every ordered product before it drops the repeats."""
    if not (exponent.isdecimal() and 0 < int(exponent) <= limits.MOST_FACTORS_IN_A_TERM):
        raise SelectlikError(
            f"In a formula, ** and ^ give interactions of an order from 1 to "
            f"{limits.MOST_FACTORS_IN_A_TERM}. For a power of a column, write I(x**2)."
        )
    what = "Expanding ** in the formula takes {} products"
    limits.require_at_most(terms ** int(exponent), limits.MOST_PRODUCTS, what, _SMALLER)
    return sum(math.comb(terms, k + 1) for k in range(int(exponent)))


def _tree(factor: formulaic.parser.types.Factor) -> ast.expr:
    return expressions.parse(factor.expr, is_name=factor.eval_method.value == "lookup")


def left_of(formula: str) -> Expression | None:
    """The left-hand side, if there is one: one column, or a function of one."""
    left, _ = _sides(formula)
    factors = [factor for term in left or () for factor in term.factors]
    found = [expressions.check(factor.expr, _tree(factor)) for factor in factors]
    if left is not None and (len(found) != 1 or len(found[0].variables) != 1):
        raise _needs_one_column(formula)
    return found[0] if found else None


def outcome_of(formula: str) -> Expression:
    if (outcome := left_of(formula)) is None:
        raise _needs_one_column(formula)
    return outcome


def _needs_one_column(formula: str) -> SelectlikError:
    return SelectlikError(
        f"The formula {formula!r} needs one outcome column on its left, as in 'y ~ arm' or "
        "'log(y) ~ arm'. Compute anything else as a column first."
    )


def terms_of(
    formula: str, *, one_sided: bool, recognise: Recogniser = lambda _: None
) -> tuple[Term, ...]:
    """The right-hand side."""
    left, right = _sides(formula)
    if one_sided and left is not None:
        raise SelectlikError(f"The formula {formula!r} takes nothing left of the '~'.")
    order = max((len(term.factors) for term in right), default=0)
    what = "A term of the formula has {} factors"
    limits.require_at_most(order, limits.MOST_FACTORS_IN_A_TERM, what, _SMALLER)
    return tuple(
        tuple(
            expressions.check(factor.expr, _tree(factor), recognise)
            for factor in term.factors
            if (factor.expr, factor.eval_method.value) != ("1", "literal")
        )
        for term in right
    )


@dataclass(frozen=True, eq=False)
class Encoder:
    """One factor's columns. It remembers levels, centres and knots for use on other values."""

    expression: Expression
    spec: formulaic.ModelSpec | None
    reduced: bool

    @property
    def names(self) -> list[str]:
        if self.spec is None:
            return [self.expression.text]
        suffixes = [name.removeprefix(self._factor) for name in self.spec.column_names]
        return [self.expression.text + suffix for suffix in suffixes[self.reduced :]]

    @property
    def categorical(self) -> bool:
        return (
            self.spec is not None and self.spec.encoder_state[self._factor][0].value != "numerical"
        )

    @property
    def _factor(self) -> str:
        assert self.spec is not None
        return self.spec.terms[-1].factors[0].expr

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """(column, row of `table`)."""
        if self.spec is None:
            if not pd.api.types.is_numeric_dtype(table["v0"]):
                raise SelectlikError(
                    f"Column {self.expression.text!r} was numeric in the fit, and here it is text."
                )
            return table.to_numpy(float).T
        return np.asarray(_materialise(self.expression, self.spec, table), float).T[self.reduced :]


def learn(
    expression: Expression, table: pd.DataFrame, reduced: bool, participants: int | None = None
) -> tuple[Encoder, np.ndarray]:
    """An encoder and its columns on `table`. A reduced one leaves out what an intercept spans.

    `participants` is their number, if the values differ among them.
    """
    if expression.is_variable and pd.api.types.is_numeric_dtype(table["v0"]):
        encoder = Encoder(expression, None, reduced)
        return encoder, encoder.encode(table)

    def check_levels(count: int) -> None:
        limits.check_levels(expression.text, count, participants)
        limits.check_values(expression.text, count, count * len(table))

    formula = f"{int(reduced)} + {{counted({expression.code})}}"
    matrix = _materialise(expression, formula, table, check_levels)
    return Encoder(expression, matrix.model_spec, reduced), np.asarray(matrix, float).T[reduced:]


@dataclass(frozen=True)
class _Levels:
    """Equal only if the labels are also written alike, as 1, 1.0 and True are not."""

    labels: tuple
    dtype: str
    table: pd.DataFrame = field(compare=False)


def learn_levels(
    expression: Expression, table: pd.DataFrame, reduced: bool
) -> tuple[Encoder, np.ndarray]:
    """`learn` on a row for each level. formulaic takes milliseconds, so answers are remembered."""
    column = table["v0"]
    labels = tuple((each, repr(each)) for each in column.tolist())
    encoder, encoded = _learnt(expression, _Levels(labels, column.dtype.name, table), reduced)
    return encoder, encoded.copy()


@functools.lru_cache(maxsize=32)
def _learnt(expression: Expression, levels: _Levels, reduced: bool) -> tuple[Encoder, np.ndarray]:
    return learn(expression, levels.table, reduced)


def _materialise(
    expression: Expression,
    spec: str | formulaic.ModelSpec,
    table: pd.DataFrame,
    check_levels: LevelCheck | None = None,
) -> formulaic.ModelMatrix:
    if not (expression.is_factor or set(expression.code) & set("&|~")):
        # Whole numbers would overflow, and the sum of two flags would be their logical or.
        table = table.astype(dict.fromkeys(table.select_dtypes(["number", "bool"]), float))
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            # formulaic would code a level that it has not met as the reference level.
            warnings.simplefilter("error", DataMismatchWarning)
            return formulaic.model_matrix(
                spec,
                table,
                context=_context(check_levels),
                output="numpy",
                na_action="ignore",
            )
    except (FormulaicError, DataMismatchWarning, ValueError, TypeError, LookupError) as error:
        reason = str(error.__cause__ or error)
        raise SelectlikError(f"Cannot evaluate {expression.text!r}: {reason}") from None


def _context(check_levels: LevelCheck | None) -> dict[str, Callable]:
    """Levels are counted after a factor is evaluated, and before it gets a column for each."""

    def counted(values: Any) -> Any:
        kind = getattr(getattr(values, "__formulaic_metadata__", None), "kind", None)
        is_text = getattr(getattr(values, "dtype", None), "kind", "f") in "OUST"
        if check_levels and (is_text or kind is formulaic.parser.types.Factor.Kind.CATEGORICAL):
            check_levels(len(pd.unique(np.asarray(values).ravel())))
        return values

    def factor(values: Any, *arguments: Any, **options: Any) -> Any:
        if check_levels and options.get("levels") is not None:
            check_levels(len(options["levels"]))
        return TRANSFORMS["C"](values, *arguments, **options)

    return {"counted": counted, "C": factor}


@functools.lru_cache(maxsize=256)
def full_rank_layout(
    terms: tuple[Term, ...], spanning: frozenset[Expression]
) -> list[list[tuple[Expression, bool]]]:
    """The products of (factor, reduced) that span the terms without redundancy.

    formulaic decides, on stand-ins that are categorical if the factor spans the intercept.
    """
    factors = list(dict.fromkeys(factor for term in terms for factor in term))
    stand_ins = pd.DataFrame(
        {
            f"f{k}": pd.Categorical(["a", "b"]) if factor in spanning else [0.0, 1.0]
            for k, factor in enumerate(factors)
        },
        index=range(2),
    )
    products = [":".join(f"f{factors.index(factor)}" for factor in term) or "1" for term in terms]
    spec = formulaic.model_matrix(" + ".join(["0", *products]), stand_ins, context={}).model_spec
    return [
        [(factors[int(each.factor.expr[1:])], each.reduced) for each in product.factors]
        for term in spec.structure
        for product in term.scoped_terms
    ]
