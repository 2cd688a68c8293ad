"""Predicting a program's cycles, an instruction at a time.

The constants here and in `bus` and `units` are the depths of the hardware's pipelines. Conflicts
for a bank are estimated for the vector unit, and left out between the other units.
"""

from collections import Counter, deque

from mxu.spec.config import Config
from mxu.spec.isa.instructions import (
    INSTRUCTION_BYTES,
    Get,
    Load,
    Loop,
    Matmul,
    Message,
    Queue,
    Queued,
    Receive,
    Send,
    Set,
    Store,
    Transpose,
    Vector,
    queues_of,
)
from mxu.spec.isa.regions import Region
from mxu.spec.isa.registers import PROGRAM_ALIGNMENT
from mxu.spec.isa.sizes import CACHE_LINES, QUEUE_DEPTH
from mxu.spec.isa.walk import Step
from mxu.spec.memory import HalfDuplexMemory, Memory
from mxu.spec.timing.banks import Contention
from mxu.spec.timing.bus import Channel, Pins
from mxu.spec.timing.messages import Messages
from mxu.spec.timing.outcome import Outcome, Spans
from mxu.spec.timing.units import MatrixClock, vector_cycles
from mxu.support.integers import ceil_div

_CYCLES: dict[type, int] = {  # That the sequencer spends on each kind.
    Set: 6,
    Loop: 7,
    Load: 13,
    Store: 13,
    Matmul: 14,
    Vector: 12,
    Transpose: 11,
    Send: 10,
    Receive: 10,
}
_CONTROL_CYCLES = 3
_GET_CYCLES = 40  # From when the queues are empty. Each doubling of the index saves one.
_START_CYCLES = 2.0
HALT_CYCLES = 2
"""From when the core is idle to the last cycle that it counts."""
_JUMP = 2
_AFTER_FETCH = 3  # From a line's arrival to the sequencer's having its first instruction.
_QUEUE_FREES = 2  # From an instruction's finish until its place in a full queue can be taken.
_RELEASE = 3  # From a dispatch, or from the finish that was waited for, to the start.
_REFILL = 11  # From one job leaving the job memory to the next of its queue.


