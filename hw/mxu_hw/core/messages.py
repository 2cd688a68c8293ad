"""The send and receive units. Each port has its own, and the two of an axis share a bank's port."""

from typing import Any

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from mxu import Config
from mxu.spec.config import bus_words
from mxu.spec.isa.instructions import Queue
from mxu.spec.isa.sizes import QUEUE_DEPTH
from mxu.spec.pod import FRAME_FLITS
from mxu_hw.arithmetic.integers import incremented, lowest
from mxu_hw.block import Block, add
from mxu_hw.bus.axi import channel
from mxu_hw.core.layouts import WORD_BITS, job, place, stepping
from mxu_hw.core.queues import work
from mxu_hw.core.scratchpad import READ_LATENCY, read_port, write_port
from mxu_hw.delay import past
from mxu_hw.nest import Nest
from mxu_hw.pod.flits import words_out
from mxu_hw.streams import buffered, feeding, fires, new_stream, offer, track


class Flits(Block):
    """Gives the place in the scratchpad of each flit of a message, one a cycle.

    `places` may stall. Only `start` it while it is idle.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        places = channel(place=place(config), mask=bus_words(config), last=1)
        super().__init__(
            {"job": In(job(Queue.SEND, config)), "start": In(1), "places": Out(places)}
        )

    def build(self, m: Module) -> None:
        i, step = self.job, bus_words(self.config)
        levels = {"word": (i.words, step), "row": (i.rows, 1)}
        nest = Nest(m, "flits", self.start, self.places.ready, steady=False, **levels)
        where = stepping(nest, "place", i.scratchpad, word=step, row=i.scratchpad_stride)
        mask = lowest(nest["word"].live, step)
        offer(m, self.places, nest.valid, place=where, mask=mask, last=nest.last)


class _Messenger(Block):
    """Deals jobs to the ports, and reports them finished in the order in which they came.

    A job for a port that is not `used` is never taken, and shows in `unlinked`. Once `ending`, each
    used port exchanges a header of zeros. `waiting` has the ports that have work left.
    """

    def __init__(self, config: Config, queue: Queue, **more: Any) -> None:
        self.config = config
        super().__init__(
            {"work": In(work(queue, config)), "used": In(config.ports), "ending": In(1)}
            | {"waiting": Out(config.ports), "unlinked": Out(config.ports)}
            | {"flits": Out(range(config.ports // 2 + 1)), **more}
        )

    def _deal(self, m: Module, free: Value, done: Value) -> list[Flits]:
        """A port can start a job while it is `free`, and pulses `done` for each."""
        jobs, ports = self.work.jobs, range(self.config.ports)
        wanted = Cat(jobs.valid & (jobs.p.port == port) for port in ports)
        starts = Signal(len(ports))
        m.d.sync += [
            starts.eq(Mux(starts.any(), 0, wanted & free & self.used)),
            self.unlinked.eq(wanted & ~self.used),
        ]
        m.d.comb += jobs.ready.eq(starts.any())
        walkers = [add(m, f"flits_{port}", Flits(self.config)) for port in ports]
        for walker, start in zip(walkers, starts, strict=True):
            m.d.comb += [walker.job.eq(jobs.payload), walker.start.eq(start)]

        taken = new_stream("taken", data.StructLayout({"port": len(jobs.p.port)}))
        offer(m, taken, self.work.taken, port=jobs.p.port)
        oldest, retires = buffered(m, "order", taken, QUEUE_DEPTH), self.work.finished
        early = [Signal(range(QUEUE_DEPTH + 1), name=f"early_{port}") for port in ports]
        for port, count in enumerate(early):
            track(m, count, up=done[port], down=retires & (oldest.p.port == port))
        is_done = Array(count.any() for count in early)[oldest.p.port]
        m.d.sync += retires.eq(oldest.valid & is_done & ~retires)
        m.d.comb += oldest.ready.eq(retires)
        return walkers

    def _header(self) -> Value:
        return Cat(self.work.jobs.p.words, self.work.jobs.p.rows)


class Sender(_Messenger):
    """Gives a link each message's shape, and then its flits, one in two cycles.

    A port waits while its link has no `room`. A job is finished once its last flit is in the link's
    buffer. A row's padding is zeros.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            config,
            Queue.SEND,
            links=Out(words_out(config.bus_bits)).array(config.ports),
            banks=Out(read_port(config, bus_words(config))).array(config.ports // 2),
        )

    def build(self, m: Module) -> None:
        ports = self.config.ports
        busy, done, ended = (Signal(ports, name=name) for name in ("busy", "done", "ended"))
        room = Cat(link.room for link in self.links)
        walkers = self._deal(m, ~busy & room, done)
        starts = Cat(walker.start for walker in walkers)
        ends = Mux(self.ending, self.used & room & ~ended, 0)
        m.d.sync += [busy.eq(busy & ~done | starts), ended.eq(ended | ends)]
        m.d.comb += self.waiting.eq(busy | Mux(self.ending, self.used & ~ended, 0))

        turn, landings = Signal(), []
        m.d.sync += turn.eq(~turn)
        for axis, bank in enumerate(self.banks):
            pair = slice(2 * axis, 2 * axis + 2)
            lands, last, words = self._read(m, axis, bank, walkers[pair], room[pair], turn)
            landings.append(lands.any())
            for port, landed in enumerate(lands, 2 * axis):
                link, in_frame = self.links[port], Signal(range(FRAME_FLITS), name=f"frame_{port}")
                with m.If(landed):
                    m.d.sync += in_frame.eq(Mux(last, 0, incremented(in_frame)))
                m.d.sync += [
                    link.valid.eq(starts[port] | ends[port] | landed),
                    link.data.eq(Mux(starts[port], self._header(), 0) | Mux(landed, words, 0)),
                    link.last.eq(landed & (last | in_frame.all())),
                    done[port].eq(landed & last),
                ]
        m.d.sync += self.flits.eq(sum(landings))

    def _read(
        self, m: Module, axis: int, bank: Any, walkers: list[Flits], room: Value, turn: Value
    ) -> tuple[Value, Value, Value]:
        """For which of the two ports a flit lands, whether it ends its message, and its words."""
        name, (even, odd) = f"axis_{axis}", (walker.places for walker in walkers)
        asked = new_stream(name, data.StructLayout({"flit": even.p.shape(), "ports": 2}))
        ports = Cat(~turn & even.valid, turn & odd.valid) & room
        offer(m, asked, ports.any(), flit=Mux(turn, odd.payload, even.payload), ports=ports)
        request = buffered(m, f"{name}_requests", asked)
        m.d.comb += [
            even.ready.eq(~turn & room[0] & asked.ready),
            odd.ready.eq(turn & room[1] & asked.ready),
            bank.request.valid.eq(request.valid),
            bank.request.payload.eq(request.p.flit.place),
            request.ready.eq(bank.request.ready),
        ]
        served = Mux(fires(request), request.p.ports, 0)
        lands = past(m, f"{name}_lands", served, READ_LATENCY + 1, reset=True)
        last = past(m, f"{name}_last", request.p.flit.last, READ_LATENCY + 1)
        mask = past(m, f"{name}_mask", request.p.flit.mask, READ_LATENCY)
        kept = Cat(Mux(on, bank.data.word_select(n, WORD_BITS), 0) for n, on in enumerate(mask))
        return lands, last, past(m, f"{name}_words", kept)


