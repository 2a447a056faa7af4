"""Measure tuned models beside plain ONNX Runtime, its own quantisers and OpenVINO. Linux only.

Each model is tuned on one set of samples, exported, and judged on another. Every contender but OpenVINO runs in the
same ONNX Runtime.
"""

import argparse
import json
import logging
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization

import tuned_report

ROOT = Path(__file__).parent.parent
COMMAND = ROOT / "target/release/onnx-lift"
# Timing takes turns for this long for each contender, and for this many rounds at least.
SECONDS = 1.0
FEWEST_ROUNDS = 5
# The samples of one round take about this long together.
ROUND_SECONDS = 0.25
# The threads of the contender before go on spinning for about this long.
PAUSE_SECONDS = 0.05
# Below this bound no quantiser comes near, and calibrating would only take time.
LEAST_ERROR_OF_INTEGERS = 4e-3

Sample = dict[str, NDArray[np.generic]]
Runner = Callable[[Sample], list[NDArray[np.generic]]]


@dataclass
class Result:
    speed: float
    error: float


def read_samples(folder: Path) -> list[Sample]:
    return [dict(np.load(path)) for path in sorted(folder.glob("*.npz"))]


def in_onnx_runtime(model: Path, threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options)
    return lambda sample: list(session.run(None, sample))


def in_openvino(model: Path, threads: int, precision: str | None) -> Runner:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    compiled = openvino.Core().compile_model(
        model, "CPU", settings | ({"INFERENCE_PRECISION_HINT": precision} if precision else {})
    )
    request = compiled.create_infer_request()
    return lambda sample: list(request.infer(sample).values())


def quantized(model: Path, samples: list[Sample], folder: Path) -> Iterator[tuple[str, Path]]:
    """ONNX Runtime's quantisers as they come, and by channel in 7 bits, which no processor saturates."""

    class Reader:
        def __init__(self) -> None:
            self.samples = iter(samples[:8])

        def get_next(self) -> Sample | None:
            return next(self.samples, None)

    has_images = any(array.ndim == 4 for array in samples[0].values())
    for ending, careful in [("", False), (", by channel in 7 bits", True)]:
        path = folder / f"quantized-{careful}.onnx"
        if has_images:
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_static(
                model, path, Reader(), per_channel=careful, reduce_range=careful, activation_type=unsigned
            )
        else:
            quantization.quantize_dynamic(model, path, per_channel=careful, reduce_range=careful)
        yield f"`quantize_{'static' if has_images else 'dynamic'}`{ending}", path


def tuned(model: Path, samples: Path, bound: float, threads: int, folder: Path) -> tuple[Path | None, float]:
    """The export under the plan, if there is one, and the seconds that tuning took."""
    source, plan, export = folder / "model.rs", folder / "model.plan", folder / "tuned.onnx"
    subprocess.run([COMMAND, model, "-o", source], check=True)
    started = time.perf_counter()
    settings = ["--max-error", str(bound), "--threads", str(threads)]
    done = subprocess.run([COMMAND, "tune", source, "--model", model, "--samples", samples, *settings, "-o", plan])
    seconds = time.perf_counter() - started
    if done.returncode == 1:
        return None, seconds
    done.check_returncode()
    subprocess.run([COMMAND, "export", source, "--model", model, "--plan", plan, "-o", export], check=True)
    return export, seconds


def error(expected: list[list[NDArray[np.generic]]], runner: Runner, samples: list[Sample]) -> float:
    """That of the worst output, averaged over the samples."""

    def of_output(plain: NDArray[np.generic], found: NDArray[np.generic]) -> float:
        if plain.shape != found.shape:
            return float("inf")
        if plain.dtype.kind != "f":
            return float(np.mean(plain != found))
        return float(np.linalg.norm(found.astype(float) - plain.astype(float)) / np.linalg.norm(plain.astype(float)))

    errors = [list(map(of_output, plain, runner(sample))) for plain, sample in zip(expected, samples, strict=True)]
    return float(np.mean(errors, axis=0).max())


def speeds(runners: dict[str, Runner], samples: list[Sample]) -> dict[str, float]:
    """The median over the rounds of each contender's speed against the first."""

    def seconds(runner: Runner, some: list[Sample]) -> float:
        started = time.perf_counter()
        for sample in some:
            runner(sample)
        return time.perf_counter() - started

    each = seconds(next(iter(runners.values())), samples[:1])
    some, rounds, started = samples[: max(1, int(ROUND_SECONDS / each))], list[list[float]](), time.perf_counter()
    while len(rounds) < FEWEST_ROUNDS or time.perf_counter() - started < SECONDS * len(runners):
        rounds.append([])
        for runner in runners.values():
            time.sleep(PAUSE_SECONDS)
            rounds[-1].append(seconds(runner, some))
    return dict(
        zip(runners, np.median([[times[0] / own for own in times] for times in rounds], axis=0).tolist(), strict=True)
    )


def measure(model: Path, samples: Path, others: Path, bound: float, threads: int) -> tuned_report.Figures:
    with tempfile.TemporaryDirectory() as name:
        export, seconds = tuned(model, samples, bound, threads, Path(name))
        runners = {"plain": in_onnx_runtime(model, threads), "tuned": in_onnx_runtime(export or model, threads)}
        if bound >= LEAST_ERROR_OF_INTEGERS:
            runners |= {
                title: in_onnx_runtime(path, threads)
                for title, path in quantized(model, read_samples(samples), Path(name))
            }
        judged = read_samples(others)
        expected = [runners["plain"](sample) for sample in judged]
        errors = {title: error(expected, runner, judged) for title, runner in runners.items()}
        for title, precision in [("OpenVINO in `f32`", "f32"), ("OpenVINO as it comes", None)]:
            try:
                runner = in_openvino(model, threads, precision)
                errors[title], runners[title] = error(expected, runner, judged), runner
            except RuntimeError as failure:
                print(f"{title} fails: {str(failure).strip().splitlines()[-1]}")
        results = {title: asdict(Result(speed, errors[title])) for title, speed in speeds(runners, judged).items()}
    return {"bound": bound, "threads": threads, "tuning_seconds": seconds, "results": results}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-tuned", description=__doc__)
    parser.add_argument("models", type=Path, help="a folder with NAME/model.onnx")
    parser.add_argument("samples", type=Path, help="a folder with NAME/*.npz, to tune and calibrate on")
    parser.add_argument("others", type=Path, help="the same with other samples, to judge on")
    parser.add_argument("bounds", nargs="+", metavar="NAME=ERROR", help="each model with its --max-error")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "target/report")
    args = parser.parse_args()

    logging.disable(logging.WARNING)
    subprocess.run(["cargo", "build", "--release", "--locked", "--quiet"], cwd=ROOT, check=True)
    figures: list[tuned_report.Figures] = []
    args.out.mkdir(parents=True, exist_ok=True)
    for name, bound in (text.split("=") for text in args.bounds):
        for threads in args.threads:
            print(f"Measuring {name} with --threads {threads}", flush=True)
            paths = (args.models / name / "model.onnx", args.samples / name, args.others / name)
            figures.append({"model": name} | measure(*paths, float(bound), threads))
            (args.out / "tuned.json").write_text(json.dumps(figures, indent=1))
    (args.out / "tuned.md").write_text(tuned_report.table(figures))
    tuned_report.plot(figures, args.out / "tuned.svg")
    print(tuned_report.table(figures), f"Written to {args.out}", sep="\n")


if __name__ == "__main__":
    main()