class Clock:
    """Give it the steps of one program, in order. On a pod, a `PodClock` finishes its messages.

    Attributes:
        now: When the sequencer is ready for the next step.
    """

    def __init__(self, config: Config, memory: Memory, *, traced: bool = False) -> None:
        self.now = _START_CYCLES
        self._config = config
        pins = Pins(memory.controller) if isinstance(memory, HalfDuplexMemory) else None
        self._reads = Channel(config, memory, pins, writes=False)
        self._writes = Channel(config, memory, pins, writes=True)
        self._matrix = MatrixClock(config)
        self._banks = Contention()
        self._finishes = [deque([0.0] * QUEUE_DEPTH, QUEUE_DEPTH) for _ in queues_of(config)]
        self._messages = Messages(config, self._banks)
        self._refilled = [0.0] * len(Queue)
        self._started = [0.0] * len(Queue)
        self._newest_line = -1  # The cache holds those that lead up to it.
        # `walk` gives the same step again when a loop comes round with the same operands.
        self._vector_costs: dict[int, tuple[Step, int, dict[Region, int]]] = {}
        self._pc = -1
        self._starving_load = -1.0  # The finish of the last load that an idle array waited for.
        self._counts: Counter[str] = Counter()
        self._spans: Spans | None = {queue: [] for queue in queues_of(config)} if traced else None

    def add(self, step: Step) -> None:
        pc, instruction, _ = step
        if pc != self._pc + 1:
            self.now += _JUMP
        self._pc = pc
        line = pc * INSTRUCTION_BYTES // PROGRAM_ALIGNMENT
        if not 0 <= self._newest_line - line < CACHE_LINES:
            self._newest_line = line
            self.now = self._reads.fetch(self.now) + _AFTER_FETCH
        self.now += _CYCLES.get(type(instruction), _CONTROL_CYCLES)
        self._counts["instructions"] += 1
        if isinstance(instruction, Queued):
            self._dispatch(instruction, step)
        elif isinstance(instruction, Get):
            self.now = max(self.now, *(finishes[-1] for finishes in self._finishes)) + _GET_CYCLES

    @property
    def fetched(self) -> tuple[int, int]:
        """The newest line in the cache, and the last pc. After a `get`, nothing else matters."""
        return self._newest_line, self._pc

    @fetched.setter
    def fetched(self, state: tuple[int, int]) -> None:
        self._newest_line, self._pc = state

    def message_start(self, queue: Queue, port: int) -> float:
        """Of the one that has yet to be finished on this port."""
        return self._messages.start_of(queue, port)

    def finish_message(self, queue: Queue, port: int, time: float) -> None:
        """Until then, nothing that waits for that message may be added."""
        finishes = self._finishes[queue]
        for back, finish in self._messages.finish(queue, port, time):
            finishes[-back] = finish
            if self._spans is not None:
                spans = self._spans[queue]
                spans[-back] = spans[-back][0], round(finish)

    @property
    def idle(self) -> float:
        """When all that it has been given is done."""
        return max(self.now, *(finishes[-1] + 1 for finishes in self._finishes))

    @property
    def progress(self) -> tuple[float, ...]:
        """When all that is under way will finish, and how much has been done."""
        finishes = (time for queue in self._finishes for time in queue)
        return self.now, *finishes, *self.outcome().counters.values()

    def outcome(self) -> Outcome:
        """The counters that can be predicted. All but `cycles` are exact."""
        beat = self._config.bus_bits // 8
        counters = {
            "cycles": round(self.idle + HALT_CYCLES),
            **{name: self._counts[name] for name in ("instructions", "macs", "vector_elements")},
            "bytes_read": self._reads.beats * beat,
            "bytes_written": self._writes.beats * beat,
            "matrix_busy": self._counts["matrix_busy"],
        }
        if self._config.ports:
            counters["bytes_sent"] = self._messages.flits[Queue.SEND] * beat
            counters["bytes_received"] = self._messages.flits[Queue.RECEIVE] * beat
        return Outcome(counters, self._spans)

    def _dispatch(self, i: Queued, step: Step) -> None:
        own = self._finishes[i.queue]
        self.now = max(self.now, own[0] + _QUEUE_FREES)
        loads, products, vectors, stores, *messages = self._finishes
        ready = _RELEASE + max(
            self.now - 1,
            loads[-1 - i.wait_load],
            products[-1 - i.wait_matrix],
            vectors[-1 - i.wait_vector],
            stores[-1 - i.wait_store],
        )
        for finishes, wait in zip(messages, i.link_waits, strict=True) if messages else ():
            ready = max(ready, finishes[-1 - wait] + _RELEASE)
        ready = max(ready, self._refilled[i.queue], self._started[i.queue] + _RELEASE)
        self._refilled[i.queue] = ready + _REFILL

        if isinstance(i, Matmul):
            start = max(ready, self._matrix.accepts)
            if products[-1] <= (load := loads[-1 - i.wait_load]) and load + _RELEASE == ready:
                self._starving_load = load
            finish = self._matrix.matmul(i, step.regions, start)
            tiles = ceil_div(i.k, self._config.rows) * ceil_div(i.n, self._config.cols)
            for region, accesses, begin, end in self._matrix.accesses:
                self._banks.take(region, accesses, begin, end)
            self._counts["macs"] += i.m * i.k * i.n
            self._counts["matrix_busy"] += i.m * tiles
        elif isinstance(i, (Vector, Transpose)):
            start = max(ready, own[-1] + 1)
            known, cycles, each = self._vector_costs.get(step.pc, (None, 0, {}))
            if known is not step:
                cycles, each = vector_cycles(i, step.regions, self._config)
                self._vector_costs[step.pc] = step, cycles, each
            finish = start + cycles + self._banks.delay(each, start, cycles)
            self._counts["vector_elements"] += i.rows * i.cols
        elif isinstance(i, Message):
            start = finish = self._messages.start(i, step.regions["scratchpad"], ready)
        else:
            channel = self._reads if isinstance(i, Load) else self._writes
            start = max(ready, channel.accepts)
            finish = channel.transfer(step.regions["memory"], start)
            self._banks.take(step.regions["scratchpad"], *channel.moving)
            self._delay(Queue.STORE if isinstance(i, Load) else Queue.LOAD)
        self._started[i.queue] = start
        own.append(max(finish, own[-1] + 1))
        if self._spans is not None:
            self._spans[i.queue].append((round(start), round(own[-1])))

    def _delay(self, queue: Queue) -> None:
        """Transfers that were already timed finish later for sharing the memory with a new one."""
        channel = self._reads if queue is Queue.LOAD else self._writes
        finishes = self._finishes[queue]
        for back, delay in enumerate(channel.give_way(), 1):
            if delay and queue is Queue.LOAD and finishes[-back] == self._starving_load:
                self._hold_up_products(delay)
            finishes[-back] += delay
            if self._spans is not None:
                spans = self._spans[queue]
                spans[-back] = spans[-back][0], round(finishes[-back])

    def _hold_up_products(self, delay: float) -> None:
        """All since the array last starved are as late as the load that it waited for."""
        finishes = self._finishes[Queue.MATRIX]
        for n in range(QUEUE_DEPTH):
            if finishes[n] > self._starving_load:
                finishes[n] += delay
        self._matrix.hold_up(delay)
        self._starving_load += delay
