"""A small array of paired PEs under Verilator."""

import functools
import subprocess

import numpy as np

from mxu import Config
from mxu.spec.formats import bf16_bits
from mxu.support.integers import ceil_div
from mxu_hw.array.grid import slot
from mxu_hw.array.pairs import PairedArray
from mxu_sim.tools import verilator
from tests.support.harness import harness_source

CONFIG = Config(3, 5)
"""Two whole pairs of columns, and half of one."""


def build_around(verilog, flags=()):
    sources = {"design.v": verilog, "array.cpp": harness_source("array.cpp")}
    sums = ",".join(f"\\&top.sums_{col}" for col in range(CONFIG.cols))
    name = PairedArray(CONFIG).module_name
    return verilator.build_harness(name, sources, {"SUMS": sums}, flags, optimise="-O0")


@functools.cache
def build():
    return build_around(verilator.verilog_of(PairedArray(CONFIG)))


def multiply(tiles):
    """Each tile's a·w. Each is loaded behind the one before, so `a` needs `rows` rows or more."""
    (rows, cols), layout = (CONFIG.rows, CONFIG.cols), slot(CONFIG)
    latency, heights = PairedArray(CONFIG).latency, [len(a) for a, _ in tiles]
    swaps = np.cumsum([rows, *heights])
    slots = [0] * (swaps[-1] + latency + cols)

    def put(cycle, field, value):
        slots[cycle] |= value << layout[field].offset

    def packed(row):
        return int.from_bytes(bf16_bits(row).astype("<u2").tobytes(), "little")

    for (a, w), load, swap in zip(tiles, [0, *swaps], swaps[:-1], strict=False):
        put(swap, "swap", 1)
        for k, row in enumerate(w):
            put(load + k, "load", 1 << k)
            put(load + k, "weights", packed(row))
        for m, row in enumerate(a):
            put(swap + m, "activations", packed(row))
    size = 4 * ceil_div(layout.size, 32)
    feet = run(b"".join(word.to_bytes(size, "little") for word in slots))
    sums = [feet[rows + latency + col :, col][: sum(heights)] for col in range(cols)]
    return np.split(np.column_stack(sums), swaps[1:-1] - rows)


def run(slots):
    """The bits of each sum in each cycle."""
    done = subprocess.run([build()], input=slots, capture_output=True, check=True, timeout=600)
    return np.frombuffer(done.stdout, "<u4").reshape(-1, CONFIG.cols)
