"""Factors marked format_1(...), which formulaic computes as it did for a result saved in format 1.

Its exp10 is a tenth power, NumPy takes a second argument for a place to write, and a sum of
comparisons is their logical or. The estimates of such a result belong to those columns.
"""

import ast
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser.algos.sanitize_tokens import sanitize_tokens
from formulaic.parser.algos.tokenize import tokenize
from formulaic.transforms import TRANSFORMS

from selectlik.data.expressions import FORMAT_1, Expression, has_column
from selectlik.data.formulas import Encoder
from selectlik.errors import SelectlikError

_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow)


def marked(formula: str, texts: Collection[str] | None = None) -> str:
    """With format_1() around the computed factors that have those `texts`, or around them all."""
    for token in reversed(list(sanitize_tokens(tokenize(formula)))):
        if token.kind is token.Kind.PYTHON and (texts is None or token.token in texts):
            assert token.source_start is not None and token.source_end is not None
            start = token.source_start + (formula[token.source_start] == "{")
            stop = token.source_end + 1
            formula = f"{formula[:start]}{FORMAT_1}({formula[start:stop]}){formula[stop:]}"
    return formula


@dataclass(frozen=True, eq=False)
class Format1Encoder(Encoder):
    spec: formulaic.ModelSpec = field(kw_only=True)

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        matrix = _materialised(self.expression, self.spec, table, lambda _: None)
        return np.asarray(matrix, float).T[self.reduced :]


def format_1_codings(
    expression: Expression, table: pd.DataFrame, check_levels: Callable[[int], None]
) -> list[tuple[Encoder, np.ndarray]]:
    """As `learn_codings`."""
    code = ast.unparse(_InFloats().visit(ast.parse(expression.code, mode="eval")))

    def coding(reduced: bool) -> tuple[Encoder, np.ndarray]:
        formula = f"{int(reduced)} + {{counted({code})}}"
        matrix = _materialised(expression, formula, table, check_levels)
        spec = matrix.model_spec
        factor = spec.terms[-1].factors[0].expr
        kind, state = spec.encoder_state[factor]
        suffixes = tuple(name.removeprefix(factor) for name in spec.column_names[reduced:])
        levels = None if kind.value == "numerical" else tuple(state["categories"])
        encoder = Format1Encoder(expression, suffixes, reduced, levels, spec=spec)
        return encoder, np.asarray(matrix, float).T[reduced:]

    full, reduced = coding(False), coding(True)
    return [full, reduced] if len(reduced[1]) < len(full[1]) else [full]


class _InFloats(ast.NodeTransformer):
    """Python's whole numbers and text grow without bound, as in 9**9**9 or "a" * 10**12."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.BinOp:
        self.generic_visit(node)
        if isinstance(node.op, _ARITHMETIC):
            node.left, node.right = (
                side if has_column(side) else ast.BinOp(ast.Constant(1.0), ast.Mult(), side)
                for side in (node.left, node.right)
            )
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.Name:
        return ast.Name(ast.unparse(node))


def _materialised(
    expression: Expression,
    spec: str | formulaic.ModelSpec,
    table: pd.DataFrame,
    check_levels: Callable[[int], None],
) -> formulaic.ModelMatrix:
    table = table.copy()  # NumPy may write to it.
    if not (expression.is_factor or set(expression.code) & set("&|~")):
        table = table.astype(dict.fromkeys(table.select_dtypes(["number", "bool"]), float))
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            # formulaic would code a level that it has not met as the reference level.
            warnings.simplefilter("error", DataMismatchWarning)
            return formulaic.model_matrix(
                spec, table, context=_context(check_levels), output="numpy", na_action="ignore"
            )
    except (FormulaicError, DataMismatchWarning, ValueError, TypeError, LookupError) as error:
        reason = error.__cause__ or error
        raise SelectlikError(f"Cannot evaluate {expression.text!r}: {reason}") from None


def _context(check_levels: Callable[[int], None]) -> dict[str, Callable]:
    """Levels are counted after a factor is evaluated, and before it gets a column for each."""

    def counted(values: Any) -> Any:
        kind = getattr(getattr(values, "__formulaic_metadata__", None), "kind", None)
        is_text = getattr(getattr(values, "dtype", None), "kind", "f") in "OUST"
        if is_text or kind is formulaic.parser.types.Factor.Kind.CATEGORICAL:
            check_levels(len(pd.unique(np.asarray(values).ravel())))
        return values

    def factor(values: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("levels") is not None:
            check_levels(len(options["levels"]))
        return TRANSFORMS["C"](values, *arguments, **options)

    return {"counted": counted, "C": factor}
