"""Builds the workers and takes the measurements. Contenders take turns, and each figure is a median."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import process
import synthetic

Figures = dict[str, Any]

BENCH = Path(__file__).resolve().parent
TARGET = BENCH / "target"
WORK = TARGET / "work"
LIFT = TARGET / "release/onnx-lift"
REBUILDS = 3
WORKER_MANIFEST = f"""
[package]
name = "lifted-worker"
edition = "2024"
[workspace]
[dependencies]
onnx-lift = {{ path = {json.dumps(str(BENCH.parent))}, default-features = false, features = ["runtime"] }}
onnx-lift-bench = {{ path = {json.dumps(str(BENCH))} }}
"""
WORKER_MAIN = "mod model; fn main() -> onnx_lift_bench::Result<()> { onnx_lift_bench::lifted::main::<model::Model>() }"
PYTHON_LOAD = "import onnx, sys, time; t = time.perf_counter(); onnx.load(sys.argv[1]); print(time.perf_counter() - t)"


def cargo_build(package: Path, *flags: str) -> list[str | Path]:
    return ["cargo", "build", "--release", "--manifest-path", package / "Cargo.toml", "--target-dir", TARGET, *flags]


class Bench:
    def __init__(self, peers: list[str], threads: int, rounds: int) -> None:
        self.peers, self.threads, self.rounds = peers, threads, rounds
        subprocess.run(cargo_build(BENCH.parent), check=True)
        # One at a time, so that no peer is linked into another's program.
        for peer in [*peers, "ort"]:
            features = [] if peer == "ort" else ["--features", peer]
            subprocess.run(cargo_build(BENCH, "--example", f"peer-{peer}", *features), check=True)
        shutil.rmtree(WORK, ignore_errors=True)
        (WORK / "src").mkdir(parents=True)
        (WORK / "Cargo.toml").write_text(WORKER_MANIFEST)
        (WORK / "src/main.rs").write_text(WORKER_MAIN)
        shutil.copy(BENCH / "Cargo.lock", WORK)
        os.environ.update(
            ORT_DYLIB_PATH=process.run(LIFT, "runtime", "show", "--path").checked().output.strip(),
            ORT_DISABLE_TELEMETRY="1",
            RTEN_NUM_THREADS=str(threads),
            BENCH_CACHE=str(WORK / "start-cache"),
        )

    def machine(self) -> str:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), "unknown CPU")
        return f"{cpu}, {self.threads} threads, {process.run('rustc', '--version').output.split(' (')[0]}"

    def lifting(self, *models: Path) -> list[Figures]:
        source = WORK / "lifted.rs"
        turns = [
            [process.timed(LIFT, model, "-o", source, "--force") for model in models] for _ in range(3 * self.rounds)
        ]
        figures = []
        for model, times in zip(models, zip(*turns, strict=True), strict=True):
            peak = process.run(LIFT, model, "-o", source).checked().peak_bytes
            figures.append({"seconds": median(times), "peak": peak, "lines": len(source.read_text().splitlines())})
        return figures

    def scaling(self) -> Figures:
        sizes = [synthetic.external(WORK / f"data{shift}.onnx", 48 << shift) for shift in (10, 30)]
        chains = [synthetic.irregular(WORK / f"chain{count}.onnx", count) for count in (10, 10_000, 100_000)]
        figures = {
            "data": self.lifting(*sizes),
            "nodes": self.lifting(*chains[1:]),
            "ten_nodes": self.rebuilding(chains[0]),
        }
        for model in sizes:
            model.with_suffix(".data").unlink()
        return figures

    def rebuilding(self, model: Path) -> Figures:
        """The seconds from an edit to a program, by Cargo and by `onnx-lift run`. Leaves this model's worker built."""
        source = WORK / "src/model.rs"
        process.timed(LIFT, model, "-o", source, "--force")
        lifted = source.read_text()
        times: dict[str, list[float]] = {"cargo": [], "run": []}
        # The first round builds what the others reuse.
        for _ in range(1 + REBUILDS):
            source.write_text(f"// {time.time_ns()}\n{lifted}")
            times["cargo"].append(process.timed(*cargo_build(WORK)))
            # The command ends as soon as it has compiled the source and misses the model.
            missed = process.run(LIFT, "run", source, "--model", WORK / "absent.onnx")
            if "absent.onnx" not in missed.output:
                raise RuntimeError(missed.output)
            times["run"].append(missed.seconds)
        return {way: median(seconds[1:]) for way, seconds in times.items()}

    def worker(self, program: str, case: Path, *mode: str) -> Figures:
        command = [str(TARGET / "release" / program), str(case), str(self.threads), str(time.time_ns()), *mode]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=process.LONGEST_SECONDS)
        except subprocess.TimeoutExpired:
            return {"error": "timed out"}
        return {"error": done.stderr.strip()[:300]} if done.returncode else dict(json.loads(done.stdout))

    def starting(self, case: Path) -> Figures:
        contenders = {
            "cached": ["lifted-worker", "cached"],
            "uncached": ["lifted-worker"],
            "ort": ["examples/peer-ort"],
        }
        contenders |= {peer: [f"examples/peer-{peer}"] for peer in self.peers if peer != "burn"}
        samples: dict[str, list[Figures]] = {name: [] for name in contenders}
        shutil.rmtree(os.environ["BENCH_CACHE"], ignore_errors=True)
        cold = self.worker("lifted-worker", case, "cached")
        for turn in range(self.rounds):
            for name, (program, *mode) in contenders.items():
                has_failed = any("error" in sample for sample in samples[name])
                if not has_failed and (name not in self.peers or turn < REBUILDS):
                    samples[name].append(self.worker(program, case, *mode))
        return {name: summary(runs) for name, runs in (samples | {"cold": [cold]}).items()}

    def model(self, case: Path) -> Figures:
        model = case / "model.onnx"
        loads = [process.run(sys.executable, "-c", PYTHON_LOAD, model).checked() for _ in range(self.rounds)]
        figures = {
            "python_load": median(float(load.output) for load in loads),
            "lift": self.lifting(model)[0],
            "rebuild": self.rebuilding(model),
            "start": self.starting(case),
            "turns": self.worker("lifted-worker", case, "turns"),
        }
        return figures | ({"burn": burn(model)} if "burn" in self.peers else {})


def summary(samples: list[Figures]) -> Figures:
    if "error" in samples[-1]:
        return samples[-1]
    figures = {key: median(sample[key] for sample in samples) for key in samples[0]}
    return figures | {"start": median(sample["first"] - sample["steady"] for sample in samples)}


def burn(model: Path) -> Figures:
    folder = WORK / "burn"
    shutil.rmtree(folder, ignore_errors=True)
    done = process.run(TARGET / "release/examples/peer-burn", model, folder)
    if not done.succeeded:
        return {"error": done.output.strip()[-300:]}
    lines = sum(len(source.read_text().splitlines()) for source in folder.glob("*.rs"))
    return {"seconds": done.seconds, "peak": done.peak_bytes, "lines": lines}
