"""The Python inside a formula's factors: parsed, checked against an allow-list, and renamed.

A formula may come from a config that somebody else wrote, and a factor is evaluated once for each
participant or visit and not for each row. So only element-wise functions, transforms and
contrasts are let through.
"""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from selectlik.data.elementwise import CONSTANTS, FUNCTIONS, OPERATORS
from selectlik.data.limits import MOST_DEGREES
from selectlik.data.transforms import LEARNING, Transform
from selectlik.errors import SelectlikError, is_number, listing

TRANSFORMS = ("C", "I", "log", "log2", "log10", "exp", "exp2", "exp10", *LEARNING)
CONTRASTS = (
    *("Treatment", "Sum", "Helmert", "Diff", "Poly", "contr.treatment", "contr.SAS", "contr.sum"),
    *("contr.helmert", "contr.diff", "contr.poly"),
)
#: Marks a factor that is computed as it was for a result saved in format 1.
FORMAT_1 = "format_1"
_NOT_COLUMNS = (*CONTRASTS, *CONSTANTS)
_LOGICAL = (ast.BitAnd, ast.BitOr, ast.BitXor)
_SYNTAX = (
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.Constant, ast.List, ast.Tuple, ast.keyword),
    *(*OPERATORS, ast.Load),
)
_BASES = ("poly", "bs", "cr", "cs", "cc")
#: formulaic splits a formula by rules of its own, in which these could end some text.
_UNSAFE_TEXT = re.compile(r"[`{}\\]")
_QUOTED = re.compile(r"`([^`]*)`")

#: Recognises a piece of syntax as a variable of its own, such as lag(y), and names it.
Recogniser = Callable[[ast.expr], str | None]


@dataclass(frozen=True)
class Expression:
    """`code` is `text` with its i-th variable renamed to vi, so no column can shadow a function."""

    text: str
    code: str
    variables: tuple[str, ...]
    #: For each call that has learnt from data, such as scale(v0), its transform.
    learnt: Mapping[str, Transform] = field(default_factory=dict, compare=False, repr=False)
    #: Whether the formula has it inside format_1(), which `text` and `code` leave out.
    format_1: bool = field(default=False, repr=False)

    @property
    def placeholders(self) -> list[str]:
        return [f"v{k}" for k in range(len(self.variables))]

    @property
    def is_factor(self) -> bool:
        """Whether it is C() of a column itself."""
        return self.code.startswith(("C(v0)", "C(v0,"))

    @property
    def is_plain_factor(self) -> bool:
        """Whether it is such a C(), and uses no column besides."""
        return self.is_factor and len(self.variables) == self.code.count("v0") == 1

    @property
    def is_variable(self) -> bool:
        return self.code == "v0"


def without_stray_quotes(text: str) -> str:
    """Given a quoted column such as `t`, formulaic quotes every t in the factor, as in sqr`t`."""

    def repaired(match: re.Match[str]) -> str:
        beside = text[: match.start()][-1:] + text[match.end() :][:1]
        return match[1] if re.search(r"[\w`]", beside) else match[0]

    return _QUOTED.sub(repaired, text)


def parse(text: str, *, is_name: bool = False) -> ast.expr:
    """The syntax tree, in which every column is a Name, however it was quoted."""
    if is_name:
        return ast.Name(text)
    try:
        tree = ast.parse(_QUOTED.sub(lambda match: f"Q({match[1]!r})", text), mode="eval")
    except SyntaxError as error:
        raise SelectlikError(f"Cannot read {text!r} in the formula: {error.msg}.") from None
    return _Unquote().visit(tree.body)


def check(text: str, tree: ast.expr, recognise: Recogniser = lambda _: None) -> Expression:
    format_1 = False
    match tree:
        case ast.Call(func=ast.Name(id=name), args=[inner], keywords=[]) if name == FORMAT_1:
            text, tree, format_1 = text[len(FORMAT_1) + 1 : -1], inner, True
    renamer = _Renamer(text, recognise, format_1)
    try:
        code = ast.unparse(renamer.visit(tree))
    except RecursionError:
        raise SelectlikError(f"{text[:40]!r}... is too long. Compute it as a column.") from None
    if not renamer.variables:
        raise SelectlikError(f"{text!r} in the formula uses no column. Remove it.")
    return Expression(text, code, tuple(renamer.variables), format_1=format_1 and code != "v0")


def require_current(expression: Expression) -> None:
    """Refuse a form that is allowed only inside format_1()."""
    check(expression.text, parse(expression.code))


