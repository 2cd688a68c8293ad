"""`mxu bitstream`."""

import json
import re
import stat
from collections import Counter
from dataclasses import asdict, replace

import pytest

from mxu import Config, ToolError
from mxu_fpga import bitstream, flow
from mxu_fpga.bitstream import BITSTREAM, Summary, build_identity
from mxu_fpga.blocks import part_of
from mxu_fpga.boards import all_boards, board_named
from mxu_fpga.clocks import clock_nets
from mxu_fpga.crossings import Way, check_crossings
from mxu_fpga.measures import CriticalPath, Timing, read_timing
from mxu_fpga.routing import read_packed
from tests.support.area import AROUND
from tests.support.board_rig import SMALLEST, TINY, command  # noqa: F401
from tests.support.builds import leave_build
from tests.support.disk import files_of_at_most
from tests.support.paths import ROOT

BOARD = TINY
QUICKEST = "colorlight-5a-75b"
USED = {
    cell: {"used": 1, "available": 2}
    for cell in ("TRELLIS_COMB", "TRELLIS_FF", "MULT18X18D", "DP16KD")
}


def timing(constraint, achieved, ours=500):
    """What `place_and_route` gives if nextpnr, and the router, find these clocks."""
    ends = {"from": {"cell": "a"}, "to": {"cell": "b"}}
    steps = [{"type": "routing", "delay": 1, **ends}]
    path = {"from": "posedge clock", "to": "posedge clock", "path": steps}
    clock = {"constraint": constraint, "achieved": achieved}
    report = {"fmax": {"clock": clock}, "critical_paths": [path]}
    own = CriticalPath("c", "d", 0, 1000 / ours)
    return {"core": read_timing(report, "clock", own, 50, 1)}, USED


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.long] * (n != QUICKEST)) for n in all_boards()]
)
def test_the_board_builds_and_meets_its_timing(name, cli, tmp_path):
    home = {"XDG_CONFIG_HOME": str(tmp_path / "config")}  # For the key.
    # `make bench` builds there too, so whichever runs second has no board to route again.
    folder = [] if name == QUICKEST else ["--folder", ROOT / "build/bench" / name]
    result = cli("bitstream", "--board", name, "--json", *folder, **home)
    assert result.returncode == 0, result.stderr
    board, report = board_named(name), json.loads(result.stdout)
    path = tmp_path / report["bitstream"]
    check_build(board, report, path)
    cells = read_packed(path.parent)["cells"]
    if board.preset.ethernet:
        check_ethernet(board, path)
        check_a_planted_crossing(cells)
    if name == QUICKEST:
        check_cells_of_the_core(cells)
        first, routed = path.read_bytes(), (path.parent / "routed.config").stat().st_mtime_ns
        again = cli("bitstream", "--board", name, "--address=192.168.1.77", **home)
        assert re.search(r"(?s)Ethernet clock +125 MHz, met.*udp:192.168.1.77", again.stdout)
        assert "not encrypted" in again.stdout
        assert path.read_bytes() != first
        assert (path.parent / "routed.config").stat().st_mtime_ns == routed


def check_cells_of_the_core(cells):
    """Of the Colorlight's. `test_synth.py` has long tests of the same at 2x2 and 16x8."""
    names = (name for name in cells if name.startswith("system.core.") and part_of(name) in AROUND)
    around = Counter(cells[name]["type"] for name in names)
    assert 8_000 < around["TRELLIS_COMB"] <= 9_000
    assert around["TRELLIS_FF"] <= 10_100
    assert (around["DP16KD"], around["MULT18X18D"]) == (30, 2)


def check_build(board, report, path):
    assert report["fmax_mhz"] >= report["clock_mhz"] == board.preset.clock_hz / 1e6
    others = {name: aim for name, (aim, fmax) in report["other_clocks"].items() if fmax >= aim}
    assert others == {clock.name: clock.megahertz for clock in board.clocks()[1:]}
    assert board.platform.device.encode() in path.read_bytes()[:100]

    # What no simulation shows: the SDRAM and links have registers in the pads, on the right edge.
    settings = (path.parent / "routed.config").read_text()
    pins = {port: len(pins.sites) for port, pins in board.pins().items()}
    registered = "ras", "cas", "we", "ba", "a", "dqm", "dq"
    outputs = sum(pins.get(f"sdram_{port}", 0) for port in registered) + pins.get("link_tx", 0)
    assert len(re.findall(r"OUTREG\.OUTREGMODE FF", settings)) == outputs
    data = pins.get("sdram_dq", 0)
    assert len(re.findall(r"FF\.INREGMODE FF", settings)) == data + pins.get("link_rx", 0)
    falling_edge = report["clock_mhz"] <= 80  # From the table in docs/internals/sdram.md.
    assert len(re.findall(r"CLKIMUX INV", settings)) == data * falling_edge

    # A pad that the design does not read is still pulled up.
    pulled_up = [port.sites for port in board.pins().values() if "UP" in port.attributes.values()]
    assert settings.count("PULLMODE UP") == sum(map(len, pulled_up))

    # Our router took the nets of the pads too. Each has at most three private wires for nextpnr.
    log = (path.parent / "nextpnr-ecp5.log").read_text()
    assert int(re.search(r"Routing (\d+) arcs", log)[1]) < 3 * sum(pins.values())


