"""The only ways from one clock to another: a synchroniser, and a FIFO with Gray-coded pointers."""

from typing import Any

from amaranth import Cat, ClockDomain, ClockSignal, Module, Mux, ResetSignal, Signal, Value
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from mxu_hw.block import Block, add
from mxu_hw.streams import fires, new_stream

DEPTH = 16
"""Of a FIFO. It is what one LUT RAM holds, and covers the pointers' round trip."""
_POINTER = range(2 * DEPTH)  # The spare bit tells a full RAM from an empty one.
_HALF_WAY_ROUND = DEPTH | DEPTH >> 1  # Gray codes that are DEPTH apart differ in these bits.


class Synchroniser(Block):
    """Brings `foreign` from another clock to `settled`, through two flip-flops for each bit.

    `foreign` must come straight from registers, of which only one changes at a time.
    """

    def __init__(self, width: int = 1, init: int = 0) -> None:
        self.width, self.init = width, init
        self.variant = f"{width}_from_{init}"
        super().__init__({"foreign": In(width), "settled": Out(width)})

    def build(self, m: Module) -> None:
        first = Signal(self.width, init=self.init, reset_less=True)
        second = Signal(self.width, init=self.init, reset_less=True)
        m.d.sync += [first.eq(self.foreign), second.eq(first)]
        m.d.comb += self.settled.eq(second)


def synchronised(
    m: Module, name: str, value: Value, *, domain: str = "sync", init: int = 0
) -> Signal:
    """`value`, two or three cycles of `domain` later."""
    block = add(m, f"{name}_synchroniser", Synchroniser(len(value), init), domain=domain)
    m.d.comb += block.foreign.eq(value)
    settled: Signal = block.settled
    return settled


class Crossing:
    """Gives `m` a local domain called `name` on another clock, and ways to and from it.

    A reset of `sync` resets that domain too, and empties the FIFOs. Their near ends stay shut until
    the far ones have been through the reset, so the other clock may be slow, or stopped.
    """

    def __init__(self, m: Module, name: str, clock: Value) -> None:
        self._m, self._far, self._near = m, name, f"{name}_near"
        far, near = (ClockDomain(each, local=True) for each in (self._far, self._near))
        m.domains += [far, near]

        asked = Signal(init=1, reset_less=True, name=f"{name}_reset_asked")
        shut = Signal(init=1, reset_less=True, name=f"{name}_shut")
        resetting = synchronised(m, f"{name}_reset", asked, domain=name, init=1)
        heard = synchronised(m, f"{name}_reset_heard", resetting)
        m.d.sync += [
            asked.eq(Mux(heard, asked & ResetSignal(), asked | ResetSignal())),
            shut.eq(ResetSignal() | asked | heard),
        ]
        m.d.comb += [far.clk.eq(clock), far.rst.eq(resetting)]
        m.d.comb += [near.clk.eq(ClockSignal()), near.rst.eq(shut)]

    def inward(self, name: str, source: Any) -> Any:
        """A stream of the other domain, in `sync`."""
        return _through_fifo(self._m, name, source, self._far, self._near)

    def outward(self, name: str, source: Any) -> Any:
        """A stream of `sync`, in the other domain."""
        return _through_fifo(self._m, name, source, self._near, self._far)


def _through_fifo(m: Module, name: str, source: Any, writing: str, reading: str) -> Any:
    """An item a cycle of the slower clock, four cycles late. Every output is a register."""
    out = new_stream(name, source.payload.shape())
    head, head_gray, tail, tail_gray = (
        Signal(_POINTER, name=f"{name}_{each}")
        for each in ("head", "head_gray", "tail", "tail_gray")
    )
    width = len(Value.cast(source.payload))
    m.submodules[f"{name}_crossing"] = cells = Memory(
        shape=width, depth=DEPTH, init=[], attrs={"ram_style": "distributed"}
    )
    writer, reader = cells.write_port(domain=writing), cells.read_port(domain=reading)

    full = synchronised(m, f"{name}_tail", tail_gray, domain=writing) ^ _HALF_WAY_ROUND
    room = Signal(name=f"{name}_room")
    # The free place is written whether or not an item comes, so `valid` has little to drive.
    m.d.comb += [
        source.ready.eq(room),
        writer.en.eq(room),
        writer.addr.eq(head[:-1]),
        writer.data.eq(source.payload),
    ]
    m.d[writing] += room.eq(Mux(fires(source), _gray_after(head) != full, head_gray != full))
    with m.If(fires(source)):
        m.d[writing] += [head.eq(_after(head)), head_gray.eq(_gray_after(head))]

    stored = tail_gray != synchronised(m, f"{name}_head", head_gray, domain=reading)
    advance = out.ready | ~out.valid
    m.d.comb += [reader.en.eq(advance), reader.addr.eq(tail[:-1]), out.payload.eq(reader.data)]
    m.d[reading] += out.valid.eq(stored | ~advance)
    with m.If(advance & stored):
        m.d[reading] += [tail.eq(_after(tail)), tail_gray.eq(_gray_after(tail))]
    return out


def _after(pointer: Signal) -> Value:
    """Adds one with no carry chain, which would be the slower for so few bits."""
    return pointer ^ Cat(pointer[:n].all() for n in range(len(pointer)))


def _gray_after(pointer: Signal) -> Value:
    following = _after(pointer)
    return following ^ following >> 1
