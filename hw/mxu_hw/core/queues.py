"""The queues, and the semaphores that order them."""

from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mxu import Config
from mxu.spec.isa.instructions import FURTHEST_WAIT, LINK_QUEUES, Queue, queues_of
from mxu.spec.isa.sizes import QUEUE_DEPTH
from mxu_hw.arithmetic.integers import incremented
from mxu_hw.block import Block, add
from mxu_hw.core.job_memory import TICKET_BITS, JobMemory, ticket_layout
from mxu_hw.core.layouts import PC_BITS, job
from mxu_hw.core.terms import Operand
from mxu_hw.delay import past
from mxu_hw.ram import Ram
from mxu_hw.streams import fires

_SLOT_BITS = exact_log2(QUEUE_DEPTH)


def dispatch_port(config: Config) -> wiring.Signature:
    """From the sequencer to the queues, with a bit or a wait for each of them.

    A job is written as `JobMemory` describes, while it is still being checked. It enters its queue
    later, when it is `offered` and there is `room`. A job that fails its check is the last.
    """
    queues = len(queues_of(config))
    return wiring.Signature(
        {
            "start": Out(queues),
            "operand": Out(Operand),
            "waits": Out(data.ArrayLayout(range(FURTHEST_WAIT + 1), queues)),
            "pc": Out(PC_BITS),
            "offered": Out(queues),
            "room": In(queues),
            "idle": In(1),
        }
    )


def work(queue: Queue, config: Config) -> wiring.Signature:
    """From a queue to its unit, which pulses `finished` once for each job, in order.

    `taken` pulses in the cycle after a job has fired, and its payload is still there then.
    """
    jobs = stream.Signature(job(queue, config))
    return wiring.Signature({"jobs": Out(jobs), "taken": Out(1), "finished": In(1)})


class _Counts(NamedTuple):
    """Of one queue's jobs, in rings. `lap` pulses each time `QUEUE_DEPTH` more have finished."""

    entered: Signal
    released: Signal
    finished: Signal
    lap: Signal