class _Unquote(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                return ast.Name(name)
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """R-style names such as bdi.pre are one word."""
        owner = self.visit(node.value)
        return ast.Name(f"{owner.id}.{node.attr}") if isinstance(owner, ast.Name) else node


def _is_function(name: str) -> bool:
    return name in TRANSFORMS + CONTRASTS or name in FUNCTIONS


def _is_basis(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) in _BASES


def has_column(node: ast.AST) -> bool:
    functions = [each.func for each in ast.walk(node) if isinstance(each, ast.Call)]
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return any(each not in functions and each.id not in _NOT_COLUMNS for each in names)


def _is_harmless(node: ast.AST) -> bool:
    match node:
        case ast.Constant(value=str(text)):
            return not _UNSAFE_TEXT.search(repr(text))
        case ast.Constant(value=int(whole)):
            return whole < 2**63
        case ast.Constant(value=value):
            return isinstance(value, float | None)
        case ast.keyword(arg=name):
            return name is not None and name not in ("out", "dtype") and not name.startswith("_")
        case ast.BinOp(left=left, right=right):
            return not any(isinstance(each, ast.List | ast.Tuple) for each in (left, right))
    return True


def _lacks_brackets(node: ast.AST) -> bool:
    """Python reads x > 1 & z as x > (1 & z), and x^2 is not a power."""

    def is_logical(operand: ast.AST) -> bool:
        return isinstance(operand, ast.BinOp) and isinstance(operand.op, _LOGICAL)

    match node:
        case ast.BinOp(left=left, right=right) if is_logical(node):
            return not (has_column(left) and has_column(right))
        case ast.Compare(comparators=operands):
            return any(map(is_logical, operands))
    return False


class _Renamer:
    def __init__(self, text: str, recognise: Recogniser, format_1: bool) -> None:
        self.text, self.recognise, self.format_1 = text, recognise, format_1
        self.variables: list[str] = []

    def visit(self, node: ast.AST) -> ast.AST:
        name = self.recognise(node) if isinstance(node, ast.expr) else None
        if name is None and isinstance(node, ast.Name):
            if node.id in _NOT_COLUMNS:
                return node
            name = node.id
        if name is not None:
            if name not in self.variables:
                self.variables.append(name)
            return ast.Name(f"v{self.variables.index(name)}")
        if isinstance(node, ast.Call):
            self._check_function(node.func)
            self._check_size(node)
            self._check_options(node)
        elif not isinstance(node, _SYNTAX) or not _is_harmless(node):
            raise self._refusal(ast.unparse(node) or type(node).__name__)
        elif _lacks_brackets(node) and not self.format_1:
            raise SelectlikError(
                f"In {self.text!r}, &, | and ^ join things that are true or false. Put each "
                "comparison in brackets, as in (x > 1) & (z < 2), and write a power as x**2."
            )
        fields: dict[str, Any] = {
            key: value if key == "func" else self._visit_field(value)
            for key, value in ast.iter_fields(node)
        }
        return type(node)(**fields)

    def _visit_field(self, value: object) -> object:
        if isinstance(value, list):
            return [self.visit(item) for item in value]
        return self.visit(value) if isinstance(value, ast.AST) else value

    def _check_function(self, function: ast.expr) -> None:
        name = ast.unparse(function)
        if name in ("lag", "diff", "last", "random"):
            raise SelectlikError(
                f"In {self.text!r}, {name}() applies only to the outcome or its random effects, in "
                "a response formula or a transition model. "
                "Make a column for a lagged covariate. Serial dependence of a Gaussian outcome "
                "belongs in covariance=."
            )
        if not (isinstance(function, ast.Name) and _is_function(name)):
            raise self._refusal(f"{name}()")

    def _check_size(self, call: ast.Call) -> None:
        """The number of columns of a basis is written out, and small."""
        if ast.unparse(call.func) not in _BASES:
            return
        named = [each.value for each in call.keywords if each.arg in ("df", "degree")]
        knots = [*call.args[2:3], *(each.value for each in call.keywords if each.arg == "knots")]
        degree = call.args[3:4] if ast.unparse(call.func) == "bs" else []
        sizes = [getattr(each, "value", np.inf) or 0 for each in (*call.args[1:2], *degree, *named)]
        sizes += [np.inf if has_column(each) else len(getattr(each, "elts", ())) for each in knots]
        nested = [own for each in call.args[:1] for own in ast.walk(each) if _is_basis(own)]
        if nested or not all(is_number(size) and size <= MOST_DEGREES for size in sizes):
            raise SelectlikError(
                f"In {self.text!r}, a basis takes one column, and its degree, df or knots must be "
                f"written out and be at most {MOST_DEGREES}."
            )

    def _check_options(self, call: ast.Call) -> None:
        """An option that was a column would be kept from the fit, and applied to other rows."""
        if self.format_1 or (name := ast.unparse(call.func)) not in ("C", *LEARNING):
            return
        first, *options = [*(call.args or [ast.Constant(0)]), *(k.value for k in call.keywords)]
        if not has_column(first) or any(map(has_column, options)):
            raise SelectlikError(
                f"In {self.text!r}, {name}() takes a column first, and then options that are "
                "written out. Put a label in quotes."
            )

    def _refusal(self, piece: str) -> SelectlikError:
        return SelectlikError(
            f"In {self.text!r}, {piece} is not allowed in a formula. Use arithmetic, comparisons, "
            f"NumPy's element-wise functions (np.sqrt) or {listing(TRANSFORMS, limit=20)}; "
            "or compute the column before fitting."
        )
