"""From a formula's terms to a design, evaluating each factor at the level at which it varies."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from selectlik.data import limits
from selectlik.data.covariates import Covariates
from selectlik.data.design import Design, Piece
from selectlik.data.evaluation import taught
from selectlik.data.expressions import Expression
from selectlik.data.formulas import Encoder, Term, full_rank_layout, learn_codings
from selectlik.errors import SelectlikError, TooLittleVariation, listing

#: Numbers as spreadsheets dress them: 12,5 or $12 or 12% or (12) or 12-.
_DRESSED_NUMBER = r"[-(]?[$€£¥]? ?\d[\d.,]* ?[-)%€]?"


@dataclass(frozen=True, eq=False)
class _Cells:
    """The values of one factor's variables in the cells where it is evaluated.

    If only its levels matter, `table` has a row for each, and `places` has each cell's row or -1.
    """

    expression: Expression
    where: np.ndarray
    table: pd.DataFrame
    places: np.ndarray | None = None

    @classmethod
    def of(
        cls, expression: Expression, covariates: Covariates, needed: np.ndarray, visits: np.ndarray
    ) -> _Cells:
        columns = [covariates.require(name, needed) for name in expression.variables]
        shape = np.broadcast_shapes(*(column.values.shape for column in columns))
        if min(shape) > 1:
            where = needed
        else:
            # Levels that no needed cell has still count, so that they get reported, not dropped.
            where = np.broadcast_to(visits[:, None] if shape[0] > 1 else True, shape)
            for column in columns:
                where = where & ~np.isnan(column.values)
        if expression.is_variable or expression.is_plain_factor:
            values = np.where(where, columns[0].values, np.nan)
            places, found = pd.factorize(values.ravel(), sort=True)
            levels = pd.DataFrame({"v0": columns[0].decode(found)}, copy=False)
            return cls(expression, where, levels, places.reshape(where.shape))
        table = {
            name: column.decode(np.broadcast_to(column.values, shape)[where])
            for name, column in zip(expression.placeholders, columns, strict=True)
        }
        return cls(expression, where, pd.DataFrame(table, copy=False))

    def spread(self, encoded: np.ndarray, covariates: Covariates, needed: np.ndarray) -> np.ndarray:
        """Encoded columns back on the grid, with 0 wherever they are not needed or defined."""
        if self.places is not None:
            grids = np.hstack([encoded, np.zeros((len(encoded), 1))]).take(self.places, 1)
        else:
            grids = np.zeros((len(encoded), *self.where.shape))
            for grid, values in zip(grids, encoded, strict=True):
                grid[self.where] = values
        if not np.isfinite(encoded).all():
            undefined = ~np.isfinite(grids).all(0)
            if (undefined & needed).any():
                raise SelectlikError(
                    f"{self.expression.text} is not a finite number for "
                    f"{covariates.panel.locate(undefined & needed)}. Change the values or the term."
                )
            grids[:, undefined] = 0
        return grids

    def codings(self) -> list[tuple[Encoder, np.ndarray]]:
        """The full coding and, if the factor spans the intercept, the reduced one."""
        self._refuse_numbers_as_text()
        text, participants = self.expression.text, self.where.shape[1]
        rows = len(self.table) if self.places is None else self.where.size

        def check_levels(count: int) -> None:
            limits.check_levels(text, count, participants if participants > 1 else None)
            limits.check_values(text, count, count * rows)

        codings = learn_codings(self.expression, self.table, check_levels)
        if len(codings[0][0].levels or ()) == 1 and participants > 1:
            raise TooLittleVariation(
                f"The factor {text} has only one level in the data. Take it out of the model."
            )
        return codings

    def _refuse_numbers_as_text(self) -> None:
        text, first = self.expression.text, self.table["v0"]
        if self.expression.is_variable and isinstance(first.dtype, pd.CategoricalDtype):
            levels = first.dtype.categories
            numeric = pd.notna(pd.to_numeric(levels, errors="coerce"))
            dressed = levels.astype(str).str.fullmatch(_DRESSED_NUMBER)
            if (numeric | dressed).sum() > len(levels) / 2 and not numeric.all():
                raise SelectlikError(
                    f"Column {text!r} is mostly numbers but also holds "
                    f"{listing(map(repr, levels[~numeric]))}. Correct those (decimals take a "
                    f"point), declare codes with missing=, or write C({text}) if it is a factor."
                )


@dataclass(frozen=True, eq=False)
class Coding:
    """What was learnt from the data about a formula's columns, to apply to other values."""

    #: For each column, its level of `by` in brackets (or nothing) and its term.
    labels: tuple[tuple[str, str], ...]
    columns: tuple[tuple[Piece, ...], ...]
    encoders: dict[tuple[Expression, bool], Encoder]

    def names(self, component: str) -> tuple[str, ...]:
        return tuple(f"{component}{tag}:{term}" for tag, term in self.labels)

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(name for key in self.encoders for name in key[0].variables))

    @property
    def factors(self) -> set[str]:
        """The variables that are coded by level."""
        categorical = (each.expression for each in self.encoders.values() if each.categorical)
        return {each.variables[0] for each in categorical if each.is_variable or each.is_factor}

    def tabulate(self, factors: Collection[Expression], table: pd.DataFrame) -> np.ndarray:
        """(row of `table`, column): the part of each column that those factors contribute."""
        encoded = {
            key: encoder.encode(table[list(key[0].variables)].set_axis(key[0].placeholders, axis=1))
            for key, encoder in self.encoders.items()
            if key[0] in factors
        }
        if bad := [key[0].text for key, own in encoded.items() if not np.isfinite(own).all()]:
            raise SelectlikError(f"{listing(bad)} must be finite for every value of the outcome.")
        result = np.ones((len(table), len(self.columns)))
        for column, pieces in zip(result.T, self.columns, strict=True):
            for piece in (piece for piece in pieces if piece.factor in factors):
                column *= encoded[piece.factor, piece.reduced][piece.column]
        return result

    def relearnt(self, factor: Expression, table: pd.DataFrame) -> Coding:
        """With that factor's centres, scales and knots taken from a table of its `inputs_of`."""
        expression = taught(replace(factor, learnt={}), table)
        encoders = {
            key: replace(encoder, expression=expression) if key[0] == factor else encoder
            for key, encoder in self.encoders.items()
        }
        return replace(self, encoders=encoders)

    def design(self, covariates: Covariates, needed: np.ndarray) -> Design:
        grids = {}
        for key, encoder in self.encoders.items():
            plain = _as_it_is(key[0], covariates, needed) if not encoder.categorical else None
            if plain is not None:
                grids[key] = plain
                continue
            cells = _Cells.of(encoder.expression, covariates, needed, np.asarray(needed.any(1)))
            grids[key] = cells.spread(encoder.encode(cells.table), covariates, needed)
        return _design(self.columns, grids, needed.shape)


