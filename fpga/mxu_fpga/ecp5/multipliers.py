"""MULT18X18D with its input and output registers, which yosys does not infer.

Its pipeline register and the ALU54B beside it stay unused, since nextpnr does not time them.
"""

from amaranth import ClockSignal, Instance, Module, Value

from mxu_fpga.ecp5.pins import inputs, outputs
from mxu_hw.multiplier import Multiplier

OPERAND_WIDTH = 18


def multiplier(block: Multiplier, m: Module) -> None:
    if max(len(block.x), len(block.y)) > OPERAND_WIDTH:
        block.build(m)
    else:
        m.submodules.dsp = _cell(block.x, block.y, block.product)


def _cell(x: Value, y: Value, product: Value) -> Instance:
    return Instance(
        "MULT18X18D",
        *inputs("A", x, OPERAND_WIDTH),
        *inputs("B", y, OPERAND_WIDTH),
        *[("i", f"C{n}", 0) for n in range(OPERAND_WIDTH)],
        *[("i", pin, 0) for pin in ("SIGNEDA", "SIGNEDB", "SOURCEA", "SOURCEB", "RST0")],
        *[("p", f"REG_{register}_CLK", "CLK0") for register in ("INPUTA", "INPUTB", "OUTPUT")],
        *outputs("P", product),
        i_CLK0=ClockSignal(),
        i_CE0=1,
    )
