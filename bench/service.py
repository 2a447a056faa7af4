"""Measure what a service needs beside plain `ort`, and the generation example beside ONNX Runtime GenAI. Linux only."""

import argparse
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import onnxruntime_genai as genai

from measure import BENCH, TARGET, Bench, cargo_build

CONTEXT = 1500
NEW_TOKENS = 100
ROUNDS = 5
SUBJECTS = ["the miller", "a fox", "the old ferry", "her brother", "a storm", "the council", "an apprentice"]
DEEDS = ["crossed the river", "counted the sacks", "waited for dawn", "mended the wheel", "came back late"]


def serving(bench: Bench, case: Path) -> list[str]:
    bench.rebuilding(case / "model.onnx")
    stopping = bench.worker("lifted-worker", case, "cancel")
    times = f"{stopping['lifted'] * 1e3:.1f} ms, and in `ort` {stopping['ort'] * 1e3:.1f} ms"
    lines = [
        f"A cancelled run ends after {times}.",
        "",
        "| Memory left | Private | Resident |",
        "| --- | ---: | ---: |",
    ]
    contenders = {f"`ort`, arena {arena}": ("examples/peer-ort", f"arena-{arena}") for arena in ("on", "off")}
    contenders |= {f"`Arena::{arena}`": ("lifted-worker", arena) for arena in ("Keep", "Shrink", "Off")}
    for title, (program, mode) in contenders.items():
        left = [bench.worker(program, case, mode) for _ in range(3)]
        sizes = [f"{median(own[key] for own in left) / 2**20:.0f} MiB" for key in ("private", "resident")]
        lines.append(f"| {title} | {' | '.join(sizes)} |")
    return lines


def in_genai(folder: Path, prompt: str) -> tuple[str, float, float]:
    """The text, the seconds to the first token, and the tokens a second after that."""
    model = genai.Model(str(folder))
    tokenizer, parameters = genai.Tokenizer(model), genai.GeneratorParams(model)
    tokens = tokenizer.encode(prompt)
    parameters.set_search_options(max_length=len(tokens) + NEW_TOKENS, do_sample=False)
    generator, times, started = genai.Generator(model, parameters), [], time.perf_counter()
    generator.append_tokens(tokens)
    while not generator.is_done():
        generator.generate_next_token()
        times.append(time.perf_counter() - started)
    text = tokenizer.decode(generator.get_sequence(0)[len(tokens) :])
    return text, times[0], (len(times) - 1) / (times[-1] - times[0])


def in_example(prompt: str) -> tuple[str, float, float]:
    command = [str(TARGET / "release/examples/generate"), "--raw", f"--max-tokens={NEW_TOKENS}", prompt]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    first, rate = re.findall(r"\d+\.\d+", done.stderr)
    return done.stdout, float(first), float(rate)


def generating(folder: Path) -> list[str]:
    tokenizer = genai.Tokenizer(genai.Model(str(folder)))
    story = " ".join(f"On day {day}, {SUBJECTS[day % 7]} {DEEDS[day % 5]}." for day in range(CONTEXT))
    prompt = tokenizer.decode(tokenizer.encode(story)[:CONTEXT])
    with tempfile.TemporaryDirectory() as models:
        # The example writes its start cache beside the model.
        (linked := Path(models) / "llama_int4").mkdir()
        for file in folder.iterdir():
            (linked / file.name).symlink_to(file)
        build = cargo_build(BENCH.parent / "examples/apps", "--features=llama_int4", "--example=generate")
        subprocess.run(build, env=os.environ | {"MODELS": models}, check=True)
        turns = [(in_example(prompt), in_genai(folder, prompt)) for _ in range(ROUNDS)]
    lines = [f"| After {CONTEXT:,} tokens | First token | Tokens a second |", "| --- | ---: | ---: |"]
    for title, runs in zip(["`generate`", "`onnxruntime-genai`"], zip(*turns, strict=True), strict=True):
        lines.append(f"| {title} | {median(run[1] for run in runs):.2f} s | {median(run[2] for run in runs):.1f} |")
    ratio, is_same = median(own[2] / other[2] for own, other in turns), all(own[0] == other[0] for own, other in turns)
    return [
        *lines,
        "",
        f"The median ratio of the rates is {ratio:.2f}. The texts {'are the same' if is_same else 'differ'}.",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-service", description=__doc__)
    parser.add_argument("encoder", type=Path, help="a folder with model.onnx and test_data_set_0, for any batch size")
    parser.add_argument("decoder", type=Path, help="the generation example's model, with genai_config.json")
    args = parser.parse_args()
    bench = Bench([], len(os.sched_getaffinity(0)), ROUNDS)
    lines = [bench.machine(), "", *serving(bench, args.encoder.resolve()), "", *generating(args.decoder.resolve())]
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
