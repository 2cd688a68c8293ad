"""An adder whose own LUTs choose its second operand."""

from amaranth import Module

from mxu_fpga.ecp5.chains import adding_either, chain, first
from mxu_hw.arithmetic.chains import AdderOfEither


def adder_of_either(block: AdderOfEither, m: Module) -> None:
    """One LUT more than the width."""
    bits = zip(block.x, zip(*block.ys, strict=True), block.total, strict=True)
    links = [adding_either(x, block.select, ys, total) for x, ys, total in bits]
    chain(m, [first(lambda a, b: a, block.carry), *links])
