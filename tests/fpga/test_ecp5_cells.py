"""The blocks that are built from the ECP5's own cells, simulated as mapped netlists."""

import subprocess

import pytest

from mxu import Config
from mxu_fpga.families import ECP5, Area
from mxu_fpga.fitting import fitted
from mxu_fpga.netlist import mapped_verilog
from mxu_hw.array.arrays import make_array
from mxu_hw.array.pairs import IN_PAIRS
from mxu_hw.array.term import TermAdder
from mxu_hw.block import SideBySide
from mxu_hw.multiplier import DoubleMultiplier
from mxu_hw.ram import RegisteredRam
from mxu_hw.verilog import to_verilog
from mxu_sim.runner.run import run_bench
from mxu_sim.runner.tops import TOPS
from mxu_sim.tools import verilator
from mxu_sim.verilated.sources import read_source
from tests.support.harness import harness_source

LONG = pytest.mark.long
# A width and a depth for each shape of block RAM, for LUT RAM, and for a RAM in two parts.
RAMS = [(40, 200), (16, 1024), (9, 2048), (4, 4096), (2, 8192), (1, 16384), (4, 16), (8, 6144)]
RAMS += [(36, 64)]  # Of LUTs, where block RAMs are short.


def with_models(top, family=ECP5):
    return read_source("ecp5.v") + read_source("ecp5_cells.v") + mapped_verilog(top, family)


def test_every_pair_of_products_every_shift_and_each_shape_of_ram():
    rams = {f"ram{depth}": RegisteredRam(width, depth) for width, depth in RAMS}
    top = SideBySide(pair=DoubleMultiplier(8), term=TermAdder(31), **rams)
    sources = {
        "design.v": with_models(top, fitted(top, ECP5, Area(multipliers=1))),
        "cells.cpp": harness_source("cells.cpp"),
        "rams.h": "".join(f"RAM(ram{depth}, {width}, {depth})\n" for width, depth in RAMS),
    }
    assert sources["design.v"].count("  MULT18X18D #(") == 1
    assert sources["design.v"].count("  DP16KD #(") == 2 + 5 + 3
    program = verilator.build_harness(top.module_name, sources)
    result = subprocess.run([program], capture_output=True, text=True, timeout=600, check=False)
    assert result.stdout == f"{129**3 + 3} cycles agree\n"


@LONG
@pytest.mark.parametrize(
    ("config", "paired"),
    [(Config(2, 2), True), (Config(2, 1), False), (Config(2, 1, "ieee"), False)],
    ids=["paired", "unpaired", "ieee"],
)
def test_the_mapped_array_equals_the_golden_model(config, paired, tmp_path):
    top = make_array(config)
    verilog = with_models(top, fitted(top, ECP5, Area(rams=ECP5.capacity.rams)) if paired else ECP5)
    outcome = run_bench("array", config, tmp_path, simulator="verilator", verilog=verilog)
    assert outcome.passed, outcome.tally.failures[0]


@LONG
@pytest.mark.parametrize("bench", ["arithmetic", "vector"])
def test_the_mapped_arithmetic_equals_its_references(bench, tmp_path):
    config = Config(16, lanes=1)
    verilog = with_models(TOPS[bench](config))
    outcome = run_bench(bench, config, tmp_path, simulator="verilator", verilog=verilog)
    assert outcome.passed, outcome.tally.failures[0]


@pytest.mark.parametrize(("rows", "cols"), [(3, 5), pytest.param(1, 4, marks=LONG)])
def test_pairing_changes_nothing_at_the_portable_arrays_ports(rows, cols, tmp_path):
    config = Config(rows, cols)
    verilog = to_verilog(make_array(config), IN_PAIRS)
    outcome = run_bench("array", config, tmp_path, verilog=verilog)
    assert outcome.passed, outcome.tally.failures[0]
