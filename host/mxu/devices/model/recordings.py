"""Running a program, and keeping what it did so that the next run need not follow or time it.

A `get` waits for an idle core, and only there can data steer a program. So the stretch from one to
the next always takes the same steps and the same time, if it starts with the same registers.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from mxu.devices.model.machine import Action, Machine
from mxu.devices.model.rows import WIDTH
from mxu.runtime.target import Job, Words
from mxu.spec.isa.encoding import instruction_at
from mxu.spec.isa.instructions import REGISTERS, End, Get
from mxu.spec.isa.registers import Cause
from mxu.spec.isa.walk import Drain, Halted, Step, walk
from mxu.spec.memory import Memory
from mxu.spec.timing.clock import HALT_CYCLES, Clock
from mxu.spec.timing.outcome import Outcome, Spans

STEPS_PER_REPORT = 64
_STEPS_PER_BATCH = 1 << 10
_RECORDED_BYTES = 1 << 28  # Of all recordings together, by the estimates below.
_RECORDING_BYTES, _ACTION_BYTES, _STEP_BYTES, _ROW_BYTES = 1 << 12, 1 << 10, 8, 8 * WIDTH
_FEWEST_STEPS = 24  # A shorter stretch, as in a look-up, is apt to start differently next time.
_SETTLING_STEPS = 20  # A `get` that comes so soon after the steering ends the same recording.
_STEPS_BEFORE_BATCHES = 20_000  # They take about as long as loading the code for batches does.


class _State(NamedTuple):
    """All that a program carries past a `get`. `fetched` is `Clock.fetched`."""

    pc: int
    registers: tuple[int, ...]
    loops: tuple[tuple[int, ...], ...]
    fetched: tuple[int, int]


class _Recording(NamedTuple):
    """A stretch, or its later part. It has no `actions` if they were too many to keep.

    Attributes:
        counters, cycles: Of the whole stretch.
        following: The state at the `get` that ends it. None after the `end`.
    """

    actions: list[Action] | None
    size: int
    counters: dict[str, int]
    cycles: float
    following: _State | None


class Recorder:
    """`reach` gives the memory, with at least so many words."""

    followed = 0
    """The queued steps that this process has followed."""

    def __init__(self, machine: Machine, memory: Memory, reach: Callable[[int], Words]) -> None:
        self.machine, self.memory, self.reach = machine, memory, reach
        self.recordings: dict[Hashable, _Recording] = {}  # The least recent first.
        self._size = 0

    def run(self, job: Job) -> Outcome:
        return _Execution(self, job).outcome()

    def clear(self) -> None:
        self.recordings, self._size = {}, 0

    def recall(self, key: Hashable) -> _Recording | None:
        if recording := self.recordings.pop(key, None):
            self.recordings[key] = recording
        return recording

    def keep(self, key: Hashable, recording: _Recording) -> None:
        if earlier := self.recordings.pop(key, None):
            self._size -= earlier.size
        self._size += recording.size
        while self.recordings and self._size > _RECORDED_BYTES:
            self._size -= self.recordings.pop(next(iter(self.recordings))).size
        self.recordings[key] = recording


class _Execution:
    def __init__(self, recorder: Recorder, job: Job) -> None:
        self._recorder, self._job, self._machine = recorder, job, recorder.machine
        self._program = hashlib.sha256(job.code).digest()
        self._recalls = not job.traced and job.max_cycles is None
        self._registers, self._loops = [0] * REGISTERS, list[list[int]]()
        self._steered: set[int] = set()  # The registers that a `get` has set.
        self._elapsed, self._pc, self._reported = 0.0, -1, 0
        self._steps, self._clock = self._walk(0), self._new_clock()
        self._spans: Spans = {}

    def outcome(self) -> Outcome:
        counters = Counter[str]()
        while True:
            stretch = self._stretch()
            counters.update(stretch.counters)
            self._report(max(0, counters["instructions"] - self._reported))
            if self._job.traced:
                self._keep_spans()
            self._elapsed += stretch.cycles
            if not stretch.following:
                counters["cycles"] = round(self._elapsed)
                return Outcome(dict(counters), self._spans or None)
            self._clock = self._new_clock()
            self._clock.fetched = stretch.following.fetched
            self._elapsed -= self._clock.now
            self._pc, get, _ = next(step for step in self._steps if not isinstance(step[1], Drain))
            assert isinstance(get, Get)
            self._steered.add(get.register)

    def _keep_spans(self) -> None:
        """Those of the stretch that has just ended, whose clock began at 0."""
        shift = round(self._elapsed)
        for queue, spans in (self._clock.outcome().spans or {}).items():
            self._spans.setdefault(queue, []).extend((a + shift, b + shift) for a, b in spans)

    def _stretch(self) -> _Recording:
        """While data steers it, it is followed. What remains may have been met before even so."""
        if self._is_steered():
            if found := self._repeated(key := self._key()):
                return found
            if found := self._followed(key, self._while_steered()):
                return found
        key = self._key()
        found = self._repeated(key) or self._followed(key, self._steps)
        assert found
        return found

    def _is_steered(self) -> bool:
        return bool(self._loops) or any(self._registers[n] for n in self._steered)

    def _while_steered(self) -> Iterator[Step]:
        while self._is_steered():
            yield next(self._steps)
        yield from islice(self._steps, _SETTLING_STEPS)

    def _key(self) -> Hashable:
        return self._program, self._state(self._pc), self._clock.progress

    def _state(self, pc: int) -> _State:
        loops = tuple(map(tuple, self._loops))
        return _State(pc, tuple(self._registers), loops, self._clock.fetched)

    def _repeated(self, key: Hashable) -> _Recording | None:
        if not (found := self._recorder.recall(key) if self._recalls else None):
            return None
        if found.actions is None:
            self._perform(self._steps, None)
            return found
        window, each = self._recorder.reach(0), found.counters["instructions"]
        for n, action in enumerate(found.actions, 1):
            action(window)
            if not n % STEPS_PER_REPORT:
                self._report(each * STEPS_PER_REPORT // len(found.actions))
        if found.following:
            pc, self._registers[:], loops, _ = found.following
            self._loops[:] = map(list, loops)
            self._steps = self._walk(pc)
        return found

    def _followed(self, key: Hashable, steps: Iterator[Step]) -> _Recording | None:
        """None if the `steps` give out before the stretch does."""
        clock = self._clock
        actions, size, last = self._perform(steps, clock)
        counters = clock.outcome().counters
        if isinstance(last.instruction, Drain):
            following = self._state(last.pc)
            found = _Recording(actions, size, counters, clock.now, following)
        elif isinstance(last.instruction, End):
            found = _Recording(actions, size, counters, clock.idle + HALT_CYCLES, None)
        else:
            return None
        if not found.following or counters["instructions"] >= _FEWEST_STEPS:
            self._recorder.keep(key, found)
        return found

    def _perform(
        self, steps: Iterator[Step], clock: Clock | None
    ) -> tuple[list[Action] | None, int, Step]:
        """Up to a `get`, which is only timed. Returns the actions, their size and the last step."""
        log, limit = _ActionLog(self._recorder), self._job.max_cycles
        try:
            for count, step in enumerate(steps, 1):
                pc, instruction, regions = step
                ends = isinstance(instruction, Drain)
                if clock:
                    if limit is not None and self._elapsed + clock.now > limit:
                        raise Halted(Cause.ABORTED, pc)
                    clock.add(Step(pc, instruction_at(self._job.code, pc), {}) if ends else step)
                if regions:
                    log.add(step)
                elif ends or isinstance(instruction, End):
                    break
                if not count % STEPS_PER_REPORT:
                    self._report(STEPS_PER_REPORT)
        finally:
            log.flush()
        self._pc = step.pc
        if log.size > _RECORDED_BYTES:
            return None, _RECORDING_BYTES, step
        return log.actions, log.size, step

    def _report(self, steps: int) -> None:
        self._job.advance(steps)
        self._reported += steps

    def _walk(self, pc: int) -> Iterator[Step]:
        machine, window = self._machine, self._recorder.memory.words
        state: dict[str, Any] = {"registers": self._registers, "loops": self._loops, "pc": pc}
        return walk(self._job.code, machine.config, window, machine.number_at, drains=True, **state)

    def _new_clock(self) -> Clock:
        return Clock(self._machine.config, self._recorder.memory, traced=self._job.traced)


class _ActionLog:
    """Performs steps, singly or in batches, and keeps their actions while they are few enough."""

    def __init__(self, recorder: Recorder) -> None:
        self.actions: list[Action] = []
        self.size = _RECORDING_BYTES
        self._recorder, self._end = recorder, 0
        self._waiting: list[Step] = []
        self._distinct: dict[Hashable, Action] = {}

    def add(self, step: Step) -> None:
        if region := step.regions.get("memory"):
            self._end = max(self._end, region.end_word)
        Recorder.followed += 1
        if Recorder.followed > _STEPS_BEFORE_BATCHES:
            self._waiting.append(step)
            if len(self._waiting) == _STEPS_PER_BATCH:
                self.flush()
            return
        key = step.pc, *step.regions.values()
        if (action := self._distinct.get(key)) is None:
            action = self._distinct[key] = self._recorder.machine.action(step)
            self.size += _ACTION_BYTES
        self._do(action, _STEP_BYTES)

    def flush(self) -> None:
        steps, self._waiting = self._waiting, []
        if steps:
            self._do(self._recorder.machine.batch(steps), _ROW_BYTES * len(steps))

    def _do(self, action: Action, size: int) -> None:
        action(self._recorder.reach(self._end))
        self.size += size
        if self.size <= _RECORDED_BYTES:
            self.actions.append(action)