def inputs_of(factor: Expression, covariates: Covariates, needed: np.ndarray) -> pd.DataFrame:
    """The values that a factor learns from: a row for each participant, visit or needed cell."""
    return _Cells.of(factor, covariates, needed, np.asarray(needed.any(1))).table


def _as_it_is(
    expression: Expression, covariates: Covariates, needed: np.ndarray
) -> np.ndarray | None:
    """The grid of a plain numeric column, which needs no table or encoder."""
    if not expression.is_variable or covariates[expression.variables[0]].levels is not None:
        return None
    column = covariates.require(expression.variables[0], needed)
    where = needed if min(column.values.shape) > 1 else ~np.isnan(column.values)
    return (column.values if where.all() else np.where(where, column.values, 0))[None]


def _design(columns: Sequence[tuple[Piece, ...]], grids: dict, shape: tuple[int, ...]) -> Design:
    pieces = {
        Piece(key[0], key[1], k): grid for key, own in grids.items() for k, grid in enumerate(own)
    }
    return Design.of(columns, pieces, shape)


def code(
    terms: Sequence[Term],
    covariates: Covariates,
    needed: np.ndarray,
    visits: np.ndarray,
    *,
    by: str | None = None,
) -> tuple[Coding, Design]:
    """Learn the coding from the needed cells, and from the marked visits, and apply it.

    With `by`, each level of that column gets its own copy of every column.
    """
    splitters = [] if by is None else [Expression(f"by={by}", "C(v0)", (by,))]
    if by is not None:
        limits.check_groups("by", by, len(covariates.factor(by, needed)[0]))
    encoders, grids = {}, {}
    for factor in dict.fromkeys(itertools.chain(*terms, splitters)):
        if (grid := _as_it_is(factor, covariates, needed)) is not None:
            encoders[factor, False], grids[factor, False] = Encoder(factor), grid
        else:
            cells = _Cells.of(factor, covariates, needed, visits)
            for encoder, encoded in cells.codings():
                encoders[factor, encoder.reduced] = encoder
                grids[factor, encoder.reduced] = cells.spread(encoded, covariates, needed)
        # Checked as they come, since many factors can each be within the limit.
        full = [grid for key, grid in grids.items() if not key[1]]
        limits.check_values("The formula", sum(map(len, full)), sum(grid.size for grid in full))

    layout = full_rank_layout(tuple(terms), frozenset(key[0] for key in encoders if key[1]))
    pieces = {key: [Piece(*key, k) for k in range(len(grid))] for key, grid in grids.items()}
    copies = list(itertools.product(*(pieces[factor, False] for factor in splitters)))
    width = len(copies) * sum(math.prod(len(pieces[key]) for key in keys) for keys in layout)
    remedy = "Use fewer interactions, or factors with fewer levels."
    limits.require_at_most(width, limits.MOST_COLUMNS, "The formula gives {} columns", remedy)
    # As in R and formulaic, the first factor of an interaction varies fastest.
    products = [
        product[::-1]
        for keys in layout
        for product in itertools.product(*(pieces[key] for key in keys[::-1]))
    ]
    label = {
        piece: name
        for key, encoder in encoders.items()
        for piece, name in zip(pieces[key], encoder.names, strict=True)
    }
    names = [":".join(map(label.__getitem__, product)) or "Intercept" for product in products]
    tags = ["".join(label[each].removeprefix(each.factor.text) for each in copy) for copy in copies]
    columns = tuple(product + copy for copy in copies for product in products)
    used = {(piece.factor, piece.reduced) for column in columns for piece in column}
    coding = Coding(
        tuple(itertools.product(tags, names)),
        columns,
        {key: encoder for key, encoder in encoders.items() if key in used},
    )
    design = _design(columns, grids, needed.shape)
    count, (depth, participants) = len(design.features), needed.shape
    values = (design.own_count + (count - design.own_count) * depth) * participants
    limits.check_values("The formula", count, values)
    return coding, design
