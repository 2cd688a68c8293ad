"""The boards' pins, clocks and resets."""

import re
from dataclasses import replace

import pytest
from amaranth import Module, ResetSignal, Signal
from amaranth.lib.wiring import In
from amaranth.sim import Simulator
from amaranth_boards.ecpix5 import ECPIX585Platform

from mxu import ConfigError
from mxu.spec.boards import PRESETS
from mxu.support.steps import require_each
from mxu_fpga import pads
from mxu_fpga.boards import all_boards, board_named
from mxu_fpga.primitives import dividers
from mxu_fpga.top import Top
from tests.support.board_rig import SMALLEST, TINY
from tests.support.paths import ROOT


def test_every_preset_has_a_board():
    assert [board_named(preset.name).preset for preset in PRESETS] == list(PRESETS)


def test_every_board_has_a_preset_and_is_in_the_manual():
    presets = {preset.name for preset in PRESETS}
    require_each(all_boards(), presets, "add it to PRESETS in host/mxu/spec/boards.py")
    named = re.findall(r"`([\w-]+)`", (ROOT / "docs/use/boards.md").read_text())
    require_each(all_boards(), named, "give it a row in docs/use/boards.md")


@pytest.mark.parametrize("name", all_boards())
def test_each_pin_but_a_memorys_data_is_a_port_of_the_top_level(name):
    board = board_named(name)
    others = set(board.pins()) - set(Top(board, "").signature.members)
    assert {port for port in others if not port.startswith("ddr3_")} <= {"sdram_dq"}


@pytest.mark.parametrize("name", all_boards())
def test_each_pin_is_used_once_and_has_a_standard(name):
    pins = board_named(name).pins().values()
    sites = [site for port in pins for site in port.sites]
    assert len(set(sites)) == len(sites)
    assert all("IO_TYPE" in port.attributes for port in pins)


def port_at(board, site):
    """By the constraints: the port that is at a site, and its settings."""
    lines = board.constraints()
    port = re.search(rf'LOCATE COMP "(.*)" SITE "{site}";', lines)[1]
    return port.partition("[")[0], re.search(rf'IOBUF PORT "{re.escape(port)}" (.*);', lines)[1]


@pytest.mark.parametrize("name", [name for name in all_boards() if name.startswith("ulx3s")])
@pytest.mark.parametrize(
    "site", ["L2", "F1"]
)  # wifi_gpio0 in ulx3s_v20.lpf, and in ulx3s_v316.lpf.
def test_the_esp32s_gpio0_is_pulled_up_and_not_driven_on_every_revision(name, site):
    port, settings = port_at(board_named(name), site)
    assert "PULLMODE=UP" in settings
    top = Top(board_named(name), "")
    assert top.signature.members[port].flow == In


def test_the_ecpix5_has_both_of_its_resets():
    board = board_named("ecpix5-45f")
    for site in "AB1", "N5":
        assert port_at(board, site) == ("button", "IO_TYPE=LVCMOS33 PULLMODE=UP")


@pytest.mark.parametrize(
    "name, levels, resets",
    [("ecpix5-45f", n, n != 0b11) for n in range(4)] + [(SMALLEST, 0, False), (SMALLEST, 1, True)],
)
def test_any_pin_of_the_button_holds_the_reset(name, levels, resets, monkeypatch):
    monkeypatch.setattr("mxu_fpga.top.pll", lambda m, oscillator, _: (oscillator, 1))
    top, m, reset = Top(board_named(name), ""), Module(), Signal()
    top._clock_and_reset(m)
    m.d.comb += reset.eq(ResetSignal())

    async def bench(context):
        context.set(top.button, levels)
        for edge in range(200):
            context.set(top.oscillator, edge % 2)
        assert context.get(reset) == resets

    simulator = Simulator(m)
    simulator.add_testbench(bench)
    simulator.run()


@pytest.mark.parametrize(
    "resource", [("button", 99), ("uart", 0), ("uart", 0, "no"), ("led", 0, "r")]
)
def test_a_resource_that_the_platform_lacks_is_named(resource):
    with pytest.raises(ConfigError, match=f"has no pins \\('{resource[0]}'"):
        replace(TINY, reset=resource).pins()


@pytest.mark.parametrize("source, clock", [(25, 25), (25, 112.5), (100, 50), (12, 96), (48, 64)])
def test_the_pll_stays_within_its_limits(source, clock):
    reference, feedback, output = dividers(source * 10**6, round(clock * 1e6))
    assert source * feedback == clock * reference
    assert source / reference >= 10
    assert 400 <= clock * output <= 800


def test_the_ecpix5s_phy_is_where_amaranth_boards_has_it_with_its_straps_pulled_up():
    pins = board_named("ecpix5-85f").pins()
    for theirs in ECPIX585Platform().resources["eth_rgmii", 0].ios:
        if theirs.name not in ("mdc", "mdio"):
            assert pins[f"eth_{theirs.name.replace('ctrl', 'ctl')}"].sites == theirs.ios[0].names
    assert pins["eth_rx_data"].attributes["PULLMODE"] == "UP"
    assert pins["eth_rst"].active_low


def test_the_colorlight_never_resets_the_phy_that_makes_its_clock():
    board = board_named("colorlight-5a-75b")
    port, settings = port_at(board, "R6")
    assert "PULLMODE=UP" in settings
    assert Top(board, "").signature.members[port].flow == In


def test_the_phys_reset_lasts_ten_milliseconds_and_then_ends_for_good():
    m, clock_hz, levels = Module(), 10_000, []
    reset = pads.phy_reset(m, clock_hz)

    async def bench(context):
        for _ in range(clock_hz // 10):
            levels.append(context.get(reset))
            await context.tick()

    simulator = Simulator(m)
    simulator.add_clock(1 / clock_hz)
    simulator.add_testbench(bench)
    simulator.run()
    assert levels == sorted(levels, reverse=True)
    assert 0.010 <= sum(levels) / clock_hz <= 0.020
