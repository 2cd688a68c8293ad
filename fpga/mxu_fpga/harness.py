"""Fitting a block with hundreds of ports onto three pins, so that it can be placed and timed."""

from amaranth import Cat, ClockSignal, Module, Signal
from amaranth.lib.wiring import In, Out

from mxu_fpga.blocks import DESIGN
from mxu_hw.block import Block, add


class Harness(Block):
    """Gives every input of `block` a register of its own, and every output too.

    The inputs' registers form a shift register. The outputs' are folded into a second one by XOR,
    so every bit reaches a pin and nothing can be optimised away.
    """

    def __init__(self, block: Block) -> None:
        self._block = block
        super().__init__({"serial_in": In(1), "serial_out": Out(1)})

    def build(self, m: Module) -> None:
        ports = add(m, DESIGN, self._block).ports()
        if "aclk" in ports:
            m.d.comb += ports.pop("aclk")[1].eq(ClockSignal())
        inputs = Cat(signal for flow, signal in ports.values() if flow == In)
        outputs = Cat(signal for flow, signal in ports.values() if flow == Out)

        driving = Signal(len(inputs), reset_less=True)
        captured = Signal(len(outputs), reset_less=True)
        folded = Signal(len(outputs), reset_less=True)
        m.d.sync += [
            driving.eq(Cat(self.serial_in, driving)),
            captured.eq(outputs),
            folded.eq(folded.shift_left(1) ^ captured),
        ]
        m.d.comb += [inputs.eq(driving), self.serial_out.eq(folded[-1])]
