"""Whole blocks on Debian's OSU library, which has full adders and latches but no clock gate."""

import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mxu import Config, ToolError
from mxu.runtime.actions import unit_actions
from mxu.spec.operands import prepare
from mxu_fpga.asic import flow
from mxu_fpga.asic.netlist import ONE
from tests.support.cells import OSU, TOY, needs_opensta, needs_osu
from tests.support.commands import command

pytestmark = [needs_osu, pytest.mark.usefixtures("in_empty_folder")]
LONG = pytest.mark.long
TINY = Config(2, 1, accumulator_depth=32)  # The shallowest accumulators that are an SRAM.
TINY_FLAGS = "--rows 2 --cols 1 --accumulator-depth 32"


def synth(flags, liberty=OSU):
    status, out, errors = command(f"synth --family asic --liberty {liberty} {flags}")
    assert status == 0, errors
    return json.loads(out) if "--json" in flags else out


@pytest.fixture(scope="module")
def unit():
    return flow.synthesize(flow.make_block("mxu", TINY), flow.Process.read([OSU]))


@needs_opensta
@pytest.mark.parametrize(
    "flags", ["", *(pytest.param(x, marks=LONG) for x in ("--inferred", "--arithmetic ieee"))]
)
def test_a_pes_period_is_what_opensta_finds(flags):
    report = synth(f"--block pe --json {flags}")
    folder = Path(report["folder"])
    (folder / "check.tcl").write_text(
        f"read_liberty {OSU}\nread_verilog gates.v\nlink_design mxu_side_by_side\n"
        "source gates.sdc\nreport_checks -digits 3 -to [all_registers -edge_triggered -data_pins]\n"
    )
    sta = ["sta", "-no_splash", "-exit", "check.tcl"]
    log = subprocess.run(sta, cwd=folder, capture_output=True, text=True, timeout=120)
    assert "Error" not in log.stdout + log.stderr
    slack = float(re.search(r"(-?[\d.]+) +slack", log.stdout)[1])
    assert abs(slack) < 0.02 * report["period_ns"]
    assert report["area_per_pe"] == report["total"]["area"] > 0


def test_no_full_adder_of_a_pe_has_a_constant_input():
    pe = flow.synthesize(flow.make_block("pe", Config()), flow.Process.read([OSU]))
    (adders,) = (group for group in pe.netlist.groups if group.cell.name == "FAX1")
    assert all((adders.pins[pin] > ONE).all() for pin in adders.cell.inputs)


def test_the_users_operands_go_through_the_gates(unit):
    a, w = np.random.default_rng(0).standard_normal((2, 5, 5))
    a[0], a[1, 1], a[2, 2], w[3, 0] = 0, np.inf, np.nan, 0
    np.savez("x.npz", a=a, w=w[:, :2])
    text = synth(f"{TINY_FLAGS} --power --a x.npz:a --w x.npz:w")
    run = flow.measure(unit, prepare(a, w[:, :2], None, "float32"))
    assert "5x5x2, with 20% of A zeros" in text and "With SRAMs" in text and "Left out" in text
    assert f"{sum(run.total) / 50:.1f} pJ, {100_000 / sum(run.total):,.0f} GFLOP/s a watt" in text


def test_zeros_stop_the_clocks_and_srams_see_only_counted_actions(unit):
    dense, zeros = (flow.measure(unit, flow.gaussian(TINY, (24, 6, 1), share)) for share in (0, 1))
    for part in "PEs: sum half", "normalisers":
        assert zeros.parts[part].clock < 0.4 * dense.parts[part].clock
        assert zeros.parts[part].switching < 0.1 * dense.parts[part].switching
    counted = unit_actions(24, 6, 1, TINY)
    for name in "accumulator_read", "accumulator_write", "queue_read", "queue_write":
        assert dense.srams[name] == pytest.approx(counted[name], rel=0.05)


def test_a_wrong_gate_is_found(unit):
    cells = unit.process.library.cells
    swapped = [
        x._replace(cell=cells["XNOR2X1"], pins=x.pins) if x.cell.name == "XOR2X1" else x
        for x in unit.netlist.groups
    ]
    with pytest.raises(ToolError, match=r"differ from the golden model|stopped before"):
        flow.measure(
            replace(unit, netlist=replace(unit.netlist, groups=swapped)), flow.gaussian(TINY)
        )


@LONG
@pytest.mark.parametrize("arithmetic", ["fused", "ieee"])
def test_the_gated_array_takes_far_less_than_the_fpgas(arithmetic):
    flags = f"--block array --rows 3 --cols 2 --arithmetic {arithmetic} --power --json"
    gated, plain = (synth(f"{flags} {more}")["power"]["pj_per_mac"] for more in ("", "--inferred"))
    assert gated < 0.7 * plain


@LONG
def test_a_library_of_five_cells_will_do():
    Path("toy.lib").write_text(TOY)
    assert "No clock is gated" in synth("--block array --rows 1 --cols 1 --power", "toy.lib")
