"""Sealing each frame with its sender's state and a CRC, and checking those at the far end."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib.crc.catalog import CRC32_ISO_HDLC
from amaranth.lib.wiring import In, Out

from mxu.spec.isa.registers import RUN_BITS
from mxu_hw.block import Block, add
from mxu_hw.delay import past, taps
from mxu_hw.pod.flits import CRC_BITS, Kind, State, flit


class FrameCrc(Block):
    """`crc` is Ethernet's, of the flits that were `valid` since the last CHECK, low bit first.

    It takes a flit a cycle, and `crc` includes it a cycle later.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__({"flit": In(flit(width)), "valid": In(1), "crc": Out(CRC_BITS)})

    def build(self, m: Module) -> None:
        bits = self.flit.as_value()
        crc = CRC32_ISO_HDLC(data_width=len(bits))
        remainder = Signal(CRC_BITS, init=CRC32_ISO_HDLC.initial_crc)
        mixed = Signal(len(bits))
        m.d.comb += [mixed.eq(bits ^ remainder), self.crc.eq(remainder ^ CRC32_ISO_HDLC.xor_output)]

        # A flit is wider than the remainder, so all of that leaves, and each bit adds a pattern.
        patterns = [crc.compute([1 << n]) ^ crc.compute([0]) for n in range(len(bits))]
        masks = (
            sum((p >> bit & 1) << n for n, p in enumerate(patterns)) for bit in range(CRC_BITS)
        )
        with m.If(self.valid & (self.flit.kind == Kind.CHECK)):
            m.d.sync += remainder.eq(remainder.init)
        with m.Elif(self.valid):
            m.d.sync += remainder.eq(Cat((mixed & mask).xor() for mask in masks))


class Sealer(Block):
    """Fills in the STATE and CHECK flits of `blank`, with no delay.

    A frame carries the `run` in which it began, so that none passes for the next program's.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        layout = flit(width)
        super().__init__(
            {"blank": In(layout), "state": In(State), "leaving": Out(layout), "take": In(1)}
        )

    def build(self, m: Module) -> None:
        crc = add(m, "crc", FrameCrc(self.width))
        run, state, kind = Signal(RUN_BITS), Signal(State), self.blank.kind
        with m.If(self.take & (kind == Kind.CHECK)):
            m.d.sync += run.eq(self.state.run)
        m.d.comb += [state.eq(self.state), state.run.eq(run)]
        stated = self.blank.data | Mux(kind == Kind.STATE, state, 0)
        m.d.comb += [
            self.leaving.kind.eq(kind),
            self.leaving.data.eq(stated | Mux(kind == Kind.CHECK, crc.crc, 0)),
        ]
        # The cycle after a take is free, and the CRC is not needed until the one after that.
        m.d.comb += [
            crc.flit.eq(past(m, "taken", self.leaving)),
            crc.valid.eq(past(m, "took", self.take, reset=True)),
        ]


class Checker(Block):
    """Passes flits on two cycles later. With a CHECK, `sound` says that the frame's CRC is right.

    `state` is then that frame's, and `ours` says that it has this `run`.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        layout = flit(width)
        super().__init__(
            {"arriving": In(layout), "arrived": In(1), "run": In(RUN_BITS)}
            | {"checked": Out(layout), "valid": Out(1)}
            | {"sound": Out(1), "state": Out(State), "ours": Out(1)}
        )

    def build(self, m: Module) -> None:
        crc = add(m, "crc", FrameCrc(self.width))
        _, first, second = taps(m, "flit", self.arriving, 2)
        valid = taps(m, "valid", self.arrived, 2, reset=True)
        m.d.comb += [crc.flit.eq(first), crc.valid.eq(valid[1])]
        m.d.comb += [self.checked.eq(second), self.valid.eq(valid[2])]
        with m.If(valid[1] & (first.kind == Kind.STATE)):
            m.d.sync += self.state.eq(first.data)
        # The CRC of no flits is 0, so one flipped bit could make a frame of a flit of zeros.
        after_state = Signal()
        with m.If(valid[1]):
            m.d.sync += after_state.eq(first.kind == Kind.STATE)
        ends = valid[1] & (first.kind == Kind.CHECK) & after_state
        m.d.sync += [
            self.sound.eq(ends & (first.data[:CRC_BITS] == crc.crc)),
            self.ours.eq(self.state.run == self.run),
        ]
