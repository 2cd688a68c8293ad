"""Blocks built from the ECP5's own cells, where yosys would not find the best way to use them."""

from mxu_fpga.ecp5.multipliers import multiplier
from mxu_fpga.ecp5.rams import registered_ram
from mxu_hw.block import Natives
from mxu_hw.multiplier import Multiplier
from mxu_hw.ram import RegisteredRam

NATIVES: Natives = {Multiplier: multiplier, RegisteredRam: registered_ram}
