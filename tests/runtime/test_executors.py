import itertools
import operator
import threading
import time

import pytest

from fisherkit.runtime import executors
from fisherkit.runtime.context import current, using
from fisherkit.runtime.executors import distribute, thread_map


@pytest.mark.parametrize("jobs", [1, 3])
def test_results_are_ordered_and_see_the_options(jobs):
    def work(item):
        time.sleep(0.002 * (item % 3))
        return item, current().memory

    with using(jobs=jobs, memory=12345):
        assert list(thread_map(work, range(20))) == [(item, 12345) for item in range(20)]
        assert list(distribute(operator.sub, 10, iter([1, 2]))) == [9, 8]
        assert list(thread_map(work, iter([]))) == []


def test_work_in_flight_is_bounded():
    source = itertools.count()
    with using(jobs=3):
        assert list(itertools.islice(thread_map(abs, source), 5)) == [0, 1, 2, 3, 4]
    assert next(source) <= 5 + 2 * 3


def test_jobs_threads_run_at_once_are_reused_and_keep_nested_maps_inline():
    barrier = threading.Barrier(3, timeout=30)

    def work(_):
        barrier.wait()
        (inner,) = set(thread_map(lambda _: threading.current_thread(), range(4)))
        assert inner is threading.current_thread()
        return inner

    with using(jobs=3):
        assert len({*thread_map(work, range(6)), *thread_map(work, range(6))}) == 3


def test_lone_item_leaves_the_pool_to_its_own_maps():
    barrier = threading.Barrier(2, timeout=30)
    with using(jobs=2):
        (arrivals,) = thread_map(lambda _: set(thread_map(lambda _: barrier.wait(), "ab")), [0])
    assert arrivals == {0, 1}


def test_error_comes_after_the_earlier_results():
    with using(jobs=2):
        results = thread_map(lambda item: 6 // item, [1, 2, 0, 3])
        assert [next(results), next(results)] == [6, 3]
        with pytest.raises(ZeroDivisionError):
            next(results)


def test_error_stops_an_endless_earlier_task(monkeypatch):
    monkeypatch.setattr(executors, "_GRACE_SECONDS", 0.05)
    ended = threading.Event()

    def work(item):
        if item == "fail":
            raise RuntimeError(item)
        try:
            list(thread_map(time.sleep, itertools.repeat(0.001)))
        finally:
            ended.set()

    with using(jobs=2), pytest.raises(RuntimeError, match="fail"):
        list(thread_map(work, ["train", "fail"]))
    assert ended.wait(30)
