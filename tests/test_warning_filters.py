"""Calls that overlap in threads leave the warning filters as they were."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pandas as pd

import selectlik as sl
from selectlik.data.sampling import Sampling
from selectlik.model.pieces import bind_cohort


class Table:
    """Sets a filter while it is converted, as pandas does, and waits its turn to go on."""

    def __init__(self):
        self.inside, self.may_leave = threading.Event(), threading.Event()

    def to_pandas(self):
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            self.inside.set()
            assert self.may_leave.wait(60)
        return pd.DataFrame({"x": [1.0, 2, 4], "y": [3.0, 1, 2]})


def test_the_first_thread_in_is_the_first_out():
    model = sl.SelectionModel(sl.Gaussian("y ~ scale(x)"), sl.Ignorable())
    before, tables, calls = list(warnings.filters), [Table(), Table()], []
    with ThreadPoolExecutor(2) as pool:
        for table in tables:
            calls.append(pool.submit(bind_cohort, model, table, Sampling()))
            assert table.inside.wait(60)
        for table, call in zip(tables, calls, strict=True):
            table.may_leave.set()
            assert call.result().count == 3
    assert warnings.filters == before
