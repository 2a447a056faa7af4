"""Measure onnx-lift beside its peers on a folder of models, and write the figures as tables and a plot. Linux only.

Each model is a folder with `model.onnx` and `test_data_set_0/input_N.pb`.
"""

import argparse
import json
import os
from pathlib import Path

import report
from measure import Bench, Figures

PEERS = ["rten", "tract", "burn"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("models", type=Path, help="the folder of models")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS[:2], help="besides plain ort")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7, help="process starts for each median")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "target/report")
    args = parser.parse_args()

    cases = sorted(model.parent.resolve() for model in args.models.glob("*/model.onnx"))
    if not cases:
        parser.error(f"{args.models} has no folder with a model.onnx")
    bench = Bench(args.peers, args.threads, args.rounds)
    figures: Figures = {"machine": bench.machine(), "scaling": bench.scaling(), "models": {}}
    for case in cases:
        print(f"Measuring {case.name}", flush=True)
        figures["models"][case.name] = bench.model(case)

    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "figures.json").write_text(json.dumps(figures, indent=1))
    (args.out / "tables.md").write_text(report.tables(figures))
    report.plot(figures, args.out / "benchmark.svg")
    print(report.tables(figures), f"Written to {args.out}", sep="\n")


if __name__ == "__main__":
    main()
