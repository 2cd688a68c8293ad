"""The FPGA families: how yosys maps to each, what its cells cost, and a device to compare with."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from mxu import ToolError
from mxu_fpga import ecp5
from mxu_fpga.ecp5.loose_ends import trim_chains
from mxu_hw.block import Natives


@dataclass(frozen=True)
class Area:
    """`luts` includes those used as carry logic or as RAM. `rams` counts block RAMs."""

    luts: int = 0
    flip_flops: int = 0
    multipliers: int = 0
    rams: int = 0

    def __add__(self, other: "Area") -> "Area":
        return Area(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, count: int) -> "Area":
        return Area(*(a * count for a in astuple(self)))


FREE, LUT, FLIP_FLOP, MULTIPLIER, RAM = (
    Area(),
    Area(luts=1),
    Area(flip_flops=1),
    Area(multipliers=1),
    Area(rams=1),
)


@dataclass(frozen=True)
class Family:
    """How yosys maps to one kind of FPGA, and a `device` of that kind with its `capacity`."""

    name: str
    synth: str
    """The yosys command, less its `-top`."""
    device: str
    capacity: Area
    cells: dict[str, Area]
    """Patterns of cell types, and what one such cell takes. The first match counts."""
    natives: Natives = field(default_factory=dict)
    trim: Callable[[dict[str, Any]], None] | None = None
    """Edits each module of the mapped netlist."""

    @property
    def inferred(self) -> "Family":
        """The same family with no cell instantiated: yosys maps the portable Verilog."""
        return replace(self, natives={}, trim=None)

    def cost(self, cell_type: str) -> Area:
        for pattern, area in self.cells.items():
            if fnmatchcase(cell_type, pattern):
                return area
        raise ToolError(f"yosys made a {cell_type} cell, whose {self.name} area is not known")


_SYNTH_ECP5 = "synth_ecp5 -noflatten -nowidelut"

ECP5 = Family(
    "ecp5",
    # The eight flip-flops of a tile share one reset, so a reset of fewer is better made of LUTs.
    f"{_SYNTH_ECP5} -run :map_ffs; "
    "dfflegalize -cell $_DFF_?_ 01 -cell $_DFFE_??_ 01 -cell $_SDFF_?P?_ r -cell $_SDFFE_?P??_ r "
    f"-minsrst 8; {_SYNTH_ECP5} -run map_ffs:",
    "LFE5U-85F",
    Area(83_640, 83_640, 156, 208),
    {
        "LUT4": LUT,
        "CCU2C": LUT * 2,
        "TRELLIS_DPR16X4": LUT * 6,  # Four hold the bits; the write port blocks two more.
        "TRELLIS_COMB": LUT,
        "TRELLIS_RAMW": FREE,  # After packing, its two LUTs are cells of their own.
        "TRELLIS_FF": FLIP_FLOP,
        "MULT18X18D": MULTIPLIER,
        "*DP*16KD": RAM,
        "TRELLIS_IO": FREE,
        "DCCA": FREE,
    },
    ecp5.NATIVES,
    trim_chains,
)

ICE40 = Family(
    "ice40",
    # yosys loses a multiplier if it packs two registers after it, so it may pack none.
    "opt_clean; setattr -set keep 1 t:$mul %co3 w:* %i; synth_ice40 -noflatten -dsp",
    "iCE40UP5K",
    Area(5_280, 5_280, 8, 30),
    {
        "SB_LUT4": LUT,
        "SB_CARRY": FREE,
        "SB_DFF*": FLIP_FLOP,
        "SB_MAC16": MULTIPLIER,
        "SB_RAM40_4K*": RAM,
    },
)

XILINX = Family(
    "xilinx",
    "synth_xilinx -family xc7 -noiopad -noclkbuf",
    "XC7A100T",
    Area(63_400, 126_800, 240, 270),  # RAMs are counted in 18-kilobit halves.
    {
        "LUT?": LUT,
        "INV": LUT,
        "SRL*": LUT,
        "RAM32M": LUT * 4,
        "RAM64M": LUT * 4,
        "RAM32X1D": LUT * 2,
        "RAM64X1D": LUT * 2,
        "RAM128X1D": LUT * 4,
        "CARRY4": FREE,
        "MUXF?": FREE,
        "FD*": FLIP_FLOP,
        "DSP48E1": MULTIPLIER,
        "RAMB18E1": RAM,
        "RAMB36E1": RAM * 2,
    },
)

GOWIN = Family(
    "gowin",
    "synth_gowin -family gw2a -noflatten -nowidelut -noiopads",
    "GW2A-18",
    Area(20_736, 15_552, 48, 46),
    {
        "LUT?": LUT,
        "ALU": LUT,
        "RAM16SDP?": LUT * 6,
        "DFF*": FLIP_FLOP,
        "MULT*": MULTIPLIER,
        "*DP*B": RAM,
        "SP*": RAM,
        "VCC": FREE,
        "GND": FREE,
    },
)

FAMILIES = {family.name: family for family in (ECP5, ICE40, XILINX, GOWIN)}
