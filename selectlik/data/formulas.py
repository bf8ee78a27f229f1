"""Everything that touches formulaic: parsing, coding one factor, and the layout of terms."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser import DefaultFormulaParser
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from selectlik.data import expressions, limits
from selectlik.data.elementwise import numbers
from selectlik.data.evaluation import evaluate, evaluating, taught
from selectlik.data.expressions import CONTRASTS, Expression, Recogniser
from selectlik.data.transforms import Basis
from selectlik.errors import SelectlikError, listing

# Its encoder is a kind of the one here.
lazy from selectlik.data.format_1 import format_1_codings

#: A term is a product of factors. The intercept is the empty one.
Term = tuple[Expression, ...]
#: Columns whose sum is this close to 1 everywhere span the intercept.
_ROUNDING = 1e-9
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


def _checked(
    factor: formulaic.parser.types.Factor, recognise: Recogniser = lambda _: None
) -> Expression:
    text, is_name = factor.expr, factor.eval_method.value == "lookup"
    text = text if is_name else expressions.without_stray_quotes(text)
    return expressions.check(text, expressions.parse(text, is_name=is_name), recognise)


def left_of(formula: str) -> Expression | None:
    """The left-hand side, if there is one: one column, or a function of one."""
    left, _ = _sides(formula)
    factors = [factor for term in left or () for factor in term.factors]
    found = [_checked(factor) for factor in factors]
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
            _checked(factor, recognise)
            for factor in term.factors
            if (factor.expr, factor.eval_method.value) != ("1", "literal")
        )
        for term in right
    )


class _Factor(NamedTuple):
    """Values that are coded by level, and how."""

    values: Any
    contrasts: Contrasts
    levels: Sequence | None
    spans_intercept: bool


def _factor(
    data: Any, contrasts: Any = None, *, levels: list | None = None, spans_intercept: bool = True
) -> _Factor:
    """C() in a formula."""
    if not (isinstance(data, np.ndarray | pd.Categorical) and data.ndim == 1):
        raise TypeError("C() takes one column.")
    if isinstance(contrasts, list):
        contrasts, spans_intercept = CustomContrasts(np.array(contrasts, float)), False
    if not isinstance(contrasts, Contrasts | None):
        raise TypeError("name the reference level as in C(arm, Treatment('placebo')).")
    if levels is not None and not (isinstance(levels, list) and len(set(levels)) == len(levels)):
        raise TypeError("levels= takes a list, with each level once.")
    return _Factor(data, contrasts or TreatmentContrasts(), levels, spans_intercept)


def _contrast(name: str) -> Callable[..., Contrasts]:
    owner, _, kind = name.partition(".")
    return getattr(TRANSFORMS[owner], kind) if kind else TRANSFORMS[owner]


_CODINGS = {"C": _factor} | {name: _contrast(name) for name in CONTRASTS}


def _value(expression: Expression, table: pd.DataFrame) -> _Factor | Basis | np.ndarray:
    """Text is a factor even without C()."""
    value = evaluate(expression, table, _CODINGS)
    with evaluating(expression):
        if isinstance(value, _Factor | Basis):
            return value
        if isinstance(value, np.ndarray | pd.Categorical) and value.dtype.kind in "OU":
            return _factor(value)
        return Basis(value, 0) if (value := numbers(value)).ndim > 1 else value


def values_of(expression: Expression, table: pd.DataFrame) -> np.ndarray | pd.Categorical:
    """One for each row, before any coding by level. The expression must not learn from data."""
    value = _value(expression, table)
    return value.values if isinstance(value, _Factor) else numbers(value)


@dataclass(frozen=True, eq=False)
class Encoder:
    """One factor's columns. It remembers levels, centres and knots for use on other values.

    A `reduced` one leaves out what an intercept spans.
    """

    expression: Expression
    suffixes: tuple[str, ...] = ("",)
    reduced: bool = False
    levels: tuple | None = None
    #: (column, level).
    contrasts: np.ndarray | None = None

    @property
    def names(self) -> list[str]:
        return [self.expression.text + suffix for suffix in self.suffixes]

    @property
    def categorical(self) -> bool:
        return self.levels is not None

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """(column, row of `table`)."""
        return self._columns(_value(self.expression, table))

    def _columns(self, value: _Factor | Basis | np.ndarray) -> np.ndarray:
        text = self.expression.text
        if self.levels is None or self.contrasts is None:
            if isinstance(value, _Factor):
                raise SelectlikError(
                    f"Column {text!r} was numeric in the fit, and here it is text."
                )
            return np.atleast_2d(numbers(value))[self.reduced :]
        codes, found = pd.factorize(value.values if isinstance(value, _Factor) else value)
        # By Python's equality, in which 1, 1.0 and True are one level.
        places = {level: place for place, level in enumerate(self.levels)}
        if new := [level for level in found.tolist() if level not in places]:
            raise SelectlikError(
                f"Cannot evaluate {text!r}: {listing(map(repr, new))} is not among its levels, "
                f"which are {listing(map(repr, self.levels), limit=30)}."
            )
        columns = self.contrasts[:, [places[level] for level in found.tolist()]]
        return np.hstack([columns, np.full((len(columns), 1), np.nan)]).take(codes, 1)


def learn_codings(
    expression: Expression, table: pd.DataFrame, check_levels: Callable[[int], None]
) -> list[tuple[Encoder, np.ndarray]]:
    """The full encoder and, if the factor spans the intercept, the reduced one, each with its
    columns on `table`. `check_levels` is given their number before each gets a column.
    """
    if expression.format_1:
        return format_1_codings(expression, table, check_levels)
    value = _value(expression := taught(expression, table), table)
    encoders = [Encoder(expression)]
    if isinstance(value, Basis):
        suffixes = tuple(f"[{value.first + k}]" for k in range(len(value.columns)))
        encoders, total = [Encoder(expression, suffixes)], value.columns.sum(0)
        if len(suffixes) > 1 and not (np.abs(total - 1) > _ROUNDING).any():
            encoders.append(Encoder(expression, suffixes[1:], reduced=True))
    elif isinstance(value, _Factor):
        levels = pd.Index(value.levels or pd.Categorical(value.values).categories).tolist()
        check_levels(len(levels))
        with evaluating(expression):
            encoders = [
                _by_level(expression, value.contrasts, levels, reduced)
                for reduced in (False, True)[: 1 + bool(value.spans_intercept)]
            ]
    return [(encoder, encoder._columns(value)) for encoder in encoders]


def _by_level(expression: Expression, contrasts: Contrasts, levels: list, reduced: bool) -> Encoder:
    if reduced and len(levels) < 2:
        return Encoder(expression, (), reduced, tuple(levels), np.zeros((0, len(levels))))
    # The public method would build a labelled frame of it, which takes far longer.
    matrix = np.asarray(contrasts._get_coding_matrix(levels, reduced), float)
    if matrix.ndim != 2 or len(matrix) != len(levels):
        raise ValueError(f"the contrasts need a row for each of the {len(levels)} levels.")
    pattern = contrasts.get_factor_format(levels, reduced)
    fields = contrasts.get_coding_column_names(levels, reduced)
    suffixes = tuple(pattern.format(name="", field=field) for field in fields)
    return Encoder(expression, suffixes, reduced, tuple(levels), matrix.T)


def learn(expression: Expression, table: pd.DataFrame, reduced: bool) -> tuple[Encoder, np.ndarray]:
    """An encoder and its columns on `table`."""

    def check_levels(count: int) -> None:
        limits.check_levels(expression.text, count)
        limits.check_values(expression.text, count, count * len(table))

    encoder, columns = learn_codings(expression, table, check_levels)[-1 if reduced else 0]
    # In format 1, an indicator with many levels stood for its last.
    return encoder, columns[-1:] if expression.format_1 else columns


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
