"""The core's AXI4-Lite slave port."""

from amaranth import Cat, Mux, Signal

from mxu import Config
from mxu.spec.isa.registers import Register
from mxu_hw.bus.axi import Response
from mxu_hw.core.counters import counter_words
from mxu_hw.core.registers import Registers
from mxu_hw.streams import fires
from tests.formal.checker import Induction
from tests.formal.netlist import Stuck
from tests.formal.protocols import COUNTED, PROMPT, STEADY, steady

WRITTEN = "it changes only by a whole, accepted write to its address, and never while busy"
READ = "a read gives what it holds"
_ANSWER_CYCLES = 4


def handshakes():
    def describe(b):
        block = b.add(Registers(Config(1, 1)))
        bus = block.bus
        turn = Signal.like(block.counter)
        b.m.d.sync += turn.eq(Mux(turn == counter_words(block.config) - 1, 0, turn + 1))
        b.m.d.comb += block.counter.eq(turn)
        for answer, requests, cycles in (
            (bus.b, (bus.aw, bus.w), _ANSWER_CYCLES),
            (bus.r, (bus.ar,), _ANSWER_CYCLES + counter_words(block.config)),
        ):
            waiting = [b.count("waiting", 2, up=fires(r), down=fires(answer)) for r in requests]
            asked = Cat(count.any() for count in waiting).all()
            b.check(STEADY, steady(b, answer))
            b.check(COUNTED, asked, when=answer.valid)
            b.check(PROMPT, ~b.lasted(asked & ~answer.valid, cycles))
            for request, count in zip(requests, waiting, strict=True):
                b.check(PROMPT, (count <= 2) & (request.ready | count.any()))
        b.cover("a write is accepted", fires(bus.b) & (bus.b.p.resp == Response.OKAY))
        b.cover("a read is refused", fires(bus.r) & (bus.r.p.resp == Response.SLVERR))

    faults = {
        STEADY: Stuck("acts", 1),
        COUNTED: Stuck("acts", 1),
        PROMPT: Stuck("decoded", 0),
    }
    return Induction(describe, faults)


def _oldest(b, request, answer):
    """The payload of the oldest request that has no answer yet. `handshakes` allows two."""
    payload = request.payload
    slots = [Signal(payload.shape(), name="slot") for _ in range(2)]
    head, tail = (b.count("turn", 0, up=fires(stream), down=0) for stream in (request, answer))
    for n, slot in enumerate(slots):
        with b.m.If(fires(request) & (head == n)):
            b.m.d.sync += slot.eq(payload)
    return payload.shape()(Mux(tail, slots[1], slots[0]))


def setting(name):
    """One of the registers that set a program up."""

    def describe(b):
        block = b.add(Registers(Config(1, 1)))
        bus, address, held = block.bus, Register[name].address, getattr(block, name.lower())
        aw, w, ar = (
            _oldest(b, *pair) for pair in ((bus.aw, bus.b), (bus.w, bus.b), (bus.ar, bus.r))
        )
        wrote, read = (s.valid & ~b.past(s.valid & ~s.ready) for s in (bus.b, bus.r))
        wrote = wrote & (aw.addr == address) & (bus.b.p.resp == Response.OKAY)
        b.check(WRITTEN, held == Mux(wrote, w.data, b.past(held)), when=b.past(1))
        b.check(WRITTEN, w.strb.all() & ~b.past(block.busy), when=wrote)
        b.check(READ, bus.r.p.data == b.past(held), when=read & (ar.addr == address))
        b.cover(
            "a value is read back",
            read & (ar.addr == address) & (held != b.past(held, 4)) & b.past(1, 4),
        )

    faults = {WRITTEN: Stuck("whole", 1), READ: Stuck("read_address", 0, bit=5)}
    return Induction(describe, faults)
