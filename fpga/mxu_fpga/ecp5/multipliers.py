"""MULT18X18D with its input and output registers, which yosys does not infer.

Its pipeline register and the ALU54B beside it stay unused, since nextpnr does not time them.
"""

from amaranth import Cat, ClockSignal, Const, Instance, Module, Signal, Value

from mxu_fpga.ecp5.pins import inputs, outputs
from mxu_hw.adders import minus
from mxu_hw.multiplier import DoubleMultiplier, Multiplier
from mxu_hw.pipeline import Pipeline

OPERAND_WIDTH = 18


def multiplier(block: Multiplier, m: Module) -> None:
    if max(len(block.x), len(block.y)) > OPERAND_WIDTH:
        block.build(m)
    else:
        m.submodules.dsp = _cell(block.x, block.y, block.product)


def double_multiplier(block: DoubleMultiplier, m: Module) -> None:
    """One cell gives x·(y₁·2¹⁰ + y₀), in which the two products overlap by six bits.

    From bit 10 up, that is x·y₁ + h, where h is the top six bits of x·y₀. The top two bits of x
    and y₀ put h in a range of 32, from a `floor` of 0, 16 or 32. Take away the floor and the low
    five bits of x·y₁, which are cheap in LUTs, and h - floor is left in the low five bits with
    the rest of x·y₁ above it.
    """
    if block.width != 8:
        block.build(m)
        return
    x, (y0, y1) = block.x, block.y
    both = Signal(26)
    m.submodules.dsp = _cell(x, Cat(y0, Const(0, 2), y1), both)

    p = Pipeline()
    large = x[6] & y0[6]  # Both are 1.5 or more.
    p.stage(
        units=_low_product(x[:2], y1[:2], 4),
        fours=(_low_product(x[:3], y1[2:5], 3) + _low_product(x[2:5], y1[:2], 3))[:3],
        floor=Cat(x[7] & y0[7] & ~large, large),
    )
    low = Cat(p.units[:2], (p.units[2:] + p.fours)[:3])
    p.stage(known=Cat(low[:4], (low[4] + p.floor)[:2]))

    rest = minus(p, "separation", both[10:], p.known)
    p.stage(
        product_0=Cat(both[:10], rest[:4], (rest[4] + p.floor)[:2]),
        product_1=Cat(p.known[:4], p.known[4] ^ p.floor[0], rest[5:]),
    )
    p.drive(block.products[0], p.product_0)
    p.drive(block.products[1], p.product_1)
    p.build(m)


def _low_product(x: Value, y: Value, width: int) -> Value:
    """The low `width` bits of `x * y`, in LUTs."""
    total = Const(0, width)
    for n, taken in enumerate(y):
        total = (total + (x & taken.replicate(len(x))).shift_left(n))[:width]
    return total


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