class Receiver(_Messenger):
    """Compares each message's shape with its job's, and then writes its flits, one in two cycles.

    A job is finished with its last write. A port that met another shape stops, and is `mismatched`.
    """

    module_name = "mxu_message_receiver"

    def __init__(self, config: Config) -> None:
        super().__init__(
            config,
            Queue.RECEIVE,
            links=In(stream.Signature(config.bus_bits)).array(config.ports),
            banks=Out(write_port(config, bus_words(config))).array(config.ports // 2),
            mismatched=Out(config.ports),
        )

    def build(self, m: Module) -> None:
        ports = self.config.ports
        idle, done, in_body = (Signal(ports, name=name) for name in ("idle", "done", "in_body"))
        walkers = self._deal(m, idle, done)
        turn, writes = Signal(), []
        m.d.sync += turn.eq(~turn)
        for axis, bank in enumerate(self.banks):
            layout = data.StructLayout({"write": bank.p.shape(), "ends": 2})
            served = new_stream(f"axis_{axis}", layout)
            offered = feeding(m, f"axis_{axis}_writes", served)
            m.d.comb += [
                bank.valid.eq(served.valid),
                bank.payload.eq(served.p.write),
                served.ready.eq(bank.ready),
            ]
            m.d.sync += done.word_select(axis, 2).eq(Mux(fires(served), served.p.ends, 0))
            writes.append(fires(served))
            for port in 2 * axis, 2 * axis + 1:
                link, places = self.links[port], walkers[port].places
                takes_header = self._follow(m, port, walkers[port], idle, in_body, done[port])
                may_move = (turn == port % 2) & in_body[port] & offered.ready
                m.d.comb += [
                    link.ready.eq(may_move | takes_header),
                    places.ready.eq(may_move & link.valid),
                ]
                with m.If(turn == port % 2):
                    m.d.comb += [
                        offered.valid.eq(in_body[port] & link.valid),
                        offered.p.write.place.eq(places.p.place),
                        offered.p.write.mask.eq(places.p.mask),
                        offered.p.write.data.eq(link.payload),
                        offered.p.ends[port % 2].eq(places.p.last),
                    ]
        m.d.sync += self.flits.eq(sum(writes))

    def _follow(
        self, m: Module, port: int, walker: Flits, idle: Value, in_body: Value, done: Value
    ) -> Value:
        """One port's progress through its messages. Returns when it takes a header."""
        link, used = self.links[port], self.used[port]
        expected = Signal(len(self._header()), name=f"expected_{port}", reset_less=True)
        agrees = past(m, f"agrees_{port}", link.payload[: len(expected)] == expected)
        with m.FSM(name=f"port_{port}") as fsm:
            with m.State("idle"):
                m.d.sync += expected.eq(Mux(self.ending, 0, self._header()))
                with m.If(walker.start | self.ending & used):
                    m.next = "header"
            with m.State("header"), m.If(link.valid):
                m.next = "compare"
            with m.State("compare"):
                with m.If(~agrees):
                    m.d.sync += self.mismatched[port].eq(1)
                    m.next = "mismatched"
                with m.Elif(self.ending):
                    m.next = "ended"
                with m.Else():
                    m.d.sync += in_body[port].eq(1)
                    m.next = "body"
            with m.State("body"):
                with m.If(fires(walker.places) & walker.places.p.last):
                    m.d.sync += in_body[port].eq(0)
                with m.If(done):
                    m.next = "idle"
            with m.State("mismatched"):
                pass
            with m.State("ended"):
                pass
        m.d.comb += [
            idle[port].eq(fsm.ongoing("idle")),
            self.waiting[port].eq(used & ~fsm.ongoing("ended") & (self.ending | ~idle[port])),
        ]
        return fsm.ongoing("compare")
