"""Turns the figures into Markdown tables and a plot."""

from collections.abc import Callable
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from measure import Figures

LABELS = {
    "cached": "lifted, cache warm",
    "uncached": "lifted, no cache",
    "cold": "lifted, cache cold",
    "rten": "rten",
    "tract": "tract",
}


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.1 else f"{seconds * 1e3:,.0f} ms"


def mib(size: float) -> str:
    return f"{size / 2**20:,.0f} MiB"


def table(title: str, header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def ratio(model: Figures, contender: str, key: str) -> float | None:
    own, plain = model["start"][contender], model["start"]["ort"]
    return None if "error" in own or "error" in plain else float(own[key] / plain[key])


def shown(value: float | None) -> str:
    return "fails" if value is None else f"{value:.2f}"


def against_ort(models: Figures, title: str, key: str, unit: Callable[[float], str], left_out: list[str]) -> str:
    contenders = [name for name in LABELS if name in next(iter(models.values()))["start"] and name not in left_out]
    rows = []
    for name, model in models.items():
        plain = unit(model["start"]["ort"][key]) if key in model["start"]["ort"] else "fails"
        cells = [shown(ratio(model, contender, key)) for contender in contenders]
        if key == "steady":
            cells.insert(0, shown(model["turns"].get("latency_ratio")))
        rows.append([f"`{name}`", plain, *cells])
    return table(
        title, ["Model", "Plain `ort`", *(["lifted"] * (key == "steady")), *map(LABELS.__getitem__, contenders)], rows
    )


def lifting(models: Figures) -> str:
    rows = []
    for name, model in models.items():
        lift, burn = model["lift"], model.get("burn")
        row = [f"`{name}`", f"{lift['lines']:,}", ms(lift["seconds"]), mib(lift["peak"])]
        row.append(shown(lift["seconds"] / model["python_load"]))
        if burn is None or "error" in burn:
            row.append("not run" if burn is None else "fails")
        else:
            row.append(f"{burn['lines']:,} lines, {ms(burn['seconds'])}, {mib(burn['peak'])}")
        rows.append(row)
    return table("Lifting", ["Model", "Lines", "Time", "Peak memory", "Against `onnx.load`", "`burn-onnx`"], rows)


def scaling(figures: Figures) -> str:
    rows = []
    for title, (small, large) in {
        "48 GiB of external data against 48 KiB": figures["data"],
        "100,000 nodes against 10,000": figures["nodes"],
    }.items():
        times = [ms(large["seconds"]), ms(small["seconds"]), shown(large["seconds"] / small["seconds"])]
        rows.append([title, *times, mib(large["peak"])])
    return table("Lifting at scale", ["Models", "Large", "Small", "Ratio", "Peak memory"], rows)


def rebuilding(models: Figures, smallest: Figures) -> str:
    rows = []
    for name, times in {"ten nodes": smallest, **{f"`{name}`": m["rebuild"] for name, m in models.items()}}.items():
        cells = [[ms(times[way]), shown(times[way] / smallest[way])] for way in ("run", "cargo")]
        rows.append([name, *cells[0], *cells[1]])
    return table("Rebuilding after an edit", ["Model", "`onnx-lift run`", "Ratio", "Cargo, release", "Ratio"], rows)


def generating(models: Figures) -> str:
    rows = []
    for name, turns in ((name, model["turns"]) for name, model in models.items() if "same_tokens" in model["turns"]):
        same = "yes" if turns["same_tokens"] else "NO"
        rows.append([f"`{name}`", f"{turns['plain_tokens_per_second']:.1f}", shown(turns["token_rate_ratio"]), same])
    return table("Tokens a second", ["Model", "Plain `ort`", "lifted", "Same tokens"], rows)


def tables(figures: Figures) -> str:
    models = figures["models"]
    return "\n".join(
        [
            f"Measured on {figures['machine']}.\n",
            against_ort(models, "Start-up", "start", ms, []),
            against_ort(models, "Private memory after load", "private", mib, ["cold"]),
            against_ort(models, "Peak resident memory", "peak", mib, []),
            against_ort(models, "Steady latency", "steady", ms, ["cached", "uncached", "cold"]),
            generating(models),
            lifting(models),
            scaling(figures["scaling"]),
            rebuilding(models, figures["scaling"]["ten_nodes"]),
        ]
    )


def plot(figures: Figures, path: Path) -> None:
    models = figures["models"]
    contenders = [name for name in LABELS if name in next(iter(models.values()))["start"] and name != "cold"]
    figure = Figure(figsize=(11, 1.2 + 0.38 * len(models)), layout="constrained")
    panels = {"start": "Start-up", "private": "Private memory after load", "steady": "Steady latency"}
    for axes, (key, title) in zip(figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True):
        for contender, marker in zip(contenders, "oDs^", strict=False):
            ratios = [ratio(model, contender, key) for model in models.values()]
            if key == "steady" and contender in ("cached", "uncached"):
                ratios = [
                    model["turns"].get("latency_ratio") if contender == "cached" else None for model in models.values()
                ]
            points = [float("nan") if value is None or value <= 0 else value for value in ratios]
            axes.scatter(points, range(len(models)), marker=marker, label=LABELS[contender], zorder=2)
        axes.axvline(1, color="black", linewidth=1)
        axes.set(xscale="log", title=title, xlabel="against plain ort (less is better)")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.grid(alpha=0.3)
    figure.axes[0].set_yticks(range(len(models)), list(models))
    figure.axes[0].invert_yaxis()
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(contenders))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(path, metadata={"Date": None})
