"""The table and the picture of docs/learn/why-systolic.md, from counted actions.

usage: python benchmarks/reuse.py [PICTURE]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from mxu import Config, EnergyTable
from mxu.runtime.actions import operand_bytes, unit_actions, unit_idling
from mxu.spec.isa.instructions import Address, Matmul

SIDE, TABLE = 512, EnergyTable()
SIDES = [1 << n for n in range(8)]
MACS = SIDE**3
COLOURS = {
    "Arithmetic and clocks": "#0072b2",
    "Partial sums, to and from SRAM": "#009e73",
    "A, from SRAM": "#e69f00",
    "W, from SRAM": "#d55e00",
}


def on_array(side):
    """pJ a multiply-accumulate, for each of `COLOURS`."""
    config = Config(side, side)
    a, w, _, y = operand_bytes(Matmul(a=Address(), w=Address(), m=SIDE, k=SIDE, n=SIDE), config)
    unit = TABLE.energy(
        unit_actions(SIDE, SIDE, SIDE, config) + unit_idling(MACS // side**2, config)
    )
    sums = 1e12 * unit.on_chip + y * TABLE.scratchpad_write
    read = [size * TABLE.scratchpad_read for size in (a, w)]
    return np.array([1e12 * (unit.arithmetic + unit.idle), sums, *read]) / MACS


def with_no_reuse():
    """A 1×1 array that does not even keep its weight."""
    arithmetic, sums, a, _ = on_array(1)
    return np.array([arithmetic + TABLE.weight * (1 - 1 / SIDE), sums, a, a])


def draw(path, rows):
    figure = Figure((9, 4.6), layout="constrained")
    axes, ends = figure.subplots(), np.zeros(len(rows))
    for (label, colour), heights in zip(COLOURS.items(), np.array([*rows.values()]).T, strict=True):
        bars = axes.bar(
            [x.replace(" from", "\nfrom") for x in rows],
            heights,
            bottom=ends,
            label=label,
            color=colour,
        )
        ends += heights
    axes.bar_label(bars, [f"{end:.0f}" for end in ends], padding=2)
    axes.set(ylabel="pJ a multiply-accumulate", ylim=(0, 1.08 * ends.max()))
    axes.set_title(f"One {SIDE}×{SIDE}×{SIDE} product, modelled at 130 nm")
    axes.legend(reverse=True, frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main():
    rows = {"All from SRAM": with_no_reuse()} | {f"{n}×{n}": on_array(n) for n in SIDES}
    print("| Array |", " | ".join(COLOURS), "| Total |\n|---|" + "--:|" * (len(COLOURS) + 1))
    for name, parts in rows.items():
        print(f"| {name} |", " | ".join(f"{x:.1f}" for x in (*parts, parts.sum())), "|")
    for path in sys.argv[1:]:
        draw(path, rows)


if __name__ == "__main__":
    main()
