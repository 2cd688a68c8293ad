"""A small array of paired PEs under Verilator."""

import functools
import subprocess

import numpy as np

from mxu import Config
from mxu.spec.formats import bf16_bits
from mxu.support.integers import ceil_div
from mxu_hw.array.grid import slot
from mxu_hw.array.pairs import PairedArray
from mxu_hw.array.slots import back_to_back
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
    """The bits of each tile's a·w. Each is loaded behind the one before."""
    latency, columns = PairedArray(CONFIG).latency, np.arange(CONFIG.cols)
    words, starts = back_to_back(CONFIG, [(bf16_bits(a), bf16_bits(w)) for a, w in tiles])
    words += [0] * (latency + CONFIG.cols)
    size = 4 * ceil_div(slot(CONFIG).size, 32)
    feet = run(b"".join(word.to_bytes(size, "little") for word in words))
    return [
        feet[start + latency + np.arange(len(a))[:, None] + columns, columns]
        for (a, _), start in zip(tiles, starts, strict=True)
    ]


def run(slots):
    """The bits of each sum in each cycle."""
    done = subprocess.run([build()], input=slots, capture_output=True, check=True, timeout=600)
    return np.frombuffer(done.stdout, "<u4").reshape(-1, CONFIG.cols)
