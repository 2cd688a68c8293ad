"""The exported Verilog, and the same hardware as a plain Amaranth component."""

import re
import subprocess

import numpy as np
import pytest
from amaranth.back import rtlil
from amaranth.sim import Simulator

from mxu import Config, golden
from mxu.spec.formats import bf16_bits, to_bf16
from mxu_fpga import yowasp
from mxu_hw import Finish, Mxu, Start
from mxu_hw.arithmetic.formats import Exponent
from mxu_hw.array.weights import ShadowWeights
from mxu_hw.block import SideBySide
from mxu_hw.core.axi import AxiCore
from mxu_hw.export.bundle import files
from mxu_hw.export.design import Design
from mxu_hw.export.netlist import cleaned
from mxu_hw.unit.axi import AxiMxu
from mxu_hw.verilog import to_verilog
from mxu_sim.tools import toolchain
from mxu_sim.tools.verilator import verilog_of
from tests.support.cores import ODD
from tests.support.manual import example
from tests.support.paths import ROOT


def test_the_export_is_reproducible_standalone_verilog_2005(cli, tmp_path):
    for seed in "1", "2":
        cli("verilog", "--rows=3", "--cols=5", "-o", f"out {seed}", PYTHONHASHSEED=seed)
    text = (tmp_path / "out 1/mxu.v").read_text()
    assert text == (tmp_path / "out 2/mxu.v").read_text()
    assert str(ROOT) not in text and ".py" not in text and "`include" not in text

    modules = re.findall(r"(?m)^module (\S+)\(", text)
    assert all(re.fullmatch(r"mxu(_[a-z0-9]+)*", name) for name in modules)
    pes = {name for name in modules if name.endswith("_pe")}
    assert pes == {"mxu_scale_pe", "mxu_sum_pe", "mxu_lone_sum_pe"}

    icarus = toolchain.require(toolchain.ICARUS)
    command = [icarus.path, "-g2005", "-s", "mxu", "-o", "a.out", "out 1/mxu.v"]
    subprocess.run(command, cwd=tmp_path, env=icarus.environment(), check=True, timeout=300)


def test_the_core_exports_with_conventional_names(cli, tmp_path):
    design = Design(AxiCore(ODD), verilog_of(AxiCore(ODD)))
    cli(*design.command.split()[1:], PYTHONHASHSEED="1")
    assert all((tmp_path / "DIR" / name).read_text() == t for name, t in files(design).items())
    text = (tmp_path / "DIR/mxu_core.v").read_text()
    assert all(
        re.fullmatch(r"mxu(_[a-z0-9]+)*", n) for n in re.findall(r"(?m)^module (\S+)\(", text)
    )
    ports = re.search(r"module mxu_core\((.*?)\);", text, re.DOTALL)[1]
    assert {"aclk", "irq", "m_axi_awlen", "m_axi_bid", "s_axil_wstrb"} < set(
        re.findall(r"\w+", ports)
    )


def test_the_ports_are_as_documented():
    top = re.search(r"(?s)module mxu\(.*?endmodule", to_verilog(AxiMxu(Config(3, 5))))[0]
    ports = {
        name: (direction, int(high or 0) + 1)
        for direction, high, name in re.findall(r"(input|output) (?:\[(\d+):0\] )?(\w+);", top)
    }
    expected = {"aclk": ("input", 1), "aresetn": ("input", 1)}
    expected |= {"idle": ("output", 1), "errors": ("output", 4)}
    streams = {"s_axis_cmd": 32, "s_axis_w": 80, "s_axis_a": 48, "s_axis_c": 160, "m_axis_y": 160}
    for prefix, width in streams.items():
        along, against = ("input", "output") if prefix[0] == "s" else ("output", "input")
        expected |= {f"{prefix}_tdata": (along, width), f"{prefix}_tready": (against, 1)}
        expected |= {f"{prefix}_tvalid": (along, 1), f"{prefix}_tlast": (along, 1)}
    assert ports == expected


@pytest.mark.parametrize("top", [AxiMxu(Config(2, 2)), AxiCore(ODD)], ids=["mxu", "core"])
def test_there_is_no_latch_and_no_path_from_an_input_to_an_output(top, tmp_path):
    (tmp_path / "mxu.v").write_text(cleaned(verilog_of(top)))
    script = (
        f"read_verilog mxu.v; hierarchy -top {top.module_name}; proc; "
        "select -assert-none t:$*latch* t:$sr; flatten; opt_clean; "
        "splitnets; splitcells; opt_clean; "
        "select -assert-none i:* %coe* o:* %i"
    )
    yowasp.yosys(script, tmp_path, doing="checking", timeout=900)


def test_two_blocks_cannot_share_a_module_name():
    with pytest.raises(NameError, match="both called mxu_unit"):
        to_verilog(SideBySide(small=Mxu(Config(1, 1)), large=Mxu(Config(2, 1))))


def test_the_unit_runs_in_amaranths_own_simulator():
    unit = Mxu(Config(2, 2, accumulator_depth=4))
    got = []

    def source(stream, beats):
        async def send(ctx):
            for n, beat in enumerate(beats):
                ctx.set(stream.payload, {"data": beat, "last": n == len(beats) - 1})
                ctx.set(stream.valid, 1)
                await ctx.tick().until(stream.ready)
            ctx.set(stream.valid, 0)

        return send

    async def sink(ctx):
        ctx.set(unit.results.ready, 1)
        for _ in range(2 * unit.latency):
            *_, valid, beat = await ctx.tick().sample(unit.results.valid, unit.results.payload)
            got.extend([list(beat.data)] * valid)

    simulator = Simulator(unit)
    simulator.add_clock(1e-8)
    for stream, beats in [
        (unit.commands, [{"start": Start.NOTHING, "finish": Finish.FP32}]),
        (unit.activations, bf16_bits(np.float32([[1, 2], [3, 4]])).tolist()),
        (unit.weights, bf16_bits(np.float32([[5, 6], [7, 8]])).tolist()),
    ]:
        simulator.add_testbench(source(stream, beats), background=True)
    simulator.add_testbench(sink)
    simulator.run()
    assert np.uint32(got).view(np.float32).tolist() == [[19, 22], [43, 50]]


def test_the_unit_is_a_component_of_another_design():
    colours, rng = example("colour_converter"), np.random.default_rng(0)
    lines = [np.array([[1.0, 1, 1], [1, 0, 0]]), rng.random((1, 3)), rng.random((20, 3))]
    converted = colours.simulate(lines)
    np.testing.assert_allclose(converted[0], [[1, 0, 0], [0.299, -0.169, 0.5]], atol=0.005)
    for line, got in zip(lines, converted, strict=True):
        expected = to_bf16(golden.matmul(line, colours.BT_601, colours.CONFIG))
        np.testing.assert_array_equal(got, expected)
    assert "module \\top.unit.array" in rtlil.convert(colours.ColourConverter())


@pytest.mark.long
@pytest.mark.parametrize(("arithmetic", "columns"), [("fused", 64), ("ieee", 128)])
def test_the_largest_unit_generates(arithmetic, columns):
    text = to_verilog(AxiMxu(Config(128, 128, arithmetic)))

    def instances(name):
        return {int(number) for number in re.findall(rf" {name}_(\d+) +\($", text, re.MULTILINE)}

    assert instances("pe") == set(range(128))
    assert instances("col") == set(range(columns))


def test_one_row_of_shadow_weights_has_no_empty_vector():
    assert "[-1:0]" not in to_verilog(ShadowWeights(Config(1, 1), Exponent, 9, 0))
