"""Mapping a block to a library's gates with yosys, each distinct module once."""

import json
import re
from pathlib import Path
from typing import Any

from mxu.support.cache import cached, digest
from mxu_fpga import yowasp
from mxu_fpga.asic.choice import Choice

SRAM = re.compile(r"mxu_ram_(?P<width>\d+)x(?P<depth>\d+)")
# A RAM with at least these is an SRAM macro. A smaller one is made of flip-flops.
SRAM_WORDS, SRAM_BITS = 32, 1024
FEWEST_GATED = 4
"""Fewer flip-flops than this do not repay a clock gate."""

_INLINED = "t:mxu_adder_* t:mxu_multiplier_* t:mxu_term_adder t:mxu_skid_*"
_ABC = "+&get,-n;&st;&dch;&nf,-R,20;&put"
_STAND_INS = """
(* blackbox *) module clock_gate(input i0, input i1, output o); endmodule
(* blackbox *) module full_adder(input i0, input i1, input i2, output o, output o1); endmodule
"""
_FULL_ADDERS = """
module \\$fa (A, B, C, X, Y);
  parameter WIDTH = 1;
  input [WIDTH-1:0] A, B, C;
  output [WIDTH-1:0] X, Y;
  genvar n;
  for (n = 0; n < WIDTH; n = n + 1)
    full_adder adder(.i0(A[n]), .i1(B[n]), .i2(C[n]), .o(Y[n]), .o1(X[n]));
endmodule

module mxu_full_adder(input x, y, z, output total, carry);
  full_adder adder(.i0(x), .i1(y), .i2(z), .o(total), .o1(carry));
endmodule
"""
# A full adder with a constant input is left to ABC, which makes less of it.
_TIED_ADDERS = """
module full_adder(input i0, i1, i2, output o, o1);
  parameter _TECHMAP_CONSTMSK_i0_ = 0, _TECHMAP_CONSTMSK_i1_ = 0, _TECHMAP_CONSTMSK_i2_ = 0;
  wire _TECHMAP_FAIL_ = !(_TECHMAP_CONSTMSK_i0_ || _TECHMAP_CONSTMSK_i1_ || _TECHMAP_CONSTMSK_i2_);
  assign {o1, o} = {i0 & i1 | (i0 ^ i1) & i2, i0 ^ i1 ^ i2};
endmodule
"""
_ADDER_LEVELS = 7
"""Of the deepest tree of full adders, a 24-bit multiplier's. A constant can pass down each."""


def script(verilog: str, top: str, choice: Choice, *, gate_clocks: bool) -> list[str]:
    srams = {x[0] for x in SRAM.finditer(verilog) if _is_sram(int(x["width"]), int(x["depth"]))}
    tidy = "opt -nosdff"  # A reset stays in the logic, where an enable can take account of it.
    no_initial_values = "setattr -unset init w:*"
    adders = ["maccmap", "opt_expr -fine", "opt_clean", "techmap -map adders.v"]
    to_gates = ["techmap", f"{tidy} -fast"]
    untied = ["techmap -map tied_adders.v", *to_gates] * _ADDER_LEVELS
    gating = f"clockgate -pos clock_gate i0:i1:o -min_net_size {FEWEST_GATED}"
    return [
        'logger -werror "Driver-driver conflict"',
        "read_verilog design.v stand_ins.v",
        *(f"blackbox {name}" for name in sorted(srams)),
        f"hierarchy -top {top}",
        "proc",
        f"flatten -noscopeinfo {_INLINED}" + ("" if choice.full_adder else " t:mxu_full_adder"),
        no_initial_values,
        "opt_clean -purge",
        *(tidy, "wreduce", "alumacc", "memory -nordff", no_initial_values, f"{tidy} -full"),
        *(adders if choice.full_adder else []),
        *to_gates,
        *(untied if choice.full_adder else []),
        "setundef -zero -undriven",
        *([gating] if gate_clocks else []),
        "dfflegalize -cell $_DFF_P_ x",
        f"abc -genlib gates.genlib -script {_ABC}",
        "opt_clean -purge",
        "setattr -unset src",
        "write_json netlist.json",
    ]


def mapped(verilog: str, top: str, choice: Choice, *, gate_clocks: bool) -> dict[str, Any]:
    """yosys's modules. Their cells are the gates of `choice.genlib()` and the `_STAND_INS`."""
    files = {
        "design.v": verilog,
        "stand_ins.v": _STAND_INS,
        "adders.v": _FULL_ADDERS,
        "tied_adders.v": _TIED_ADDERS,
        "gates.genlib": choice.genlib(),
    }
    commands = "\n".join(script(verilog, top, choice, gate_clocks=gate_clocks))

    def fill(folder: Path) -> None:
        for name, text in files.items():
            (folder / name).write_text(text)
        yowasp.yosys(commands, folder, doing="mapping to standard cells", file="synth.ys")

    key = digest([*files.values(), f"{commands}\n", yowasp.version(yowasp.YOSYS)])
    folder = cached("asic", f"{top}-{key}", fill)
    modules: dict[str, Any] = json.loads((folder / "netlist.json").read_text())["modules"]
    return modules


def _is_sram(width: int, depth: int) -> bool:
    return depth >= SRAM_WORDS and width * depth >= SRAM_BITS
