"""Energy as a picture: a bar for each layer or design, divided by where it is spent."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mxu.files.messages import shorten
from mxu.runtime.energy import KINDS, Energy, joules
from mxu.runtime.figures import check_plot, new_figure, save_figure
from mxu.support.extras import require

_COLOURS = dict(zip(KINDS, ("#0072b2", "#999999", "#009e73", "#d55e00", "#cc79a7"), strict=True))
_MOST_BARS = 40


def draw_energy(path: Path, title: str, bars: Sequence[tuple[str, Energy]]) -> Any:
    """Of very many bars the largest are drawn, in their order. Returns the figure."""
    check_plot(path)
    largest = sorted(range(len(bars)), key=lambda n: -bars[n][1].total)[:_MOST_BARS]
    if len(bars) > _MOST_BARS:
        title += f"\nthe largest {_MOST_BARS} of {len(bars):,}"
    names, energies = [bars[n][0] for n in sorted(largest)], [bars[n][1] for n in sorted(largest)]

    size = 11, 2 + 0.24 * len(names)
    figure = new_figure(title, size)
    axes, rows, ends = figure.subplots(), range(len(names)), [0.0] * len(names)
    for kind, label in KINDS.items():
        if any(widths := [getattr(energy, kind) for energy in energies]):
            axes.barh(rows, widths, left=ends, color=_COLOURS[kind], label=label)
            ends = [end + width for end, width in zip(ends, widths, strict=True)]
    if axes.containers:
        axes.bar_label(axes.containers[-1], list(map(joules, ends)), padding=3, size=8)
        axes.set(xlim=(0, 1.1 * max(ends)), ylim=(len(names) - 0.4, -0.6))
        figure.legend(loc="outside lower center", ncols=len(KINDS), frameon=False)
    axes.set_yticks(rows, [shorten(name, 52) for name in names], size=8, parse_math=False)
    axes.xaxis.set_major_formatter(require("matplotlib.ticker", "plot").EngFormatter("J"))
    save_figure(figure, path)
    return figure
