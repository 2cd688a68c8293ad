"""Getting flits from one core's clock to another's: a whole flit at a time, or four bits."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from mxu.spec.pod import (
    FLIT_CYCLES,
    NIBBLE_BITS,
    NIBBLE_CYCLES,
    RATE_BITS,
    SLOWEST_RATE,
    flit_nibbles,
)
from mxu_hw.arithmetic.integers import times
from mxu_hw.block import Block
from mxu_hw.crossing import Crossing, synchronised
from mxu_hw.delay import past
from mxu_hw.pod.flits import flit, flits
from mxu_hw.streams import new_stream

_MARK = Const(0b10, 2)  # With a flit's kind, it makes up the first nibble.
_HUNT_FLITS = 256  # Flits with no sound frame, after which the receiver tries the next nibble.


def wires(width: int) -> wiring.Signature:
    """One end of a cable. Each direction has a strobe, which its sender drives with its data."""
    return wiring.Signature(
        {"tx_strobe": Out(1), "tx_data": Out(width), "rx_strobe": In(1), "rx_data": In(width)}
    )


class WideCable(Block):
    """One end of a cable between cores on one chip, which carries a whole flit at a time.

    `tx_strobe` rises a cycle after each flit, and clocks the far end. Neither direction can stall.
    It sends `rate` / 65,536 flits a cycle, but never more than one in two cycles. The far end's
    clock may be anything faster than the flits.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(
            {
                "flits": In(flits(width)),
                "rate": In(RATE_BITS),
                "wires": Out(wires(flit(width).size)),
            }
        )

    def build(self, m: Module) -> None:
        link, cable = self.flits, self.wires
        m.d.comb += link.take.eq(_pace(m, self.rate, symbols=1, cycles=FLIT_CYCLES))
        m.d.sync += cable.tx_strobe.eq(~link.take)
        with m.If(link.take):
            m.d.sync += cable.tx_data.eq(link.leaving)

        strobed = new_stream("strobed", len(cable.rx_data))
        arriving = Crossing(m, "far", cable.rx_strobe).inward("arriving", strobed)
        m.d.comb += [
            strobed.valid.eq(1),
            strobed.payload.eq(cable.rx_data),
            arriving.ready.eq(1),
            link.arriving.eq(arriving.payload),
            link.arrived.eq(arriving.valid),
        ]


class PinCable(Block):
    """One end of a cable between boards: each way, four wires and a strobe that flips per nibble.

    The receiver samples all five with its own clock, so a nibble lasts at least three cycles. It
    takes the data as it was two samples before the strobe next flipped, when that has had longest
    to settle. So the data may lead the strobe by up to a cycle, and lag it by all but two cycles
    of a nibble's time.

    A flit's first nibble has a mark. The receiver skips nibbles until it finds one, and skips one
    more if that leads to no sound frame.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(
            {"flits": In(flits(width)), "rate": In(RATE_BITS), "wires": Out(wires(NIBBLE_BITS))}
        )

    def build(self, m: Module) -> None:
        nibbles = flit_nibbles(self.width)
        layout = data.StructLayout({"mark": len(_MARK), "kind": 2, "data": self.width})
        self._transmit(m, layout, nibbles)
        self._receive(m, layout, nibbles)

    def _transmit(self, m: Module, layout: data.StructLayout, nibbles: int) -> None:
        link, cable = self.flits, self.wires
        tick = _pace(m, self.rate, symbols=nibbles, cycles=NIBBLE_CYCLES)
        shifter, turn = Signal(layout.size), Signal(nibbles, init=1)
        m.d.sync += link.take.eq(tick & turn[0])
        with m.If(link.take):
            m.d.sync += shifter.eq(Cat(_MARK, link.leaving.kind, link.leaving.data))
        with m.Elif(tick):
            m.d.sync += [cable.tx_data.eq(shifter), cable.tx_strobe.eq(~cable.tx_strobe)]
            m.d.sync += [shifter.eq(shifter[NIBBLE_BITS:]), turn.eq(turn.rotate_left(1))]

    def _receive(self, m: Module, layout: data.StructLayout, nibbles: int) -> None:
        link, cable = self.flits, self.wires
        strobe = synchronised(m, "strobe", cable.rx_strobe)
        nibble = past(m, "nibble", synchronised(m, "data", cable.rx_data), 3)
        flipped = past(m, "flipped", strobe != past(m, "strobe", strobe), reset=True)

        gathered, turn = Signal(layout, reset_less=True), Signal(nibbles, init=1)
        fruitless = Signal(range(_HUNT_FLITS + 1))
        m.d.sync += link.arrived.eq(flipped & turn[-1])
        m.d.comb += [link.arriving.kind.eq(gathered.kind), link.arriving.data.eq(gathered.data)]
        with m.If(link.arrived):
            m.d.sync += fruitless.eq(fruitless + 1)
        with m.If(link.sound | flipped & turn[0] & fruitless[-1]):
            m.d.sync += fruitless.eq(0)
        with m.If(flipped):
            m.d.sync += gathered.eq(Cat(gathered.as_value()[NIBBLE_BITS:], nibble))
            with m.If(~turn[0] | (nibble[: len(_MARK)] == _MARK) & ~fruitless[-1]):
                m.d.sync += turn.eq(turn.rotate_left(1))


def _pace(m: Module, rate: Value, *, symbols: int, cycles: int) -> Signal:
    """Pulses `symbols` times for each flit of `rate`, and never sooner than every `cycles`."""
    fastest = (1 << RATE_BITS) // cycles
    wanted = Mux(rate < SLOWEST_RATE, SLOWEST_RATE, rate)
    wanted = past(m, "rate", wanted, reset=True)
    wanted = past(m, "wanted", times(wanted, symbols), reset=True)
    step, phase, tick = Signal(RATE_BITS), Signal(RATE_BITS), Signal()
    m.d.sync += [step.eq(Mux(wanted > fastest, fastest, wanted)), Cat(phase, tick).eq(phase + step)]
    return tick
