"""The vector datapath against its model."""

import re

import pytest

from mxu import Config
from mxu.spec.isa.instructions import Operation
from mxu.spec.vector import latency
from mxu_hw.vector.datapath import VectorDatapath
from mxu_hw.verilog import to_verilog
from mxu_sim.runner.run import run_bench


@pytest.mark.parametrize("lanes", [1, 2, 4, 8, 16, 32, 64])
def test_the_stated_latencies_are_those_of_the_hardware(lanes):
    datapath = VectorDatapath(lanes)
    for operation in Operation:
        step = f"state the latency of {operation} in host/mxu/spec/vector/timing.py"
        assert latency(operation, lanes) == datapath.latency(operation), step


def passes(lanes, folder, **options):
    outcome = run_bench("vector", Config(lanes=lanes), folder / "vector", **options)
    assert outcome.passed, outcome.tally.failures[0]
    assert outcome.tally.compared > 0


@pytest.mark.parametrize("lanes", [2, *(pytest.param(n, marks=pytest.mark.long) for n in (1, 8))])
def test_the_bench_with_every_register_unknown_at_first(lanes, tmp_path):
    verilog = to_verilog(VectorDatapath(lanes))
    verilog, stripped = re.subn(r"(?m)^(\s*reg .*?) = .*;$", r"\1;", verilog)
    assert stripped > 100
    passes(lanes, tmp_path, verilog=verilog, seed=lanes)


@pytest.mark.long
@pytest.mark.parametrize("lanes", [4, 64])
def test_the_bench_on_each_simulator(lanes, simulator, tmp_path):
    passes(lanes, tmp_path, simulator=simulator, seed=lanes)
