"""The process of a command or a job: its compilation cache, its signals and its GPUs."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

import selectlik as sl
from selectlik.cli import compilation_cache
from selectlik.engine.launchers import local_device_ids
from selectlik.engine.machine import machine, using

posix = pytest.mark.skipif(os.name != "posix", reason="Needs POSIX permissions and signals")

CACHED_RUN = """
import jax, numpy as np
from selectlik.cli.runtime import configure_jax
configure_jax()
jax.monitoring.register_event_listener(lambda event, **_: print(event))
assert int(jax.jit(lambda x: x.sum())(np.ones(3))) == 3
"""


def python(script, *arguments, **settings):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    return subprocess.Popen(
        [sys.executable, "-c", script, *arguments],
        cwd=Path(__file__).parents[1],
        env=environment | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.slow
def test_a_partial_entry_is_replaced_and_a_whole_one_is_used(tmp_path):
    def hits():
        printed, errors = python(CACHED_RUN, XDG_CACHE_HOME=str(tmp_path)).communicate()
        assert not errors
        return printed.count("cache_hits")

    assert hits() == 0
    (entry,) = (tmp_path / "selectlik").glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:-20])
    assert (hits(), hits()) == (0, 1)


@posix
def test_a_named_cache_that_others_can_write_is_not_used(tmp_path):
    tmp_path.chmod(0o777)
    run = python(CACHED_RUN, JAX_COMPILATION_CACHE_DIR=str(tmp_path))
    assert "Other users can write" in run.communicate()[1]
    assert run.returncode == 0
    assert not list(tmp_path.rglob("*-cache"))


@posix
@pytest.mark.parametrize(
    ("parent", "mode", "used"),
    [
        (0o700, 0o700, True),
        (0o775, 0o755, True),
        (0o1777, 0o700, True),
        (0o700, 0o770, False),
        (0o700, 0o1707, False),
        (0o777, 0o700, False),
    ],
)
def test_only_a_private_cache_is_used(tmp_path, capsys, parent, mode, used):
    (folder := tmp_path / "selectlik").mkdir()
    folder.chmod(mode)
    tmp_path.chmod(parent)
    assert compilation_cache.prepare(tmp_path) == (folder if used else None)
    assert bool(capsys.readouterr().err) != used
    assert folder.stat().st_mode & 0o7777 == (0o700 if used else mode)


@posix
def test_another_users_cache_is_not_used(tmp_path, monkeypatch):
    assert compilation_cache.prepare(tmp_path)
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    assert compilation_cache.prepare(tmp_path) is None


def test_the_cache_keeps_the_most_recently_used_entries(tmp_path, monkeypatch):
    folder = compilation_cache.prepare(tmp_path)
    for name, read, written in [("a", 4, 1), ("b", 2, 2), ("c", 3, 3), ("d", 1, 1)]:
        (folder / name).write_bytes(bytes(100))
        os.utime(folder / name, (read, written))
    monkeypatch.setattr(compilation_cache, "MOST_BYTES", 250)
    compilation_cache.prepare(tmp_path)
    assert {path.name for path in folder.glob("?")} == {"a", "c"}


JOB = """
import sys, time, selectlik as sl
from selectlik.cli import runtime
address, processes, kind = sys.argv[1:]
if kind == "command":
    runtime._GRACE = 1
    runtime.configure_process()
sl.connect(address, int(processes), 0)
print("joined", flush=True)
time.sleep(120)
"""


@posix
@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "processes", "code"),
    [("library", 1, -signal.SIGTERM), ("command", 1, 143), ("command", 2, 143)],
    ids=["library", "command", "waiting for another process"],
)
def test_sigterm_ends_a_process_of_a_job(kind, processes, code):
    # JAX's CPU collectives listen on the address of the machine's name.
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("The machine's name is not a loopback address.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    with python(JOB, "{}:{}".format(*address), str(processes), kind) as job:
        try:
            if processes == 1:
                assert job.stdout.readline() == "joined\n"
            while job.poll() is None and not is_listening(address):
                time.sleep(0.2)
            time.sleep(0.5)
            job.terminate()
            assert job.wait(30) == code
        finally:
            job.kill()


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def slurm(tasks, rank, visible=None, **more):
    environment = {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_LOCALID": str(rank)} | more
    return environment | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {})


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, []),
        (slurm("1(x12)", 0, "0,1,2,3"), []),
        (slurm("1(x12)", 0), []),
        (slurm("2(x3)", 1, "0,1,2,3", SLURM_GPUS_ON_NODE="4"), [2, 3]),
        (slurm("4", 3, "4,5,6,7"), [3]),
        (slurm("2(x3),1", 0, "0,1,2,3"), [0, 1]),
        (slurm("2", 1), [1]),
        (slurm("4", 3, "0"), []),
        (slurm("2", 1, "0,1", SLURM_GPUS_PER_TASK="h100:2"), []),
        (slurm("2", 1, "0,1", SLURM_GPUS_ON_NODE="4"), []),
        (slurm("1", 0, "0,1", JAX_LOCAL_DEVICE_IDS="1"), None),
        (
            slurm(
                "1", 0, "0,1,2,3", OMPI_COMM_WORLD_LOCAL_SIZE="2", OMPI_COMM_WORLD_LOCAL_RANK="1"
            ),
            [2, 3],
        ),
    ],
)
def test_the_processes_of_a_node_share_out_its_gpus(environment, expected):
    assert local_device_ids(environment) == expected


def test_connect_asks_for_this_process_share(monkeypatch):
    def initialize(coordinator, processes, process, local_device_ids, **_):
        raise ValueError(f"GPUs {local_device_ids}.")

    for name, value in slurm("2", 1, "0,1,2,3").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    with pytest.raises(sl.SelectlikError, match=r"GPUs \[2, 3\]"):
        sl.connect()


def test_overlapping_fits_give_blas_its_threads_back():
    chosen, first_in, second_in = machine(), threading.Event(), threading.Event()

    def first():
        with using(chosen):
            first_in.set()
            second_in.wait()

    def thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    before = thread_counts()
    (thread := threading.Thread(target=first)).start()
    first_in.wait()
    with using(chosen):
        assert thread_counts() <= {1}
        second_in.set()
        thread.join()
    assert thread_counts() == before


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::selectlik.SelectlikWarning")
@pytest.mark.filterwarnings("ignore:Bitwise inversion:DeprecationWarning:numpyro")
def test_streamed_and_compiled_chains_can_run_in_threads(tmp_path):
    frame = pd.DataFrame({"y": np.random.default_rng(0).normal(size=200)})
    frame.to_parquet(tmp_path / "cohort.parquet", row_group_size=100)
    files = sl.Files(tmp_path / "cohort.parquet", piece_rows=100, pilot=100)
    model = sl.SelectionModel(sl.Gaussian("y ~ 1"), sl.Ignorable())

    def draws(data):
        return sl.sample(model, data, chains=1, warmup=42, draws=20, progress=False).to_frame()

    streamed = draws(files)
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(draws, [files, frame, files]))
    for found, expected in zip(together, [streamed, draws(frame), streamed], strict=True):
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
