"""The figures of tuned models as a table, and as a plot of speed against error."""

from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

Figures = dict[str, Any]

# The contenders of each column, whose titles start with any of these.
COLUMNS = {
    "Tuned": ("tuned",),
    "Quantiser as it comes": ("`quantize_static`", "`quantize_dynamic`"),
    "Quantiser by channel, 7 bits": ("`quantize_static`, by", "`quantize_dynamic`, by"),
    "OpenVINO in `f32`": ("OpenVINO in",),
    "OpenVINO as it comes": ("OpenVINO as",),
}
STYLES = [("*", "#d9722b", 130), ("s", "#7aa6d6", 30), ("D", "#2f5f98", 25), ("^", "#7fbf8f", 35), ("v", "#2c7a45", 35)]
SMALLEST_ERROR, LARGEST_ERROR = 1e-7, 2.0


def result(case: Figures, starts: tuple[str, ...]) -> Figures | None:
    return next((found for title, found in case["results"].items() if title.startswith(starts)), None)


def table(figures: list[Figures]) -> str:
    header = ["Model", "`--max-error`", "Threads", "Tuning", *COLUMNS]
    lines = [header, ["---", *["---:"] * (len(header) - 1)]]
    for case in figures:
        found = [result(case, starts) for starts in COLUMNS.values()]
        cells = [f"{own['speed']:.2f} at {own['error']:.2g}" if own else "" for own in found]
        lines.append(
            [
                f"`{case['model']}`",
                f"{case['bound']:g}",
                str(case["threads"]),
                f"{case['tuning_seconds']:.0f} s",
                *cells,
            ]
        )
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def plot(figures: list[Figures], path: Path) -> None:
    """One panel for each model, at the fewest threads that were measured."""
    threads = min(case["threads"] for case in figures)
    cases = [case for case in figures if case["threads"] == threads]
    columns = min(4, len(cases))
    rows = -(-len(cases) // columns)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "onnx-lift", "font.size": 9}):
        figure = Figure(figsize=(10, 0.7 + 2.3 * rows), layout="constrained")
        panels = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
        marks = {}
        for panel, case in zip(panels, cases, strict=False):
            for (title, starts), (marker, color, size) in zip(COLUMNS.items(), STYLES, strict=True):
                if found := result(case, starts):
                    error = min(max(found["error"], SMALLEST_ERROR), LARGEST_ERROR)
                    marks[title.replace("`", "")] = panel.scatter(error, found["speed"], size, color, marker)
            panel.axhline(1, color="grey", linewidth=0.7)
            panel.axvline(case["bound"], color="grey", linewidth=0.7, linestyle="--")
            panel.set(title=case["model"], xscale="log", xlim=(SMALLEST_ERROR / 3, 3 * LARGEST_ERROR))
        for panel in panels[len(cases) :]:
            panel.set_visible(False)
        figure.supxlabel("Error; the dashed line is the bound", fontsize=9)
        figure.supylabel(f"Speed against plain ONNX Runtime, threads: {threads}", fontsize=9)
        figure.legend(marks.values(), marks.keys(), loc="outside upper center", ncols=len(marks), frameon=False)
        figure.savefig(path, metadata={"Date": None})
