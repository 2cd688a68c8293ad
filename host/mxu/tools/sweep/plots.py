"""A sweep as a picture: each figure against the parameter that took the most values."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mxu.runtime.energy_plot import draw_energy
from mxu.runtime.figures import check_plot, new_figure, save_figure
from mxu.support.extras import require
from mxu.support.integers import ceil_div
from mxu.tools.sweep.run import Record, energy_of
from mxu.tools.sweep.tables import setting

_AXES = {
    "array": ("array", "{}"),
    "rows": ("rows", "{} rows"),
    "cols": ("columns", "{} columns"),
    "bandwidth": ("bandwidth, bytes a cycle", "{} B/cycle"),
    "scratchpad_kib": ("scratchpad, KiB", "{} KiB"),
    "accumulator_depth": ("accumulator rows", "{} accumulator rows"),
    "latency": ("memory latency, cycles", "latency {}"),
    "lanes": ("vector lanes", "{} lanes"),
    "bus_bits": ("bus, bits", "{}-bit bus"),
    "pod": ("pod", "{} pod"),
    "link_rate": ("link, bytes a cycle", "links of {}"),
    "ports": ("ports", "{} ports"),
    "arithmetic": ("arithmetic", "{}"),
}
"""For each parameter, the label of its axis and its form in the legend."""
_PANELS: dict[str, Callable[[Record], float]] = {
    "Cycles": lambda x: x["cycles"],
    "Utilization, %": lambda x: 100 * x["utilization"],
    "Memory traffic, bytes": lambda x: x["bytes_read"] + x["bytes_written"],
    "Uses of each value read from memory": lambda x: x["memory_reuse"],
    "Energy, joules": lambda x: x["joules"],
    "GFLOP/s a watt": lambda x: 2 * x["macs"] / x["joules"] / 1e9 if x["joules"] else 0,
}
_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999"
_STYLES = "o-", "s--", "^:", "D-."
_MOST_IN_LEGEND = len(_COLOURS) * len(_STYLES)


def draw(path: Path, title: str, records: Sequence[Record], swept: Sequence[str]) -> Any:
    """Points that failed are left out. Returns the figure."""
    check_plot(path)
    records = [record for record in records if record["cycles"]]
    values = {name: _values(records, name) for name in _AXES if name in swept}
    varied = [name for name in values if len(values[name]) > 1]
    across = max(varied, key=lambda name: len(values[name]), default="array")
    ticks, others = _values(records, across), [name for name in varied if name != across]
    lines: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        lines[", ".join(_AXES[n][1].format(setting(record, n)) for n in others)].append(record)

    sources = [record["area_source"] for record in records if record.get("luts")]
    area, luts = bool(sources), ", ".join(["LUTs", *sources[:1]])
    figure = new_figure(title, (14 + 4 * area, 7))
    grid = figure.subplots(2, 3 + area)
    panels = dict(zip([*grid[:, :2].flat, *grid[:, 2]], _PANELS.items(), strict=True))
    if area:
        panels[grid[0, 3]] = luts, lambda x: x["luts"] or float("nan")
    for n, (label, line) in enumerate(lines.items()):
        colour, style = n, n // len(_COLOURS)
        if len(others) == 2:
            colour, style = (values[name].index(setting(line[0], name)) for name in others)
        form, look = _STYLES[style % len(_STYLES)], {"color": _COLOURS[colour % len(_COLOURS)]}
        line.sort(key=lambda record: ticks.index(setting(record, across)))
        places = [ticks.index(setting(record, across)) for record in line]
        for axes, (_, value) in panels.items():
            axes.plot(places, list(map(value, line)), form, label=label, **look)
        if area:
            pairs = ([x[name] or float("nan") for x in line] for name in ("luts", "cycles"))
            grid[1, 3].plot(*pairs, form, **look)

    for axes, (heading, _) in panels.items():
        axes.set(title=heading, xlabel=_AXES[across][0])
        step = ceil_div(len(ticks), 10)
        axes.set_xticks(range(0, len(ticks), step), ticks[::step])
    if area:
        grid[1, 3].set(title="Cycles against area", xlabel=luts)
        grid[1, 3].set_xlim(0, 1.08 * grid[1, 3].dataLim.x1)
    for axes in grid.flat:
        _scale(axes, may_be_log=axes is not grid[0, 1])
    grid[0, 1].set_ylim(0, 104)
    if 1 < len(lines) <= _MOST_IN_LEGEND:
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    save_figure(figure, path)
    return figure


def draw_energies(path: Path, title: str, records: Sequence[Record], swept: Sequence[str]) -> Any:
    """A bar for each point, or for each layer if those are the records. Returns the figure."""
    records = [record for record in records if record["cycles"]]
    varied = [name for name in _AXES if name in swept and len(_values(records, name)) > 1]

    def label(record: Record) -> str:
        settings = (_AXES[name][1].format(setting(record, name)) for name in varied or ["array"])
        return record.get("layer") or ", ".join(settings)

    return draw_energy(path, title, [(label(x), energy_of(x)) for x in records])


def _values(records: Sequence[Record], name: str) -> list[str]:
    """In rising order."""

    def size(x: Record) -> Any:
        if name == "pod":
            return math.prod(map(int, x[name].split("x"))), x[name]
        return (x["rows"] * x["cols"], x["rows"]) if name == "array" else x[name]

    return list(dict.fromkeys(setting(record, name) for record in sorted(records, key=size)))


def _scale(axes: Any, may_be_log: bool) -> None:
    """From zero, unless the values span so much that the small ones would be lost."""
    ticker = require("matplotlib.ticker", "plot")
    low, high = axes.dataLim.intervaly
    if may_be_log and 0 < 20 * low < high:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(
            ticker.LogLocator(subs=(1, 2, 5) if high < 1e3 * low else (1,))
        )
        axes.yaxis.set_minor_formatter(ticker.NullFormatter())
    elif high > 0:
        axes.set_ylim(0, 1.08 * high)
    axes.yaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.grid(alpha=0.25)
