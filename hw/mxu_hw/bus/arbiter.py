"""Sharing one AXI4 slave between the core and the link."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out

from mxu_hw.block import Block, add
from mxu_hw.bus.axi import axi
from mxu_hw.streams import Fifo, feeding, fires

IN_FLIGHT = 33
"""Bursts in each direction: all of the core's, and one of the link's."""


class Arbiter(Block):
    """Passes a burst a cycle in each direction. While both masters ask, they take turns.

    Addresses take a cycle longer; data and responses pass straight through. The slave answers in
    order, so a master that stalls its own data also holds up the other's.
    """

    def __init__(self, bus_bits: int) -> None:
        bus = axi(bus_bits)
        super().__init__({"core": In(bus), "link": In(bus), "memory": Out(bus)})

    def build(self, m: Module) -> None:
        core, link, memory = self.core, self.link, self.memory
        # Each queue says, for the bursts that a channel has yet to serve, which are the link's.
        readers, writers, answers = (
            add(m, name, Fifo(1, IN_FLIGHT - 1)) for name in ("readers", "writers", "answers")
        )

        _merge(m, "ar", core.ar, link.ar, memory.ar, [readers])
        _merge(m, "aw", core.aw, link.aw, memory.aw, [writers, answers])
        _route(m, memory.r, core.r, link.r, readers, memory.r.payload.last)
        _route(m, memory.b, core.b, link.b, answers, 1)

        links, known = writers.outgoing.payload, writers.outgoing.valid
        m.d.comb += [
            memory.w.valid.eq(known & Mux(links, link.w.valid, core.w.valid)),
            memory.w.payload.eq(Mux(links, link.w.payload, core.w.payload)),
            core.w.ready.eq(known & ~links & memory.w.ready),
            link.w.ready.eq(known & links & memory.w.ready),
            writers.outgoing.ready.eq(memory.w.valid & memory.w.ready & memory.w.payload.last),
        ]


def _merge(
    m: Module,
    name: str,
    core: stream.Interface,
    link: stream.Interface,
    merged: stream.Interface,
    queues: Sequence[Fifo],
) -> None:
    """Join two address channels. The turn rests with the core, which so loses no cycle."""
    links_turn = Signal(name=f"{name}_links_turn")
    out = feeding(m, name, merged)
    room = Cat(queue.incoming.ready for queue in queues).all()
    m.d.comb += [
        core.ready.eq(out.ready & room & ~links_turn),
        link.ready.eq(out.ready & room & links_turn),
        out.valid.eq(room & Mux(links_turn, link.valid, core.valid)),
        out.payload.eq(Mux(links_turn, link.payload, core.payload)),
    ]
    for queue in queues:
        m.d.comb += [queue.incoming.valid.eq(fires(out)), queue.incoming.payload.eq(links_turn)]
    with m.If(out.ready & room):
        m.d.sync += links_turn.eq(link.valid & ~links_turn)


def _route(
    m: Module,
    source: stream.Interface,
    core: stream.Interface,
    link: stream.Interface,
    queue: Fifo,
    last: Value | int,
) -> None:
    """Hand each response to the master that asked for it."""
    links, known = queue.outgoing.payload, queue.outgoing.valid
    m.d.comb += [
        core.payload.eq(source.payload),
        link.payload.eq(source.payload),
        core.valid.eq(source.valid & known & ~links),
        link.valid.eq(source.valid & known & links),
        source.ready.eq(known & Mux(links, link.ready, core.ready)),
        queue.outgoing.ready.eq(source.valid & source.ready & last),
    ]
