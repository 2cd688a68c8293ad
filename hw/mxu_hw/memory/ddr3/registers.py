"""The registers through which a host starts a DDR3 chip and tunes its reads."""

from amaranth import Cat, Module, Signal
from amaranth.lib.wiring import In, Out

from mxu.spec.ddr3 import BURST_SEEN, Control
from mxu_hw.block import Block
from mxu_hw.bus.control import CONTROL
from mxu_hw.memory.ddr3.ports import NOP, SETUP
from mxu_hw.streams import fires

_PAUSE_CYCLES = 16  # More than the chip needs after LOAD MODE, or a lane around a change of delay.


class Ddr3Registers(Block):
    """The registers of `Control`, through which a host starts a DDR3 chip and tunes its reads.

    It replies 16 cycles late, so that no host can be too quick for the chip.
    """

    def __init__(self) -> None:
        super().__init__({"control": In(CONTROL), "setup": Out(SETUP)})

    def build(self, m: Module) -> None:
        requests, replies, setup = self.control.requests, self.control.replies, self.setup
        request = requests.payload
        command = Signal(len(setup.address) + len(setup.bank), reset_less=True)
        waited = Signal(range(_PAUSE_CYCLES + 1))
        m.d.comb += [
            requests.ready.eq(1),
            Cat(setup.address, setup.bank).eq(command),
            replies.valid.eq(waited[-1]),
            replies.payload.data.eq(setup.state | setup.burst_seen.shift_left(BURST_SEEN)),
        ]
        with m.If(fires(replies)):
            m.d.sync += waited.eq(0)
        with m.Elif(requests.valid | waited[:-1].any()):
            m.d.sync += waited.eq(waited + 1)

        m.d.sync += [setup.command.eq(NOP), setup.tune.eq(0)]
        written = requests.valid & request.write
        with m.If(written), m.Switch(request.address[: max(Control).bit_length()]):
            with m.Case(Control.STATE):
                m.d.sync += setup.state.eq(request.data)
            with m.Case(Control.COMMAND):
                m.d.sync += Cat(command, setup.command).eq(request.data)
            with m.Case(Control.SELECT):
                m.d.sync += setup.select.eq(request.data)
            with m.Case(Control.TUNE):
                m.d.sync += setup.tune.eq(request.data)