def check_ethernet(board, path):
    """The delays are LiteX's for these boards: 80 steps on the receive pins, or on one clock."""
    settings = (path.parent / "routed.config").read_text()
    delayed = settings.count(f"DELAY.DEL_VALUE {80:07b}")
    assert delayed == {"colorlight": 5, "ecpix5": 1}[board.name.partition("-")[0]]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def check_a_planted_crossing(cells):
    """The first flip-flop of a FIFO's synchroniser is bypassed."""
    found = check_crossings(cells)
    assert {Way.SYNCHRONISER, Way.FIFO} <= {crossing.way for crossing in found}
    clocked = clock_nets(cells)
    first = cells[next(x.end for x in found if x.way == Way.SYNCHRONISER and x.start in clocked)]
    for cell in cells.values():
        if (
            cell["type"] == "TRELLIS_FF"
            and cell["connections"].get("M") == first["connections"]["Q"]
        ):
            cell["connections"]["M"] = first["connections"]["M"]
    with pytest.raises(ToolError, match="change clock with no synchroniser or FIFO"):
        check_crossings(cells)


@pytest.fixture
def router(monkeypatch):
    """Replaces the tools with clocks that the test chooses."""
    monkeypatch.setattr(bitstream, "build_identity", lambda *_: "new")
    monkeypatch.setattr(bitstream, "prepare", lambda *_: {})
    return lambda clocks: monkeypatch.setattr(
        bitstream, "place_and_route", lambda *_, **__: timing(*clocks)
    )


@pytest.mark.parametrize(
    "clocks, message",
    [
        ((50, 80, 49.8), "missed its timing, with 49.8 MHz of 50"),
        ((50, 49.9), "missed its timing, with 49.9 MHz of 50 on the core clock.*another --seed"),
        ((12, 80), "aimed at 12 MHz, not 50"),
        ((50, 80), "packing the bitstream failed"),  # It finds nothing routed.
    ],
)
def test_a_failed_build_leaves_no_bitstream(router, tmp_path, clocks, message):
    leave_build(tmp_path / "build")
    router(clocks)
    with pytest.raises(ToolError, match=message):
        bitstream.build(BOARD, tmp_path / "build")
    assert not list((tmp_path / "build").glob("*.bit"))
    assert bitstream.built(tmp_path / "build") is None


def test_any_clock_that_is_missed_fails_the_build(router, tmp_path, monkeypatch):
    timings = timing(50, 80)[0] | {"Ethernet": Timing(124, 124, 125, 1, None)}
    monkeypatch.setattr(bitstream, "place_and_route", lambda *_, **__: (timings, USED))
    with pytest.raises(ToolError, match=r"124\.0 MHz of 125 on the Ethernet clock"):
        bitstream.build(BOARD, tmp_path)


def test_a_full_disk_leaves_no_bitstream(router, tmp_path):
    router((50, 80))
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    for folder in whole, cut:
        folder.mkdir()
        (folder / bitstream.ROUTED).write_text(".device LFE5U-12F\n")
    bitstream.build(BOARD, whole)
    size = (whole / BITSTREAM).stat().st_size
    with pytest.raises(ToolError, match="cut short"), files_of_at_most(size - 1):
        bitstream.build(BOARD, cut)
    assert not list(cut.glob("*.bit"))


def test_a_build_that_is_up_to_date_is_kept(tmp_path, monkeypatch):
    leave_build(tmp_path / "build")
    monkeypatch.setattr(bitstream, "build_identity", lambda *_: "0123abcd")
    assert bitstream.build(BOARD, tmp_path / "build").build == "0123abcd"
    assert (tmp_path / "build" / BITSTREAM).read_bytes() == b"earlier"


def test_the_identity_follows_design_pins_tools_and_seed(monkeypatch):
    monkeypatch.setattr(flow, "to_verilog", lambda *_: "one design")
    boards = BOARD, BOARD, replace(BOARD, seed=2), replace(BOARD, reset=("button_fire", 1))
    found = [build_identity(board) for board in boards]
    monkeypatch.setattr(flow, "to_verilog", lambda *_: "another")
    found.append(build_identity(BOARD))
    monkeypatch.setattr(flow.yowasp, "version", lambda tool: "99")
    found.append(build_identity(BOARD))
    monkeypatch.setattr(bitstream, "method", lambda: "another placer")
    found.append(build_identity(BOARD))
    assert found[0] == found[1]
    assert len(set(found)) == len(found) - 1


@pytest.mark.parametrize(
    "option, cause",
    [
        ("--mhz=60.5", "the PLL cannot make 60.5 MHz"),
        ("--baud=9000000 --mhz=50", "baud"),
        ("--lanes=3", "lanes must be a power of two"),
        ("--address=10.0.0.7", "has no Ethernet"),
        ("--board=colorlight-5a-75b --baud=9600", "has no UART"),
        ("--board=colorlight-5a-75b --address=nonsense", "nonsense"),
        ("--board=ecpix5-45f --bus-bits=32", "bus_bits must be 64 for a DDR3"),
        ("--rows=29", "29x3 fused does not fit: the LFE5U-12F has only 28 multipliers"),
    ],
)
def test_a_clock_rate_or_core_that_cannot_be_had_is_refused(command, option, cause):
    result = command("bitstream", "--board", SMALLEST, *option.split())
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert cause in line


def test_flags_change_only_their_part_of_the_boards_core(command, monkeypatch):
    summary = Summary(board="b", build="new", clock_mhz=50, fmax_mhz=60, area={})
    monkeypatch.setattr(bitstream, "build", lambda *_: summary)
    flags = "--board=ulx3s-85f", "--rows=8", "--accumulator-depth=1024", "--lanes=1", "--json"
    core = Config(8, 8, accumulator_depth=1024, lanes=1, bus_bits=32, scratchpad_kib=128)
    assert json.loads(command("bitstream", *flags).stdout)["config"] == asdict(core)
