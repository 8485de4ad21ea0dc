"""The service's delay, rate and memory, with wrk on the same cores."""

import json
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import psutil

import fisherkit as fk

ROUNDS, SECONDS, CLIENTS, REQUESTS = 5, 2, 8, 20_000

Load = Callable[[int], dict[str, Any]]


@contextmanager
def serving(model: Path, files: list[Path]) -> Iterator[tuple[Load, psutil.Process]]:
    """A function that has so many clients post the files for a while, and the service's process."""
    command = [sys.executable, "-m", "fisherkit", "serve", model, "--port", "0", "--json"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as process,
        tempfile.NamedTemporaryFile("w") as listing,
    ):
        print(*files, sep="\n", file=listing, flush=True)
        place = json.loads(process.stdout.readline())

        def load(clients: int) -> dict[str, Any]:
            options = ["-t1", f"-c{clients}", f"-d{SECONDS}", f"-s{Path(__file__).parent}/post.lua"]
            wrk = ["wrk", *options, place["url"] + place["route"], "--", listing.name]
            found = json.loads(subprocess.check_output(wrk).splitlines()[-1])
            assert not found["lost"], found
            return found

        try:
            yield load, psutil.Process(process.pid)
        finally:
            process.terminate()


def seconds_of(function: Callable[..., Any], *arguments: Any) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def speed(model: Path, images: list[Path]) -> dict[str, Any]:
    """Medians of rounds, in which the library and the service take turns."""
    classifier, rounds = fk.load(model), []
    classifier.predict(images[:8])
    with serving(model, images) as (load, _):
        for _ in range(ROUNDS):
            alone = median(seconds_of(classifier.predict, [each]) for each in images)
            one = load(1)
            batch = 4 * len(images) / seconds_of(classifier.predict, 4 * images)
            many = load(CLIENTS)
            assert {*one["statuses"], *many["statuses"]} == {"200"}
            rounds.append(
                {
                    "library_ms": 1e3 * alone,
                    "service_ms": one["median_ms"],
                    "library_rate": batch,
                    "service_rate": many["statuses"]["200"] / many["seconds"],
                    "p99_ms": many["p99_ms"],
                }
            )
    return {key: round(median(each[key] for each in rounds), 2) for key in rounds[0]}


def memory(model: Path, images: list[Path]) -> dict[str, Any]:
    """All processes' resident bytes, by the number of requests. Every tenth file is bad."""
    photo = images[0].read_bytes()
    size = photo.index(b"\xff\xc0") + 5
    vast = photo[:size] + struct.pack(">HH", 10_000, 10_000) + photo[size + 4 :]
    with tempfile.TemporaryDirectory() as folder:
        files, statuses, resident = list(images), Counter[str](), {}
        for row in range(0, len(files), 10):
            files[row] = Path(folder, str(row))
            files[row].write_bytes([b"", photo[: len(photo) // 2], photo[9:], vast][row // 10 % 4])
        with serving(model, files) as (load, process):
            processes = [process, *process.children()]
            while statuses.total() < REQUESTS:
                statuses += load(CLIENTS)["statuses"]
                resident[statuses.total()] = sum(each.memory_info().rss for each in processes)
    return {"statuses": statuses, "resident_bytes": resident}
