"""A report as a picture: each layer's speed against its arithmetic per byte."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mxu.files.messages import shorten
from mxu.runtime.figures import check_plot, new_figure, save_figure
from mxu.runtime.layer import Layer

_STYLES = {  # A colour and a marker for each `Layer.limit`.
    "array": ("#0072b2", "o"),
    "vector": ("#009e73", "s"),
    "memory": ("#d55e00", "^"),
    "links": ("#cc79a7", "D"),
}
_MOST_BARS = 16


def draw(
    path: Path, title: str, layers: Sequence[Layer], peak: int, bandwidth: float, half_duplex: bool
) -> None:
    """`peak` is in MACs a cycle, and `bandwidth` in bytes."""
    check_plot(path)
    figure = new_figure(title, (12, 5.5))
    roofline, bars = figure.subplots(1, 2, width_ratios=(3, 2))
    _roofline(roofline, layers, peak, bandwidth, half_duplex)
    _longest(bars, layers)
    save_figure(figure, path, dpi=120)


def _roofline(
    axes: Any, layers: Sequence[Layer], peak: int, bandwidth: float, half_duplex: bool
) -> None:
    cycles = sum(x.cycles for x in layers)
    layers = [x for x in layers if x.macs and x.cycles and x.bytes_moved]
    ridge = peak / bandwidth
    intensities = [ridge, *(_intensity(x, half_duplex) for x in layers)]
    left, right = min(intensities) / 4, max(intensities) * 4
    axes.loglog(
        [left, ridge, right],
        [left * bandwidth, peak, peak],
        color="0.3",
        label=f"{bandwidth:g} bytes and {peak:,} MACs a cycle",
    )
    for limit, (colour, marker) in _STYLES.items():
        if chosen := [x for x in layers if x.limit == limit]:
            axes.scatter(
                [_intensity(x, half_duplex) for x in chosen],
                [x.macs / x.cycles for x in chosen],
                [25 + 400 * x.cycles / cycles for x in chosen],
                colour,
                marker=marker,
                alpha=0.6,
                label=f"limited by {limit}",
            )
    counted = "loaded or stored" if half_duplex else "in the busier direction"
    axes.set(xlabel=f"MACs a byte, {counted}", ylabel="MACs a cycle")
    axes.set_title("Layers that use the array")
    axes.set_xscale("log", base=2)
    axes.set_yscale("log", base=2)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter("{x:g}")
    axes.set_xlim(left, right)
    axes.grid(which="both", alpha=0.2)
    axes.legend(loc="lower right")


def _longest(axes: Any, layers: Sequence[Layer]) -> None:
    longest = sorted(layers, key=lambda x: -x.cycles)[:_MOST_BARS]
    rows = range(len(longest))
    bars = axes.barh(rows, [x.cycles for x in longest], color=list(map(_colour, longest)))
    axes.bar_label(bars, [f"{x.utilization:.0%}, {x.limit}" for x in longest], padding=3, size=8)
    axes.set_yticks(rows, [shorten(x.name, 44) for x in longest], size=8, parse_math=False)
    axes.set(xlabel="cycles", title="The longest layers, with utilization")
    axes.margins(x=0.3)
    axes.locator_params("x", nbins=4)
    axes.invert_yaxis()


def _intensity(layer: Layer, half_duplex: bool) -> float:
    if half_duplex:
        return layer.macs / layer.bytes_moved
    return layer.macs / max(layer.bytes_stored, layer.bytes_moved - layer.bytes_stored)


def _colour(layer: Layer) -> str:
    return _STYLES[layer.limit][0]
