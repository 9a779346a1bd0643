"""Pictures of a benchmark's report: each case's speed-up, and a roofline."""

import io
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from warpwright._bench.results import OURS

_WIN, _LOSS, _INK = "#2a7ab0", "#d9822b", "#444444"

Report = dict[str, Any]  # as --json prints it


def plots(report: Report) -> dict[str, bytes]:
    """SVG files by name: one for each suite that has a peer, a summary, and the roofline."""
    suites = {name: suite for name, suite in report["suites"].items() if suite["speedup"]}
    figures = {name: _speedups(name, suite) for name, suite in suites.items()}
    if suites:
        figures["summary"] = _summary(suites)
    if report.get("roofs"):
        figures["roofline"] = _roofline(report)
    setting = ", ".join(f"{k} {v}" for k, v in report.items() if isinstance(v, str))
    return {f"{name}.svg": _svg(figure, setting) for name, figure in figures.items()}


def _speedups(name: str, suite: Report) -> Figure:
    cases = [case for case in suite["cases"] if case["speedup"]]
    figure, axes = _rows([case["name"] for case in cases], f"{name} beside {_peers(suite)}")
    ratios = [case["speedup"] for case in cases]
    bars = axes.barh(range(len(cases)), ratios, color=[_LOSS if r < 1 else _WIN for r in ratios])
    axes.bar_label(bars, fmt="%.2f", padding=3, bbox={"color": "white", "pad": 0})
    return figure


def _summary(suites: Report) -> Figure:
    labels = [
        f"{name}, beside {_peers(each)}: {each['speedup']:.2f}" for name, each in suites.items()
    ]
    figure, axes = _rows(labels, "Each case, and the geometric mean")
    for row, suite in enumerate(suites.values()):
        ratios = [case["speedup"] for case in suite["cases"] if case["speedup"]]
        colors = [_LOSS if ratio < 1 else _WIN for ratio in ratios]
        axes.scatter(ratios, [row] * len(ratios), color=colors, alpha=0.6, linewidths=0)
        axes.scatter(suite["speedup"], row, color=_INK, marker="|", s=250)
    axes.set_xscale("log")
    least, most = axes.get_xlim()
    is_wide = most > 3 * least
    axes.xaxis.set_major_locator(
        LogLocator(subs=(1, 1.5, 2, 3, 5, 7)) if is_wide else MaxNLocator(steps=[1, 2, 5, 10])
    )
    axes.minorticks_off()
    axes.xaxis.set_major_formatter("{x:g}")
    return figure


def _rows(labels: list[str], title: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(9, 1.5 + 0.28 * len(labels)), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(labels)), labels)
    axes.set(title=title, xlabel="speed-up over the best peer", ylim=(len(labels) - 0.4, -0.6))
    axes.axvline(1, color=_INK, linewidth=1)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _roofline(report: Report) -> Figure:
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    axes = figure.subplots()
    for name, suite in report["suites"].items():
        if cases := [case for case in suite["cases"] if case["flop"] and case["bytes"]]:
            intensities = [case["flop"] / case["bytes"] for case in cases]
            rates = [case["flop"] / case["sides"][OURS]["median"] / 1e12 for case in cases]
            axes.scatter(intensities, rates, label=name, alpha=0.7, linewidths=0)
    axes.set(xscale="log", yscale="log", xlabel="FLOP for each byte", ylabel="TFLOP/s")
    bandwidth, peak = (report["roofs"][each] / 1e12 for each in ("bytes", "flop"))
    ridge = peak / bandwidth
    left, right = min(axes.get_xlim()[0], ridge / 2), max(axes.get_xlim()[1], ridge * 2)
    roofs = f"a plain copy, {bandwidth:.2f} TB/s; cuBLAS in bfloat16, {peak:.0f} TFLOP/s"
    axes.plot([left, ridge, right], [left * bandwidth, peak, peak], color=_INK, label=roofs)
    axes.legend(loc="lower right")
    return figure


def _peers(suite: Report) -> str:
    sides = dict.fromkeys(side.split(",")[0] for case in suite["cases"] for side in case["sides"])
    return ", ".join(side for side in sides if side != OURS)


def _svg(figure: Figure, setting: str) -> bytes:
    figure.supxlabel(setting.removeprefix("gpu "), fontsize="small", color=_INK)
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):  # the same each time
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()
