"""The `dropout` posterior in CmdStan, which is found through the CMDSTAN variable."""

import json
import os
import re
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from selectlik.inference.mixing import mixing_table

VISITS = 6
_PAIRS = np.tril_indices(VISITS, -1)


def names() -> list[str]:
    """selectlik's for the same parameters, in Stan's order."""
    visits = range(1, VISITS + 1)
    return [
        *(f"outcome:C(visit)[{t}]{term}" for t in visits for term in ("", ":base", ":arm")),
        *(f"outcome:sigma[{t}]" for t in visits),
        *(f"outcome:corr[{j + 1},{i + 1}]" for i, j in zip(*_PAIRS, strict=True)),
        *(f"response:{term}" for term in ("Intercept", "lag(y)", "y")),
    ]


def _data(frame: pd.DataFrame) -> dict:
    y = frame["y"].to_numpy().reshape(-1, VISITS)
    order = np.argsort(np.isnan(y).sum(1), kind="stable")
    x = np.column_stack([np.ones(len(y)), frame[["base", "arm"]].to_numpy()[::VISITS]])
    nodes, weights = special.roots_hermitenorm(20)
    sizes = {"N": len(y), "T": VISITS, "Q": len(nodes), "n": (~np.isnan(y)).sum(0)}
    return sizes | {
        "X": x[order],
        "Y": np.nan_to_num(y[order]),
        "z": nodes,
        "w": weights / weights.sum(),
    }


def _head_start(draws: np.ndarray) -> tuple[dict, dict]:
    """Initial values and an inverse metric in Stan's coordinates, from draws in its order."""
    slopes, sigma, pairs, psi = np.split(draws, np.cumsum([3 * VISITS, VISITS, len(_PAIRS[0])]), 1)
    matrices = np.tile(np.eye(VISITS), (len(draws), 1, 1))
    matrices[:, *_PAIRS] = pairs
    roots = np.linalg.cholesky(matrices)
    left = 1 - (np.cumsum(roots**2, 2) - roots**2)
    partial = np.arctanh(roots[:, *_PAIRS] / np.sqrt(left[:, *_PAIRS]))
    start = {"B": slopes[0].reshape(VISITS, 3).T, "s": sigma[0], "C": roots[0], "psi": psi[0]}
    return start, {"inv_metric": np.cov(np.hstack([slopes, np.log(sigma), partial, psi]).T)}


@dataclass(frozen=True)
class Stan:
    folder: Path
    compile_seconds: float

    @classmethod
    def built_in(cls, folder: Path) -> Stan | None:
        if "CMDSTAN" not in os.environ:
            return None
        shutil.copy(Path(__file__).with_name("dropout.stan"), folder)
        start, command = time.perf_counter(), ["make", str(folder / "dropout")]
        subprocess.run(command, cwd=os.environ["CMDSTAN"], check=True, capture_output=True)
        return cls(folder, time.perf_counter() - start)

    def _write(self, name: str, arrays: dict) -> Path:
        (path := self.folder / name).write_text(
            json.dumps(arrays, default=lambda own: own.tolist())
        )
        return path

    def sample(
        self, frame: pd.DataFrame, chains: int, draws: int, known: np.ndarray | None
    ) -> dict:
        """With `known` draws it starts tuned, because its own warm-up would take too long."""
        tuning = ["num_warmup=1000", "algorithm=hmc", "metric=dense_e"]
        rest = ["data", f"file={self._write('data.json', _data(frame))}"]
        if known is not None:
            start, metric = _head_start(known)
            tuning = ["num_warmup=0", "adapt", "engaged=0"]
            tuning += ["algorithm=hmc", "metric=dense_e", "stepsize=0.5"]
            tuning.append(f"metric_file={self._write('metric.json', metric)}")
            rest.append(f"init={self._write('start.json', start)}")
        outputs = [self.folder / f"chain{k}.csv" for k in range(chains)]
        command = [self.folder / "dropout", "sample", f"num_samples={draws}", *tuning, *rest]
        runs = [
            subprocess.Popen(
                [*command, "random", f"seed={k + 1}", "output", f"file={path}", "sig_figs=12"],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            for k, path in enumerate(outputs)
        ]
        if {run.wait() for run in runs} != {0}:
            raise SystemExit("CmdStan failed.")
        times = [re.findall(r"([\d.]+) seconds", path.read_text())[:2] for path in outputs]
        warmup, seconds = np.array(times, float).max(0)
        values = np.stack([_natural(pd.read_csv(path, comment="#")) for path in outputs])
        return summary_of(values) | {"warmup": warmup, "seconds": seconds}


def _natural(table: pd.DataFrame) -> np.ndarray:
    roots = table.filter(regex=r"^C\.").to_numpy().reshape(-1, VISITS, VISITS)
    pairs = (roots.swapaxes(1, 2) @ roots)[:, *_PAIRS]
    return np.hstack([table.filter(regex=r"^(B|s)\."), pairs, table.filter(regex=r"^psi\.")])


def summary_of(draws: np.ndarray) -> dict:
    """From (chain, draw, parameter): the lowest bulk ESS, and means with their errors."""
    sizes = mixing_table(draws, pd.Index(names()))["ess_bulk"].to_numpy()
    means, spreads = draws.mean((0, 1)), draws.std((0, 1))
    return {
        "ess": sizes.min(),
        "means": means.tolist(),
        "errors": (spreads / np.sqrt(sizes)).tolist(),
    }
