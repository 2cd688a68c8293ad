"""A synthesized design as Verilog, to simulate what nextpnr is given."""

from pathlib import Path

from mxu.support.cache import cached, digest
from mxu_fpga import yowasp
from mxu_fpga.families import ECP5, Family
from mxu_fpga.synthesis import NETLIST, script, synthesize
from mxu_hw.block import Block
from mxu_hw.verilog import to_verilog

# With a wire for each bit, a simulator sees no loop where one bit of a bus feeds another.
_WRITE = f"read_json {NETLIST}; splitnets; opt_clean -purge; write_verilog -noattr cells.v"


def mapped_verilog(top: Block, family: Family = ECP5) -> str:
    """`top` as one module of ECP5 cells."""

    def fill(folder: Path) -> None:
        synthesize(top, family, folder, flatten=True)
        yowasp.yosys(_WRITE, folder, doing="writing the netlist")

    name = top.module_name
    verilog = to_verilog(top, family.natives)
    key = digest([verilog, *script(name, family), _WRITE, yowasp.version(yowasp.YOSYS)])
    cells = (cached("netlist", f"{name}-{key}", fill) / "cells.v").read_text()
    return cells.replace(".COUT(1'hx)", ".COUT()")  # nextpnr's way to say "unconnected".
