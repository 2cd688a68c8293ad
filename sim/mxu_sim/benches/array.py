"""The bare array, kept full: a new tile every `rows` cycles, each loaded behind the one before."""

from typing import Any

import cocotb
import numpy as np
from cocotb.triggers import ClockCycles

from mxu import golden
from mxu.spec.formats import bf16_bits
from mxu_hw.array.arrays import make_array
from mxu_hw.array.slots import back_to_back
from mxu_sim.benches.common import CONFIG, compare, dot_operands, play, random_for, start_clock
from mxu_sim.inputs import stimulus


@cocotb.test()
async def back_to_back_tiles(dut: Any) -> None:
    rng, rows, cols = random_for("array"), CONFIG.rows, CONFIG.cols
    repeats = min(max(1, 1024 // (rows * rows * cols) * 4), 32)
    kinds = stimulus.KINDS * repeats
    tiles = [
        (
            stimulus.bf16_matrix(rng, kind, (rows, rows)),
            stimulus.bf16_matrix(rng, kind, (rows, cols)),
        )
        for kind in kinds
    ]

    words = back_to_back(CONFIG, [(bf16_bits(a), bf16_bits(w)) for a, w in tiles]).words

    start_clock(dut.clk)
    if hasattr(dut, "rst"):  # Only an array with RAMs in its delay lines has one.
        dut.rst.value = 1
        await ClockCycles(dut.clk, 2)
        dut.rst.value = 0
    latency = make_array(CONFIG).latency
    # The first tile's load comes before there is any result.
    outputs = {getattr(dut, f"sums_{col}"): rows + latency + col for col in range(cols)}
    got = np.stack(await play(dut.clk, {dut.slot: words}, outputs, len(tiles) * rows), axis=1)

    for n, (a, w) in enumerate(tiles):
        expected = golden.matmul(a, w, CONFIG)
        what = f"array, tile {n} ({kinds[n]} values)"
        compare(what, got[n * rows : (n + 1) * rows], expected, dot_operands(a, w))
