"""The speed targets, each as a ratio measured side by side."""

import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from benchmarks import workloads
from benchmarks.processes import command, measure, measure_together, peer, require_agreement
from benchmarks.stan import Stan

#: The work, the measurements behind it, and the figure in words.
Row = tuple[str, dict, str]


def _against(name: str, ours: dict, theirs: dict | None) -> str:
    if theirs is None:
        return f"{ours['seconds']:.3g} s ({name} is not installed)"
    ratio = theirs["seconds"] / ours["seconds"]
    return f"{ours['seconds']:.3g} s, {ratio:.1f}x faster than {name} ({theirs['seconds']:.3g} s)"


def _device_counts() -> tuple[int, ...]:
    return (1, 2) if jax.default_backend() == "cpu" else (1,)


def _in_plain_gradients(workload: str, size: int) -> Iterator[Row]:
    plain = measure("plain", "dropout", size)
    for devices in _device_counts():
        ours = measure("gradient", workload, size, devices)
        figure = (
            f"{ours['seconds']:.3g} s, {ours['seconds'] / plain['seconds']:.2f} plain gradients"
        )
        work = f"{workload} gradient, {size:,}, {devices} device(s)"
        yield work, {"selectlik": ours, "plain_jax": plain}, figure


def large_cohort(size: int) -> Iterator[Row]:
    plain = measure("plain", "dropout", size)
    for devices in _device_counts():
        ours = measure("gradient", "dropout", size, devices)
        require_agreement(ours, plain)
        work = f"value and gradient, {size:,}, {devices} device(s)"
        yield work, {"selectlik": ours, "plain_jax": plain}, _against("plain JAX", ours, plain)
    ours = measure("first_fit", "dropout", size)
    cost = f"{ours['seconds']:.3g} s, {ours['seconds'] / plain['seconds']:.1f} plain gradients"
    yield f"first fit, {size:,}", ours, f"{cost}, {ours['bytes'] / 1e9:.2f} GB beyond the frame"


def ignorable(size: int) -> Iterator[Row]:
    ours = measure("compiled_fit", "ignorable", size)
    mmrm = peer("ignorable", size)
    require_agreement(ours, mmrm)
    yield (
        f"Ignorable fit, {size:,}",
        {"selectlik": ours, "mmrm": mmrm},
        _against("mmrm", ours, mmrm),
    )


def small_trial(size: int) -> Iterator[Row]:
    ours, mmrm = measure("refits", "dropout", size), peer("ignorable", size, 5)
    figure = f"{_against('mmrm', ours, mmrm)}, {ours['compilations']} compilations"
    yield f"Dropout refit, about {size}", {"selectlik": ours, "mmrm": mmrm}, figure
    times = command("dropout", size, ("cold", "cached"))
    yield f"command, {size}", times, "{cold:.1f} s cold, {cached:.1f} s cached".format(**times)


def gaps(size: int) -> Iterator[Row]:
    yield from _in_plain_gradients("gaps", size)
    for count in (size, 500):
        ours = measure("first_fit", "gaps", count)
        yield f"gaps first fit, {count:,}", ours, f"{ours['seconds']:.3g} s"


def binary(size: int) -> Iterator[Row]:
    yield from (rows := list(_in_plain_gradients("binary", size)))
    longer = measure("gradient", "binary48", size, _device_counts()[-1])
    ratio = longer["seconds"] / rows[-1][1]["selectlik"]["seconds"]
    yield "binary gradient, 48 visits", longer, f"{longer['seconds']:.3g} s, {ratio:.1f}x 12 visits"


