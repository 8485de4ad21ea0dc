"""A real Dask scheduler and workers on loopback, each a process of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]


class LoopbackCluster:
    def __init__(self, folder):
        self.folder = folder
        self.workers = []

    def __enter__(self):
        file = self.folder / "scheduler.json"
        options = ["--port", "0", "--scheduler-file", file]
        self.scheduler = self._start("scheduler", *options)
        deadline = time.monotonic() + 120
        while not (file.exists() and file.read_text().rstrip().endswith("}")):
            if self.scheduler.poll() is not None or time.monotonic() > deadline:
                self.__exit__()
                raise RuntimeError("The scheduler did not start.")
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]
        return self

    def __exit__(self, *exception):
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()

    def add_worker(self):
        options = ["--nthreads", "1", "--no-nanny", "--local-directory", self.folder]
        self.workers.append(self._start("worker", self.address, *options))
        return self.workers[-1]

    def _start(self, role, *options):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *options]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        # Workers import the test modules that define their tasks.
        paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
        return subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
