"""All of the core that runs a program, put together. It is held in reset between programs."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from mxu import Config
from mxu.spec.isa.instructions import queues_of
from mxu.spec.isa.registers import Cause
from mxu.spec.isa.sizes import BURSTS_IN_FLIGHT
from mxu_hw.block import Block, add
from mxu_hw.bus.axi import axi
from mxu_hw.core.counters import events
from mxu_hw.core.layouts import CAUSE, PAGES, PC_BITS, WORD_BITS
from mxu_hw.core.matrix import Matrix
from mxu_hw.core.messages import Receiver, Sender
from mxu_hw.core.queues import Queues
from mxu_hw.core.scratchpad import Scratchpad
from mxu_hw.core.sequencer import Sequencer
from mxu_hw.core.transfers import Loader, Storer
from mxu_hw.core.vector import VectorUnit
from mxu_hw.delay import past
from mxu_hw.pod.flits import words
from mxu_hw.reset import add_with_late_reset
from mxu_hw.streams import buffered, fires, forward, new_stream, offer


def trace(config: Config) -> data.StructLayout:
    """A bit for each queue, which pulses as one of its instructions starts, or finishes."""
    return data.StructLayout(dict.fromkeys(["started", "finished"], len(queues_of(config))))


class Engine(Block):
    """Runs the program at `entry`. Addresses on `bus` count from the window's base.

    It asks to be stopped by a `cause` other than NONE, with the instruction at fault in `pc`.
    Until then, `pc` is the oldest unfinished transfer, or else where the sequencer is.

    With ports, it sends and receives on those of its `links` that are `used`. `fault_ports` has
    the ones that its `cause` is about, or else those that it is waiting for.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        ports = config.ports
        pod = {"used": In(ports), "fault_ports": Out(ports)}
        pod["links"] = Out(words(config.bus_bits)).array(ports)
        super().__init__(
            {
                "entry": In(PC_BITS),
                "pages": In(PAGES),
                "bus": Out(axi(config.bus_bits)),
                "cause": Out(CAUSE),
                "pc": Out(PC_BITS),
                "active": Out(1),
                "events": Out(events(config)),
                "trace": Out(trace(config)),
                **(pod if ports else {}),
            }
        )

    def build(self, m: Module) -> None:
        config = self.config
        sequencer = add(m, "sequencer", Sequencer(config))
        queues = add_with_late_reset(m, "queues", Queues(config))
        load = add_with_late_reset(m, "load", Loader(config))
        matrix = add_with_late_reset(m, "matrix", Matrix(config))
        vector = add_with_late_reset(m, "vector", VectorUnit(config))
        store = add_with_late_reset(m, "store", Storer(config))
        units = [load, matrix, vector, store]
        sends, receives = {}, {}  # Their ports on the scratchpad.
        if config.ports:
            send = add_with_late_reset(m, "send", Sender(config))
            receive = add_with_late_reset(m, "receive", Receiver(config))
            units += [send, receive]
            sends = {f"send_{axis}": port for axis, port in enumerate(send.banks)}
            receives = {f"receive_{axis}": port for axis, port in enumerate(receive.banks)}
        m.d.comb += [sequencer.entry.eq(self.entry), sequencer.pages.eq(self.pages)]
        connect(m, sequencer.dispatch, queues.dispatch)
        for queue, unit in zip(queues_of(config), units, strict=True):
            connect(m, getattr(queues, queue.name.lower()), unit.work)
            m.d.comb += self.trace.started[queue].eq(unit.work.taken)
            m.d.sync += self.trace.finished[queue].eq(unit.work.finished)

        store_port = _lend(m, store.scratchpad, sequencer.scratchpad)
        # In order of priority. Loads lead, so that the bus never waits for a bank.
        readers = {**sends, "w": matrix.w, "a": matrix.a, "store": store_port}
        readers |= {"vector_b": vector.b, "vector_a": vector.a}
        writers = {"load": load.scratchpad, **receives, "y": matrix.y, "vector_y": vector.y}
        read_words = {name: len(port.data) // WORD_BITS for name, port in readers.items()}
        write_words = {name: len(port.p.mask) for name, port in writers.items()}
        scratchpad = add(m, "scratchpad", Scratchpad(config, read_words, write_words))
        for name, port in (readers | writers).items():
            connect(m, port, getattr(scratchpad, name))

        self._share_reads(m, sequencer.bus, load.bus)
        forward(m, store.bus.aw, self.bus.aw)
        forward(m, store.bus.w, self.bus.w)
        forward(m, self.bus.b, store.bus.b)

        # The vector unit can work for long with no bank, and it never waits for the bus.
        calculating = Signal()
        m.d.sync += calculating.eq(vector.work.taken | calculating & ~vector.work.finished)
        moves = Cat(scratchpad.active, sequencer.executed, matrix.activity.admitted, calculating)

        m.d.comb += [queues.store_failed.eq(store.failed), self.pc.eq(queues.blamed)]
        m.d.sync += [
            self.cause.eq(Mux(queues.dispatch.idle, sequencer.cause, Cause.NONE)),
            self.active.eq(moves.any()),
        ]
        if config.ports:
            self._link(m, sequencer, queues, send, receive)
        with m.If(load.failed | store.failed):
            m.d.sync += self.cause.eq(Cause.BUS_ERROR)

        counted = _stalls(matrix, queues) | {
            "instructions": sequencer.executed,
            "macs": matrix.macs,
            "vector_elements": vector.elements,
            "fetch_wait": sequencer.fetch_wait,
            "bank_conflicts": scratchpad.conflict,
        }
        if config.ports:
            counted |= {"bytes_sent": send.flits, "bytes_received": receive.flits}
        m.d.comb += [self.events[name].eq(value) for name, value in counted.items()]

    def _link(
        self, m: Module, sequencer: Sequencer, queues: Queues, send: Sender, receive: Receiver
    ) -> None:
        """A program is done only once each neighbour has said that it has no more to send."""
        ending, waiting = Signal(), send.waiting | receive.waiting
        m.d.sync += ending.eq((sequencer.cause == Cause.DONE) & queues.dispatch.idle)
        for unit in send, receive:
            m.d.comb += [unit.used.eq(self.used), unit.ending.eq(ending)]
        for link, outgoing, incoming in zip(self.links, send.links, receive.links, strict=True):
            connect(m, outgoing, flipped(link.outgoing))
            connect(m, flipped(link.incoming), incoming)

        # After a fault, earlier messages might never finish: a neighbour may need later ones first.
        done, faulted = sequencer.cause == Cause.DONE, sequencer.cause != Cause.NONE
        cut_short = past(m, "cut_short", faulted & ~done & queues.has_messages, reset=True)
        mismatched, unlinked = receive.mismatched, send.unlinked | receive.unlinked
        ended = past(m, "ended", ending & ~waiting.any(), reset=True)
        m.d.comb += queues.message_failed.eq(mismatched.any())
        m.d.sync += self.fault_ports.eq(waiting)
        with m.If(mismatched.any()):
            m.d.sync += [self.cause.eq(Cause.MISMATCH), self.fault_ports.eq(mismatched)]
        with m.Elif(unlinked.any()):
            m.d.sync += [self.cause.eq(Cause.LINK_DOWN), self.fault_ports.eq(unlinked)]
        with m.Elif(done):
            m.d.sync += self.cause.eq(Mux(ended, Cause.DONE, Cause.NONE))
        with m.Elif(cut_short):
            m.d.sync += self.cause.eq(sequencer.cause)
        with m.If(cut_short):
            m.d.comb += self.pc.eq(sequencer.dispatch.pc)

    def _share_reads(self, m: Module, fetch: Any, load: Any) -> None:
        """Fetches go first. Data comes back in order, so a queue says whose each burst is."""
        address, r = self.bus.ar, self.bus.r
        asked = new_stream("asked", data.StructLayout({"fetch": 1}))
        owner = buffered(m, "owner", asked, 2 * BURSTS_IN_FLIGHT)  # So it is never full.
        offer(m, asked, fires(address), fetch=fetch.ar.valid)
        m.d.comb += [
            address.valid.eq(fetch.ar.valid | load.ar.valid),
            address.payload.eq(Mux(fetch.ar.valid, fetch.ar.payload, load.ar.payload)),
            fetch.ar.ready.eq(address.ready),
            load.ar.ready.eq(address.ready & ~fetch.ar.valid),
            fetch.r.valid.eq(r.valid & owner.p.fetch),
            load.r.valid.eq(r.valid & ~owner.p.fetch),
            fetch.r.payload.eq(r.payload),
            load.r.payload.eq(r.payload),
            r.ready.eq(owner.valid & (owner.p.fetch | load.r.ready)),
            owner.ready.eq(fires(r) & r.p.last),
        ]


def _lend(m: Module, owner: Any, borrower: Any) -> Any:
    """One read port for two clients. The borrower asks only while the owner is idle."""
    shared = owner.signature.create(path=("lent",))
    place = Mux(borrower.request.valid, borrower.request.payload, owner.request.payload)
    m.d.comb += [
        shared.request.valid.eq(owner.request.valid | borrower.request.valid),
        shared.request.payload.eq(place),
    ]
    for client in owner, borrower:
        m.d.comb += [client.request.ready.eq(shared.request.ready), client.data.eq(shared.data)]
    return shared


def _stalls(matrix: Matrix, queues: Queues) -> dict[str, Value]:
    """Gives every cycle to exactly one counter: the first whose reason applies."""
    gate = matrix.activity
    reasons = {
        "matrix_busy": gate.admitted,
        "stall_weights": gate.lacks_weights,
        "stall_hazard": gate.hazard,
        "stall_results": gate.lacks_room,
        "stall_operands": matrix.feeding,
        **{
            f"stall_{queue.name.lower()}": queues.matrix_waits[queue]
            for queue in queues_of(queues.config)
        },
        "stall_empty": 1,
    }
    flags = Cat(reasons.values())
    return {name: flags[n] & ~flags[:n].any() for n, name in enumerate(reasons)}
