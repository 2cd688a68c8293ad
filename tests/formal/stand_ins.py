"""What takes the place of a block: a family's own version, or a simpler one proved elsewhere."""

from amaranth.asserts import AnySeq
from amaranth.lib.wiring import Out

from mxu_fpga.ecp5 import NATIVES
from mxu_hw.delay import past
from mxu_hw.streams import forward

FAMILIES = {"portable": {}, "ecp5": NATIVES}
"""Blocks as each family builds them. The ECP5's cells are those of the netlist simulations."""


def anything(block, m):
    """Outputs that are free in every cycle, so it can do all that the block can."""
    for flow, port in block.ports().values():
        if flow == Out:
            m.d.comb += port.eq(AnySeq(len(port)))


def chain(block, m):
    """A `Delay` as plain flip-flops, which need no reset."""
    m.d.comb += block.late.eq(past(m, "tap", block.early, block.cycles))


def wire(block, m):
    """A `Skid` that holds nothing, and so passes the same beats in the same order."""
    forward(m, block.incoming, block.outgoing)


def two_multipliers(block, m):
    """A `DoubleMultiplier` that shares nothing."""
    for y, product in zip(block.y, block.products, strict=True):
        m.d.comb += product.eq(past(m, "product", block.x * y, block.latency))


def exclusive_or(block, m):
    """As slow as an `Fp32Adder`, and shows every bit of each operand."""
    total = block.x.as_value() ^ block.y.as_value()
    m.d.comb += block.total.eq(past(m, "total", total, block.latency))
