"""Jobs in real processes: killed, shared and parallel."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import torch

from xaipaper.runtime.cluster import connect
from xaipaper.runtime.jobs import Jobs, code_fingerprint, fingerprint

SMOKE = [sys.executable, "-c", "from xaipaper.cli import main; main()", "reproduce", "crackmorph", "--profile", "smoke"]


def test_a_key_follows_content_and_imported_code(tmp_path, monkeypatch):
    x = torch.arange(6.0).view(2, 3)
    assert fingerprint({"a": x, "b": 1}) == fingerprint({"b": 1, "a": x.T.contiguous().T})
    assert len({fingerprint(value) for value in (x, x.view(3, 2), x.double(), x + 1, 1, 1.0, "1", [1], None)}) == 9
    (package := tmp_path / "xaipaper").mkdir()
    monkeypatch.setattr("xaipaper.__file__", str(package / "__init__.py"))
    (package / "job.py").write_text("from .helper import rate")
    keys = []
    for helper, figures in [("rate = 1", "a"), ("rate = 1  # why", "b"), ("rate = 2", "b")]:
        (package / "helper.py").write_text(helper)
        (package / "figures.py").write_text(figures)
        keys.append(code_fingerprint.__wrapped__("xaipaper.job"))
    assert keys[0] == keys[1] != keys[2]


def test_two_runs_that_share_a_cache_compute_once(tmp_path):
    calls = []

    def slow(x):
        calls.append(x)
        time.sleep(0.1)
        return -x

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: Jobs(tmp_path).map(slow, [{"x": 1}, {"x": 2}], ""), range(2)))
    assert results == [[-1, -2]] * 2 and calls == [1, 2]


def test_a_killed_workers_job_is_done_by_another(tmp_path):
    def fragile(x, state):
        if x == 1 and not state.exists():
            state.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x, os.getpid()

    with connect(2, None) as client:
        assert client.scheduler.address.startswith("tcp://127.0.0.1:")
        values, processes = zip(*Jobs(tmp_path, client).map(fragile, [{"x": x} for x in range(4)], ""))
    assert values == (0, 1, 2, 3) and os.getpid() not in processes


def test_a_killed_run_resumes_to_the_tables_of_a_parallel_one(tmp_path):
    def start(name, *more):
        environment = os.environ | {"OMP_NUM_THREADS": "1", "XAIPAPER_CACHE": str(tmp_path / name / "cache")}
        return subprocess.Popen([*SMOKE, "--out", name, *more], cwd=tmp_path, env=environment)

    def finished():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "serial/cache").glob("*/[!.]*.pt")}

    parallel, killed = start("parallel", "--jobs", "2"), start("serial")
    while not finished() and killed.poll() is None:
        time.sleep(0.02)
    for process in [*psutil.Process(killed.pid).children(recursive=True), killed]:
        process.kill()
    before = finished()
    assert killed.wait() == -signal.SIGKILL and start("serial").wait() == 0 and parallel.wait() == 0
    assert before.items() < finished().items()
    tables = sorted((tmp_path / "serial").glob("*.csv"))
    assert len(tables) > 10 and all(
        path.read_text() == Path(tmp_path, "parallel", path.name).read_text() for path in tables
    )
