"""Runs one process, and reports its time and memory."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

LONGEST_SECONDS = 300
MOST_BYTES = 12 << 30


@dataclass
class Finished:
    succeeded: bool
    seconds: float
    peak_bytes: int
    output: str

    def checked(self) -> "Finished":
        if not self.succeeded:
            raise RuntimeError(self.output)
        return self


def run(*command: str | Path, env: dict[str, str] | None = None) -> Finished:
    """Bounded in time and memory, so that a peer that runs away is only a failure.

    GNU time starts it, since a child of this large process would inherit its peak memory.
    """
    with tempfile.NamedTemporaryFile("r") as peak:
        limits = ["timeout", str(LONGEST_SECONDS), "prlimit", f"--data={MOST_BYTES}"]
        whole = [*limits, "time", "--quiet", "--format=%M", f"--output={peak.name}", *map(str, command)]
        started = time.perf_counter()
        done = subprocess.run(whole, env=os.environ | (env or {}), capture_output=True, text=True, errors="replace")
        seconds = time.perf_counter() - started
        output = done.stdout if done.returncode == 0 else done.stderr
        return Finished(done.returncode == 0, seconds, int(peak.read() or 0) << 10, output)


def timed(*command: str | Path) -> float:
    """The seconds of a command that must succeed, without the cost of any wrapper."""
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started
