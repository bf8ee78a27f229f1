"""Rubin's rules."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from selectlik.errors import SelectlikError, is_number
from selectlik.inference import Fit
from selectlik.inference.wald import ESTIMAND_COLUMNS, Estimates, Range, range_named, wald_columns

_NOT_LABELS = (*ESTIMAND_COLUMNS, "method", "statistic", "df", "r_hat", "ess_bulk", "ess_tail")


def pool(
    results: Iterable[Any],
    variances: Iterable[Any] | None = None,
    *,
    df_complete: float | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Combine the analyses of imputed data, with Barnard and Rubin's degrees of freedom.

    Args:
        results: For each imputation, a table with `estimate` and `std_error`, or a fit with
            `params` and `bse`. With `variances`, the estimates themselves.
        variances: Of each imputation's estimates.
        df_complete: Of one analysis, had nothing been missing. By default it is the results' own
            `df` or `df_resid`, and otherwise infinite.

    Beside an estimand's columns are the `within` and `between` variances, the relative increase
    in variance `riv`, and the fraction of missing information `fmi`.
    """
    if isinstance(results, pd.DataFrame) and variances is None:
        raise SelectlikError("pool takes a list with one result for each imputation.")
    tables = list(map(_table, results)) if variances is None else _paired(results, variances)
    if len(tables) < 2:
        raise SelectlikError("Pooling needs the results of at least 2 imputations.")
    labels = [each.drop(columns=list(_NOT_LABELS), errors="ignore") for each in tables]
    if not all(each.equals(labels[0]) for each in labels):
        raise SelectlikError("The results do not all have the same rows. Use one analysis for all.")
    estimates, errors = (
        np.array([each[name] for each in tables], float) for name in ESTIMAND_COLUMNS[:2]
    )
    if df_complete is not None and not (is_number(df_complete) and df_complete > 0):
        raise SelectlikError(f"df_complete= must be a positive number, not {df_complete!r}.")
    complete = df_complete or np.min([each.get("df", np.inf) for each in tables], axis=0)

    count, within, between = len(tables), (errors**2).mean(0), estimates.var(0, ddof=1)
    added = (1 + 1 / count) * between
    with np.errstate(all="ignore"):
        share, riv = (np.where(added == 0, 0, added / own) for own in (within + added, within))
        observed = np.where(
            np.isinf(complete) | (within == 0),
            np.inf,
            (complete + 1) / (complete + 3) * complete * (1 - share),
        )
        df = 1 / (share**2 / (count - 1) + 1 / observed)
        fmi = share + (1 - share) * 2 / (df + 3)
    ranges = list(map(range_named, tables[0].get("method", [None] * len(df))))
    limits = Range(np.array([r.lower for r in ranges]), np.array([r.upper for r in ranges]))
    columns = wald_columns(Estimates(estimates.mean(0), np.sqrt(within + added), df, limits), level)
    columns["method"] = np.strings.add("Rubin's rules", limits.suffix)
    return labels[0].assign(**columns, within=within, between=between, riv=riv, fmi=fmi)


def _table(result: Any) -> pd.DataFrame:
    if isinstance(result, pd.DataFrame) and {"estimate", "std_error"} <= set(result.columns):
        return result.reset_index(drop=pd.api.types.is_integer_dtype(result.index))
    if isinstance(result, Fit):
        return replace(result, profiled=()).tidy()
    if not (hasattr(result, "params") and hasattr(result, "bse")):
        raise SelectlikError(
            "Each result is a table with estimate and std_error, or a fit with params and bse, not "
            f"a {type(result).__name__}. For plain numbers, give their variances too."
        )
    df = getattr(result, "df_resid", None) or getattr(result, "df", None) or np.inf
    table = pd.DataFrame({"estimate": result.params, "std_error": result.bse, "df": df})
    return table.rename_axis("term").reset_index()


def _paired(estimates: Any, variances: Any) -> list[pd.DataFrame]:
    try:
        given = [
            (each if isinstance(each, pd.DataFrame) else pd.DataFrame(list(each))).astype(float)
            for each in (estimates, variances)
        ]
    except TypeError, ValueError:
        raise SelectlikError("Give numbers, or rows of them, for each imputation.") from None
    if (
        given[0].shape != given[1].shape
        or set(given[0]) != set(given[1])
        or (given[1] < 0).any(axis=None)
    ):
        raise SelectlikError("Give one variance, which is not negative, for each estimate.")
    rows = zip(given[0].to_numpy(float), given[1][given[0].columns].to_numpy(float), strict=True)
    return [
        pd.DataFrame({"term": given[0].columns, "estimate": own, "std_error": np.sqrt(variance)})
        for own, variance in rows
    ]