class Queues(Block):
    """Holds each job until the ones that it waits for have finished.

    A wait of n gives a job a ticket: the jobs that have entered that queue, less n. It may start
    once so many have finished. Only earlier jobs can be named, so the queues cannot deadlock.

    The counts wrap, so a ticket expires before it can be misread: after two laps of its queue,
    every job that it could name has finished.

    `matrix_waits` says which queues hold up the next matmul. `blamed` is the `pc` of the oldest
    load that was running a cycle ago, or else store, or else receive, or else send, or else the
    sequencer's. `store_failed` puts the store first, and `message_failed` the messages.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self._queues = queues = queues_of(config)
        super().__init__(
            {queue.name.lower(): Out(work(queue, config)) for queue in queues}
            | {"dispatch": In(dispatch_port(config)), "matrix_waits": Out(len(queues))}
            | {"store_failed": In(1), "blamed": Out(PC_BITS)}
            | ({"message_failed": In(1), "has_messages": Out(1)} if config.ports else {})
        )

    def build(self, m: Module) -> None:
        dispatch, memory = self.dispatch, add(m, "memory", JobMemory(self.config))
        queues = self._queues
        enters = Signal(len(queues))
        counts = [self._count(m, queue, enters[queue]) for queue in queues]
        tickets = Signal(ticket_layout(self.config), reset_less=True)
        m.d.sync += [tickets[q].eq(counts[q].entered - dispatch.waits[q]) for q in queues]
        m.d.comb += [
            enters.eq(dispatch.offered & dispatch.room),
            memory.start.eq(dispatch.start),
            memory.operand.eq(dispatch.operand),
            memory.tickets.eq(tickets),
            dispatch.idle.eq(Cat(_same(c.entered, c.finished) for c in counts).all()),
        ]
        for queue, own in zip(queues, counts, strict=True):
            name = queue.name.lower()
            first = getattr(memory, name)
            live = _unexpired(m, name, enters[queue], first.ready, Cat(c.lap for c in counts))
            early = Cat((counts[q].finished - first.p.tickets[q])[TICKET_BITS - 1] for q in queues)
            held_by = self._release(m, name, own, first, live & early)
            if queue is Queue.MATRIX:
                m.d.comb += self.matrix_waits.eq(held_by)
        self._blame(m, counts, enters)

    def _count(self, m: Module, queue: Queue, enters: Value) -> _Counts:
        name = queue.name.lower()
        c = _Counts(
            Signal(TICKET_BITS, name=f"{name}_entered"),
            Signal(_SLOT_BITS + 1, name=f"{name}_released"),
            Signal(TICKET_BITS, name=f"{name}_finished_jobs"),
            Signal(name=f"{name}_lap"),
        )
        finishes = getattr(self, name).finished
        with m.If(enters):
            m.d.sync += c.entered.eq(incremented(c.entered))
        with m.If(finishes):
            m.d.sync += c.finished.eq(incremented(c.finished))
        full = _same(c.entered, c.finished ^ QUEUE_DEPTH)
        m.d.sync += [
            c.lap.eq(finishes & c.finished[:_SLOT_BITS].all()),
            self.dispatch.room[queue].eq(~full & ~enters),
        ]
        return c

    def _release(self, m: Module, name: str, own: _Counts, first: Any, waits: Value) -> Value:
        """Move the first job on to its unit once it has no `waits`. Returns those that hold it.

        The job gets a register of its own, so that the next can be read from memory meanwhile.
        """
        unit = getattr(self, name)
        judged, held_by = Signal(name=f"{name}_judged"), Signal(len(waits), name=f"{name}_held_by")
        present = first.valid & ~_same(own.released, own.entered)
        m.d.comb += first.ready.eq(judged & ~held_by.any() & ~unit.jobs.valid & ~unit.taken)
        m.d.sync += [
            judged.eq(present & ~first.ready),
            held_by.eq(waits),
            unit.jobs.valid.eq(first.ready | unit.jobs.valid & ~unit.jobs.ready),
            unit.taken.eq(fires(unit.jobs)),
        ]
        with m.If(first.ready):
            m.d.sync += own.released.eq(incremented(own.released))

        released = Signal(first.p.job.shape(), name=f"{name}_job", reset_less=True)
        with m.If(~unit.jobs.valid):
            m.d.sync += released.eq(first.p.job)
        m.d.comb += unit.jobs.payload.eq(released)
        return Mux(judged, held_by, 0)

    def _blame(self, m: Module, counts: list[_Counts], enters: Value) -> None:
        def oldest(ram: str, flag: str, pair: tuple[Queue, Queue], swapped: Value | None) -> Any:
            """Whether a job of either queue is running, and the oldest one's `pc`."""
            first, second = (counts[queue] for queue in pair)

            def address(is_second: Value, count: str) -> Value:
                number = Mux(is_second, getattr(second, count), getattr(first, count))
                return Cat(number[:_SLOT_BITS], is_second)

            first_runs, second_runs = (~_same(c.released, c.finished) for c in (first, second))
            pcs = add(m, ram, Ram(PC_BITS, 2 * QUEUE_DEPTH))
            running = past(m, flag, first_runs | second_runs, reset=True)
            of_second = ~first_runs if swapped is None else swapped | ~first_runs
            m.d.comb += [
                pcs.write.eq(enters[pair[0]] | enters[pair[1]]),
                pcs.write_address.eq(address(self.dispatch.offered[pair[1]], "entered")),
                pcs.write_data.eq(self.dispatch.pc),
                pcs.read.eq(1),
                pcs.read_address.eq(address(of_second, "finished")),
            ]
            return running, pcs.read_data

        transfers = Queue.LOAD, Queue.STORE
        transferring, transfer = oldest("pcs", "transferring", transfers, self.store_failed)
        otherwise = self.dispatch.pc
        if self.config.ports:
            running, message = oldest("message_pcs", "linking", (Queue.RECEIVE, Queue.SEND), None)
            otherwise = Mux(running, message, otherwise)
            transferring &= ~self.message_failed
            empty = Cat(_same(counts[q].entered, counts[q].finished) for q in LINK_QUEUES)
            m.d.sync += self.has_messages.eq(~empty.all())
        m.d.comb += self.blamed.eq(Mux(transferring, transfer, otherwise))


def _unexpired(m: Module, name: str, enters: Value, leaves: Value, laps: Value) -> Value:
    """Which tickets of the next job to leave have seen fewer than two laps."""
    tail, head = (Signal(QUEUE_DEPTH, name=f"{name}_{end}", init=1) for end in ("tail", "head"))
    for slot, moves in (tail, enters), (head, leaves):
        with m.If(moves):
            m.d.sync += slot.eq(slot.rotate_left(1))

    # These flip-flops need no gates: a job sets them, and a lap is their enable.
    choices = []
    for slot in range(QUEUE_DEPTH):
        new, live = (
            Signal(len(laps), name=f"{name}_{slot}_{age}", init=-1, reset_less=True)
            for age in ("new", "live")
        )
        for queue, lap in enumerate(laps):
            with m.If(lap):
                m.d.sync += [new[queue].eq(0), live[queue].eq(new[queue])]
        with m.If(enters & tail[slot]):
            m.d.sync += Cat(new, live).eq(-1)
        choices.append(Mux(head[slot], live, 0))
    return reduce(or_, choices)


def _same(x: Value, y: Value) -> Value:
    """Two counts of one queue, which are never more than `QUEUE_DEPTH` apart, are equal."""
    return x[: _SLOT_BITS + 1] == y[: _SLOT_BITS + 1]