def mixed(size: int) -> Iterator[Row]:
    for count in (size, size // 5):
        ours, lme4 = measure("first_fit", "mixed", count), peer("mixed", count)
        figure = f"{ours['seconds']:.3g} s (lme4 ends without a finite likelihood)"
        if lme4 and not math.isfinite(lme4["value"]):
            lme4 = None
        else:
            require_agreement(ours, lme4)
            figure = _against("lme4", ours, lme4)
        yield f"random intercept first fit, {count:,}", {"selectlik": ours, "lme4": lme4}, figure


def one_row(size: int) -> Iterator[Row]:
    plain, survreg = measure("plain", "dropout", size), peer("tobit", size, 2)
    for devices in _device_counts():
        ours = measure("compiled_fit", "heckman", size, devices)
        where = f"{size:,}, {devices} device(s)"
        cost = f"{ours['seconds']:.3g} s, {ours['seconds'] / plain['seconds']:.1f} plain gradients"
        yield f"Heckman fit, {where}", {"selectlik": ours, "plain_jax": plain}, cost
        ours = measure("compiled_fit", "tobit", size, devices)
        require_agreement(ours, survreg)
        yield (
            f"tobit fit, {where}",
            {"selectlik": ours, "survreg": survreg},
            _against("survreg", ours, survreg),
        )
    ours = measure("first_fit", "heckman", size)
    figure = f"{ours['seconds']:.3g} s, {ours['bytes'] / 1e9:.2f} GB beyond the frame"
    yield f"Heckman first fit, {size:,}", ours, figure


def _posterior_rows(stan: Stan | None, size: int, tuned: bool) -> Iterator[Row]:
    ours = measure("posterior", "dropout", size)
    known, rate = np.array(ours.pop("draws")), ours["ess"] / ours["seconds"]
    work, figure = f"NUTS, {size:,}", f"{rate:.0f} lowest ESS/s"
    if stan is None:
        yield work, ours, f"{figure} (CmdStan is not installed)"
        return
    theirs = stan.sample(
        workloads.dropout(size), 2, 300 if tuned else 1000, known if tuned else None
    )
    gaps = np.subtract(ours["means"], theirs["means"]) / np.hypot(ours["errors"], theirs["errors"])
    if np.abs(gaps).max() > 4.5:
        raise SystemExit(f"The posteriors differ, by {gaps} Monte Carlo errors.")
    their_rate, both = theirs["ess"] / theirs["seconds"], {"selectlik": ours, "stan": theirs}
    agreement = f"means within {np.abs(gaps).max():.1f} Monte Carlo errors"
    yield work, both, f"{figure}, {rate / their_rate:.1f}x Stan ({their_rate:.3g}); {agreement}"
    if not tuned:
        soon = ours["cold"] - ours["seconds"] + 1000 / rate
        late = stan.compile_seconds + theirs["warmup"] + 1000 / their_rate
        yield (
            f"{work}, cold to an ESS of 1,000",
            {},
            _against("Stan", {"seconds": soon}, {"seconds": late}),
        )


def bayes(size: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        stan = Stan.built_in(Path(folder))
        yield from _posterior_rows(stan, 2000, tuned=False)
        yield from _posterior_rows(stan, size, tuned=True)


def imputation(size: int) -> Iterator[Row]:
    for devices in _device_counts():
        ours = measure("imputations", "dropout", size, devices)
        yield f"50 imputations, {size:,}, {devices} device(s)", ours, f"{ours['seconds']:.3g} s"


def sensitivity(size: int) -> Iterator[Row]:
    ours, mmrm = measure("grid", "by_arm", 300), peer("ignorable", 300, 5)
    figure = f"{ours['seconds']:.3g} s"
    figure += f", {ours['seconds'] / mmrm['seconds']:.1f} mmrm fits" if mmrm else ""
    yield "21 by 21 grid, 300", {"selectlik": ours, "mmrm": mmrm}, figure
    ours = measure("grid", "dropout", size)
    figure = "{:.3g} s, {:.1f} compiled fits or {:.2f} first fits".format(
        *(ours["seconds"] / each for each in (1, ours["fit"], ours["first_fit"]))
    )
    yield f"21-point curve, {size:,}", ours, figure


def _write_cohort(folder: Path, size: int, files: int) -> str:
    folder.mkdir()
    for k in range(files):
        frame = workloads.dropout(size // files, seed=k)
        frame.assign(id=frame["id"] + k * size).to_parquet(folder / f"{k}.parquet")
    return str(folder)


def from_parquet(size: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        tenth = _write_cohort(Path(folder, "tenth"), size // 10, 1)
        whole = _write_cohort(Path(folder, "whole"), size, 10)
        small, large = (measure("from_files", "dropout", 0, COHORT=each) for each in (tenth, whole))
        figure = (
            f"{large['seconds']:.3g} s, {large['seconds'] / small['seconds']:.1f} times a tenth of "
            f"it; {large['first']:.3g} s with compilation; {large['bytes'] / 1e9:.1f} GB"
        )
        yield f"fit from Parquet, {size:,}", {"whole": large, "tenth": small}, figure
        if jax.default_backend() == "cpu" and hasattr(os, "sched_setaffinity"):
            one, two = (measure_together("from_files", "dropout", k, COHORT=whole) for k in (1, 2))
            require_agreement(one, two)
            work = f"two processes, {size:,}"
            yield work, {"one": one, "two": two}, _against("one process", two, one)


def bootstrap(size: int) -> Iterator[Row]:
    ours = measure("bootstrap", "dropout", size)
    figure = f"{ours['seconds']:.3g} s, {ours['converged']:,} converged"
    yield f"1,000 bootstrap fits, {size}", ours, figure


def float32(size: int) -> Iterator[Row]:
    for workload in ("dropout", "binary", "heckman"):
        ours = measure("float32", workload, size)
        figure = (
            "{seconds:.3g} s against {float64:.3g} s; relative error {value_error:.0e}; estimates "
            "off by {unfinished:.0e} standard errors, and by {finished:.0e} once finished"
        )
        yield f"float32 {workload} fit, {size:,}", ours, figure.format(**ours)


def gpu(size: int) -> Iterator[Row]:
    if jax.default_backend() == "cpu":
        yield "GPU", {}, "none was found"
        return
    ours, plain = (measure(case, "dropout", size) for case in ("gradient", "plain"))
    require_agreement(ours, plain)
    both = {"selectlik": ours, "plain_jax": plain}
    yield f"GPU value and gradient, {size:,}", both, _against("plain JAX", ours, plain)
    others = [(name, size // 10) for name in ("heckman", "binary", "mixed", "slopes")]
    for workload, count in [("dropout", size), *others, ("dropout", 300)]:
        fit = measure("stages", workload, count)
        figure = (
            "{once:.3g} s once prepared ({preparation:.3g} s) and compiled ({compilation:.3g} s); "
            "gradient {gradient:.3g} s, Hessian {errors:.3g} s"
        ).format(once=fit["seconds"] - fit["preparation"], **fit)
        yield f"GPU {workload} fit, {count:,}", fit, figure


SUITES = {
    large_cohort: 1_000_000,
    ignorable: 100_000,
    small_trial: 300,
    gaps: 100_000,
    binary: 1_000_000,
    mixed: 100_000,
    one_row: 1_000_000,
    bayes: 100_000,
    imputation: 100_000,
    sensitivity: 100_000,
    from_parquet: 10_000_000,
    bootstrap: 300,
    float32: 1_000_000,
    gpu: 10_000_000,
}
