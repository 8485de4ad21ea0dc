import itertools
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import fisherkit
from fisherkit.errors import InputError
from fisherkit.linalg.products import matmul
from fisherkit.runtime import cluster as cluster_module
from fisherkit.runtime import scheduler, version
from fisherkit.runtime.context import current, using
from fisherkit.runtime.executors import distribute
from fisherkit.runtime.progress import notice_once
from tests.runtime.cluster import LoopbackCluster

distributed = pytest.importorskip("distributed")

WEIGHTS = np.random.default_rng(0).standard_normal((50, 50), np.float32)


def project(weights, seed):
    time.sleep(0.02)
    return matmul(np.random.default_rng(seed).standard_normal((3, 50)), weights).tobytes()


def describe(marks, item):
    time.sleep(0.02)
    notice_once("Images were shrunk.")
    marks.append(item)
    return os.getpid(), len(marks), current().jobs, item


def refuse(_, path):
    raise InputError(f"Cannot read {path}.")


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    with LoopbackCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def client(running_cluster):
    """A client of a cluster that has two workers."""
    for _ in range(2 - sum(worker.poll() is None for worker in running_cluster.workers)):
        running_cluster.add_worker()
    with distributed.Client(running_cluster.address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


def kill(process):
    process.kill()
    process.wait()


def test_result_equals_the_local_one_and_no_port_is_opened(running_cluster, client):
    def listening():
        return {c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"}

    before = listening()
    with using(client=running_cluster.address):
        remote = list(distribute(project, WEIGHTS, range(12)))
        assert listening() <= before
    assert remote == list(distribute(project, WEIGHTS, range(12)))


def test_shared_value_arrives_once_and_leaves_at_the_end(running_cluster, client, caplog):
    items = [(len, "looks like a task")] * 16
    with using(client=client):
        results = list(distribute(describe, [], items))
    pids = {result[0] for result in results}
    assert pids == {worker.pid for worker in running_cluster.workers[-2:]}
    for pid in pids:
        counts = sorted(result[1] for result in results if result[0] == pid)
        assert counts == list(range(1, len(counts) + 1))
    assert {result[2:] for result in results} == {(1, items[0])}
    assert caplog.messages.count("Images were shrunk.") == 1
    assert "fisherkit" not in str(client.run(lambda dask_worker: list(dask_worker.plugins)))


def test_work_in_flight_is_bounded(client):
    source = itertools.count()
    with using(client=client):
        assert len(list(itertools.islice(distribute(project, WEIGHTS, source), 3))) == 3
    assert next(source) <= 3 + 2 * 2


def test_error_on_a_worker_keeps_its_message(client):
    with using(client=client), pytest.raises(InputError, match=r"Cannot read a\.png"):
        list(distribute(refuse, None, ["a.png", "b.png"]))


def test_worker_that_lacks_a_module_is_a_clear_error(client):
    with using(client=client), pytest.raises(InputError, match=r"cannot run.*not_installed"):
        list(distribute(lambda _, name: __import__(name), None, ["not_installed"]))


def test_work_survives_killed_workers_and_moves_to_a_late_one(running_cluster, client, monkeypatch):
    monkeypatch.setattr(scheduler, "PATIENCE_SECONDS", 120)
    with using(client=client):
        results = distribute(project, WEIGHTS, range(24))
        remote = list(itertools.islice(results, 3))
        kill(running_cluster.workers[-2])
        remote += itertools.islice(results, 8)
        kill(running_cluster.workers[-1])
        running_cluster.add_worker()
        remote += results
    assert remote == list(distribute(project, WEIGHTS, range(24)))


def test_losing_all_workers_and_then_the_scheduler(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "PATIENCE_SECONDS", 120)
    with LoopbackCluster(tmp_path) as cluster:
        worker = cluster.add_worker()
        with using(client=cluster.address):
            monkeypatch.setattr(scheduler, "PATIENCE_SECONDS", 0.2)
            first, second = (distribute(project, WEIGHTS, range(99)) for _ in range(2))
            assert next(first) == next(second)
            kill(worker)
            with pytest.raises(InputError, match=f"{cluster.address} has no workers"):
                list(first)
            with pytest.raises(InputError, match="no workers"):
                list(distribute(project, WEIGHTS, range(3)))
            kill(cluster.scheduler)
            with pytest.raises(InputError, match="scheduler was lost"):
                list(second)


@pytest.mark.parametrize("form", ["tcp://127.0.0.1:{}", "htp://127.0.0.1:{}", "127.0.0.1:{}x"])
def test_unreachable_scheduler_is_named(monkeypatch, form):
    monkeypatch.setattr(scheduler, "PATIENCE_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = form.format(reserved.getsockname()[1])
        with pytest.raises(InputError, match=f"Cannot reach.*{address}"), using(client=address):
            pass


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(InputError, match="extra 'cluster'"), using(client=address):
            pass


def test_a_worker_with_another_fisherkit_is_refused(client, tmp_path):
    source = shutil.copytree(Path(fisherkit.__file__).parent, tmp_path / "fisherkit")
    script = "from runpy import run_path; print(run_path(r'%s')['source_digest']())"
    command = [sys.executable, "-c", script % (source / "runtime" / "version.py")]
    assert subprocess.check_output(command, text=True).strip() == version.source_digest()
    with (source / "settings.py").open("a") as file:
        file.write("# changed\n")
    other = subprocess.check_output(command, text=True).strip()
    with pytest.MonkeyPatch.context() as patch, using(client=client):
        patch.setattr(cluster_module, "source_digest", lambda: other)
        with pytest.raises(InputError, match="another version of fisherkit"):
            list(distribute(project, WEIGHTS, range(3)))
