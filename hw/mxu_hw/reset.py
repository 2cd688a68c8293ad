"""Carrying a reset across a large chip."""

from amaranth import ClockDomain, ClockSignal, Module, ResetSignal, Signal, Value
from amaranth.lib.wiring import In, Out

from mxu_hw.block import AnyBlock, Block, add


class ResetRegister(Block):
    """`late` is `early` a cycle later, and high at power-on.

    Each is a module of its own, so that synthesis does not merge the copies of a reset into one.
    """

    def __init__(self) -> None:
        super().__init__({"early": In(1), "late": Out(1)})

    def build(self, m: Module) -> None:
        held = Signal(init=1, reset_less=True)
        m.d.sync += held.eq(self.early)
        m.d.comb += self.late.eq(held)


def add_with_late_reset(m: Module, name: str, block: AnyBlock, also: Value | int = 0) -> AnyBlock:
    """Like `add`, but the block's reset starts and ends a cycle later, at a register of its own.

    `also` is a further reason to reset it.
    """
    register = add(m, f"{name}_reset", ResetRegister())
    domain = ClockDomain(f"{name}_domain", local=True)
    m.domains += domain
    m.d.comb += [
        register.early.eq(ResetSignal() | also),
        domain.clk.eq(ClockSignal()),
        domain.rst.eq(register.late),
    ]
    return add(m, name, block, domain=domain.name)
