"""The checks on what nextpnr wrote. Each fault is planted in a small design that it routes."""

import copy
import re

import pytest

from mxu import ToolError
from mxu_fpga import checks, routing, yowasp
from mxu_fpga.clocks import Clock
from mxu_fpga.crossings import check_crossings
from mxu_fpga.router import nets
from mxu_fpga.synthesis import NETLIST
from tests.support.netlists import ONE_CLOCK, SMALL

EVERY_KIND_OF_LUT = """
module top(input clock, in, output out);
  reg [63:0] bits;
  reg [3:0] memory [0:15];
  reg [15:0] sum, product;
  reg [7:0] mixed;
  reg [3:0] word;
  wire [15:0] raw = bits[47:40] * bits[55:48];
  always @(posedge clock) begin
    bits <= {bits, in};
    if (bits[8]) memory[bits[3:0]] <= bits[7:4];
    word <= memory[bits[12:9]];
    sum <= bits[28:13] - bits[44:29];
    mixed <= bits[63:56] & ~bits[23:16] | bits[7:0] & (bits[15:8] ^ bits[63:56]);
    product <= raw & ~bits[15:0];
  end
  assign out = ^{word, sum, mixed, product};
endmodule
"""
SKEWED_CLOCKS = """
module top(input clock, in, output out);
  wire [8:0] delayed;
  assign delayed[0] = clock;
  for (genvar n = 0; n < 8; n = n + 1)
    (* keep *) LUT4 #(.INIT(16'haaaa)) buffer(
      .A(delayed[n]), .B(1'b0), .C(1'b0), .D(1'b0), .Z(delayed[n + 1]));
  reg first, second, third, fourth;
  always @(posedge clock) {fourth, second, first} <= {third, first, in};
  always @(posedge delayed[8]) third <= second;
  assign out = fourth;
endmodule
"""


def pack(verilog, folder):
    (folder / "top.v").write_text(verilog)
    script = f"read_verilog -sv top.v; synth_ecp5 -nowidelut -top top -json {NETLIST}"
    yowasp.yosys(script, folder, doing="synthesis", timeout=600)
    routing.pack(folder, SMALL)
    return routing.read_packed(folder)


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    return pack(EVERY_KIND_OF_LUT, tmp_path_factory.mktemp("packed"))


@pytest.fixture(scope="module")
def routed(packed, tmp_path_factory):
    module, folder = copy.deepcopy(packed), tmp_path_factory.mktemp("routed")
    routing.place_and_route(module, folder, SMALL, ONE_CLOCK, seed=1)
    return module, (folder / routing.ROUTED).read_text()


def edited(routed, mode, pins, edit):
    """Each tile's settings after an `edit`, for a cell of this mode with nets on these pins."""
    module, settings = routed
    for cell in module["cells"].values():
        kind = cell["parameters"].get("MODE", "LOGIC") if "COMB" in cell["type"] else cell["type"]
        if kind == mode and all(cell["connections"].get(pin) for pin in pins):
            site = re.match(r"X(\d+)/Y(\d+)/SLICE(.)\.K?(\d?)", cell["attributes"]["BEL"])
            tile = re.search(rf"(?s)\.tile R{site[2]}C{site[1]}:PLC2\n.*?\n\n", settings)[0]
            position = 2 * "ABCD".index(site[3]) + int(site[4] or 0)
            return settings.replace(tile, edit(tile, position))
    raise AssertionError(f"the design has no {mode} cell")


def crossed(first, second):
    """Two inputs get each other's wires, and the table stays."""

    def edit(tile, n):
        other = {first: second, second: first}
        return re.sub(rf"arc: ([{first}{second}]){n} ", lambda m: f"arc: {other[m[1]]}{n} ", tile)

    return edit


def flipped(entry):
    def edit(tile, n):
        name = f"SLICE{'ABCD'[n // 2]}.K{n % 2}.INIT "
        at = tile.index(name) + len(name) + 15 - entry
        return tile[:at] + "10"[int(tile[at])] + tile[at + 1 :]

    return edit


def opened(tile, n):
    return re.sub(rf"arc: [A-D]{n} .*\n", "", tile)


@pytest.mark.parametrize(
    "mode, pins, edit, fault",
    [
        ("LOGIC", "ABCD", flipped(6), "computes another function"),
        ("LOGIC", "ABCD", opened, "computes another function"),
        ("CCU2", "AB", crossed("A", "C"), "a net from outside its pair"),
        ("CCU2", "AB", flipped(12), "computes another function"),
        ("CCU2", "AB", flipped(1), "computes another function"),  # This one is only in the carry.
        ("DPRAM", "ABCD", crossed("A", "B"), "reads another address"),
        ("TRELLIS_RAMW", ["A0", "B0"], crossed("A", "B"), "writes another address"),
    ],
)
def test_a_wrong_lut_is_found(routed, mode, pins, edit, fault):
    with pytest.raises(ToolError, match=f"1 of the LUTs wrong: .* {fault}"):
        checks.check_luts(routed[0], edited(routed, mode, pins, edit))


@pytest.mark.parametrize(
    "mode, fault", [("CCU2", "a net from outside its pair"), ("DPRAM", "reads another address")]
)
@pytest.mark.long
def test_a_router_that_swaps_too_freely_fails_the_build(packed, tmp_path, monkeypatch, mode, fault):
    monkeypatch.setitem(nets._STRAYING, mode, 0b11)
    with pytest.raises(ToolError, match=fault):
        routing.place_and_route(copy.deepcopy(packed), tmp_path, SMALL, ONE_CLOCK, seed=1)


@pytest.mark.long
def test_a_hold_violation_fails_the_build(tmp_path):
    skewed, clocks = pack(SKEWED_CLOCKS, tmp_path), [Clock("early", 100), Clock("late", 100)]
    # nextpnr finds one, but it is the harmless path from the late clock to the early one.
    with pytest.raises(ToolError, match="violates 1 of its hold times"):
        routing.place_and_route(skewed, tmp_path, SMALL, clocks, seed=1)
    with pytest.raises(ToolError, match="2 of the design's paths change clock"):
        check_crossings(skewed["cells"])
