"""One RAM that holds the jobs of all the queues."""

from typing import Any, NamedTuple

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from mxu import Config
from mxu.spec.isa.instructions import LOCAL_QUEUES, Queue, queues_of
from mxu.spec.isa.sizes import QUEUE_DEPTH
from mxu.support.integers import ceil_div
from mxu_hw.arithmetic.integers import incremented
from mxu_hw.block import Block, add
from mxu_hw.bus.axi import channel
from mxu_hw.core.layouts import job
from mxu_hw.core.terms import TERMS, Operand, job_of
from mxu_hw.delay import past
from mxu_hw.layout import pack
from mxu_hw.ram import RegisteredRam
from mxu_hw.streams import fires, offer

TICKET_BITS = 6
_WORDS = max(TERMS.values())
_SLOTS = 2 * QUEUE_DEPTH  # A job is written before anyone knows whether its queue has room.


def ticket_layout(config: Config) -> data.ArrayLayout:
    return data.ArrayLayout(TICKET_BITS, len(queues_of(config)))


class _Pass(NamedTuple):
    """A walk through the words of one job. `slots` has the place of each queue's latest."""

    busy: Signal
    queue: Signal
    word: Signal
    slots: list[Signal]

    @property
    def address(self) -> Value:
        return Cat(Array(self.slots)[self.queue], self.queue, self.word)


class JobMemory(Block):
    """Takes jobs an operand a cycle, and offers the oldest job of each queue whole.

    A bit of `start` pulses in the cycle before a job's first `operand`. Hold `tickets` until its
    last, and start no other job meanwhile. Word n of a job keeps operand n and ticket n, or if
    there are link queues, tickets 2n and 2n + 1.

    A job is read out into registers, which need no multiplexer. That takes the RAM six cycles,
    and each queue can have a job every eleven or twelve.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self._queues = queues = queues_of(config)
        share = ceil_div(len(queues), len(LOCAL_QUEUES))
        self._shares = data.ArrayLayout(share * TICKET_BITS, len(queues) // share)
        self._word = data.StructLayout({"operand": Operand, "ticket": self._shares.elem_shape})
        held = ticket_layout(config)
        super().__init__(
            {"start": In(len(queues)), "operand": In(Operand), "tickets": In(held)}
            | {q.name.lower(): Out(channel(job=job(q, config), tickets=held)) for q in queues}
        )

    def build(self, m: Module) -> None:
        wanted = Signal(len(self._queues))
        chosen = Signal(len(self._queues))
        writing, reading = _pass(m, "writing", self.start), _pass(m, "reading", chosen)
        ram = add(m, "ram", RegisteredRam(self._word.size, 1 << len(writing.address)))
        ticket = self._shares(self.tickets.as_value())[
            writing.word[: ceil_log2(self._shares.length)]
        ]
        first_wanted = Cat(wants & ~wanted[:n].any() for n, wants in enumerate(wanted))
        m.d.comb += [
            ram.write.eq(writing.busy),
            ram.write_address.eq(writing.address),
            ram.write_data.eq(pack(self._word, operand=self.operand, ticket=ticket)),
            ram.read.eq(1),
            ram.read_address.eq(reading.address),
            chosen.eq(Mux(reading.busy, 0, first_wanted)),
        ]

        for queue in self._queues:
            name = queue.name.lower()
            port, claimed = getattr(self, name), Signal(name=f"{name}_claimed")
            m.d.sync += [
                wanted[queue].eq(~claimed & (reading.slots[queue] != writing.slots[queue])),
                claimed.eq(chosen[queue] | claimed & ~fires(port)),
            ]
            self._assemble(m, queue, port, reading, ram.read_data)

    def _assemble(self, m: Module, queue: Queue, port: Any, reading: _Pass, read: Value) -> None:
        name = queue.name.lower()
        mine = reading.busy & (reading.queue == queue)
        asked = Cat(mine & (reading.word == n) for n in range(TERMS[queue]))
        arrives = past(m, f"{name}_arrives", asked, 2, reset=True)
        words = [Signal(self._word, name=f"{name}_{n}", reset_less=True) for n in range(len(asked))]
        for word, now in zip(words, arrives, strict=True):
            with m.If(now):
                m.d.sync += word.eq(read)

        whole = Signal(name=f"{name}_whole")
        m.d.sync += whole.eq(arrives[-1] | whole & ~port.ready)
        held = Cat(word.ticket for word in words[: self._shares.length])
        assembled = job_of(queue, self.config, [word.operand for word in words])
        offer(m, port, whole, job=assembled, tickets=held)


def _pass(m: Module, name: str, start: Value) -> _Pass:
    """From the cycle after a bit of `start`, visits each word of that queue's next job."""
    queues = list(Queue)[: len(start)]
    it = _Pass(
        Signal(name=name),
        Signal(range(len(queues)), name=f"{name}_queue"),
        Signal(range(_WORDS), name=f"{name}_word"),
        [Signal(range(_SLOTS), name=f"{name}_{queue.name.lower()}") for queue in queues],
    )
    goes_on = it.busy & (it.word != _WORDS - 1)
    m.d.sync += [
        it.busy.eq(start.any() | goes_on),
        it.word.eq(Mux(goes_on, incremented(it.word), 0)),
    ]
    for queue, slot in enumerate(it.slots):
        with m.If(start[queue]):
            m.d.sync += [it.queue.eq(queue), slot.eq(incremented(slot))]
    return it
