"""Running a measurement, a peer or the command in a fresh process."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

_CONFIG = """
id = "id"
visit = "visit"
[outcome]
family = "gaussian"
formula = "y ~ (base + arm) * C(visit)"
[response]
mechanism = "dropout"
formula = "~ lag(y) + y"
"""


def _run(*command: object, **settings: str) -> str:
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    arguments, root = list(map(str, command)), Path(__file__).parents[1]
    return subprocess.check_output(arguments, env=environment | settings, cwd=root, text=True)


def measure(case: str, workload: str, size: int, devices: int = 1) -> dict:
    command = sys.executable, "-m", "benchmarks.cases", case, workload, size
    return json.loads(_run(*command, JAX_NUM_CPU_DEVICES=str(devices)))


def peer(package: str, frame: pd.DataFrame, repeats: int) -> dict | None:
    """The R script named after the package, or None where R or the package is not installed."""
    rscript = shutil.which("Rscript")
    installed = f"cat(requireNamespace('{package}', quietly = TRUE))"
    if rscript is None or _run(rscript, "-e", installed) != "TRUE":
        return None
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "cohort.csv"), index=False)
        script = Path(__file__).with_name(f"{package}.R")
        seconds, value, version = _run(rscript, script, path, repeats).split()
    return {"seconds": float(seconds), "value": float(value), "version": version}


def command(frame: pd.DataFrame) -> dict:
    """`selectlik fit` from start to exit, with an empty compilation cache and then a full one."""
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(data := Path(folder, "cohort.csv"), index=False)
        (config := Path(folder, "config.toml")).write_text(_CONFIG)
        for state in ("cold", "cached"):
            start = time.perf_counter()
            arguments = "fit", config, "--data", data, "--out", folder
            _run(sys.executable, "-m", "selectlik", *arguments, XDG_CACHE_HOME=folder)
            seconds[state] = time.perf_counter() - start
    return seconds
