"""An open device's state: who has which memory, and what the current call has cost."""

import gc
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, NoReturn

import numpy as np

from mxu.compiler.program import aligned
from mxu.runtime.heap import Allocation, Heap
from mxu.runtime.runs import PendingRun, RunTracker
from mxu.runtime.stats import Stats, charged, utilization
from mxu.runtime.target import Job, Target, Traffic
from mxu.runtime.timeline import TracedRun, traced_run
from mxu.spec.isa.reach import count_steps
from mxu.spec.isa.walk import Halted
from mxu.support.errors import InputError

_PROGRAMS_KEPT = 16
_COPIES_KEPT = 4  # Of one program, linked for other addresses.
_WORDS_PER_WAIT = 2048  # A serial link sends so many in the time that it takes to start a write.

Payer = Literal["next call", "last call", "nobody"]


class Session:
    """Everything that touches the target does so within a `turn` or a `call`.

    Attributes:
        recorders: Each of these lists gets every run, with its trace.
        on_host: Names of what the current call has run on the host.
        model_files: What its models were read from, which no output may replace.
        weights: Where each is, by its digest, for as long as some program keeps it.
        before_close: `close` calls each of these once, while the session can still be used.
    """

    def __init__(self, target: Target) -> None:
        self.target, self.config, self.memory = target, target.config, target.memory
        self._stats = Stats(source=target.source)
        target.link = Traffic()  # Opening it belongs to no call.
        self.recorders: list[list[TracedRun]] = []
        self.on_host: list[str] = []
        self.model_files: set[Path] = set()
        self.weights = weakref.WeakValueDictionary[str, Allocation]()
        self.before_close: list[Callable[[], None]] = []
        self._heap = Heap(target)
        self._programs: dict[bytes, tuple[Allocation, int]] = {}  # The least recent first.
        self._turn = threading.RLock()
        self._runs = RunTracker(target)
        self._overlapping: int | None = None  # The thread whose calls do not wait.
        self._most_bytes = 0
        self._in_turn = self._in_call = self._called = self._closed = False
        self._process = os.getpid()

    @property
    def stats(self) -> Stats:
        """Of the last call that finished, or of all since `overlap` began."""
        if self._overlapping is not None:
            return charged(self._totals(), self.target.link)
        return charged(self._stats, self.target.link) if self._called else self._stats

    @contextmanager
    def turn(self, payer: Payer = "next call") -> Iterator[None]:
        """Have the device to oneself. Turns may nest.

        A call pays for all the link's traffic in the turns around it. `payer` is for other turns.
        """
        if not self._claim():
            raise InputError(
                "the device belongs to the process that this one was forked from; open one here"
            )
        with self._turn:
            if self._closed:
                raise InputError("the device is closed")
            if self._in_turn:
                yield
                return
            owed = self.target.link
            try:
                self._in_turn = True
                self.target.prepare()
                if not self._heap.valid:
                    self._programs.clear()
                    self.weights.clear()
                    self._heap = Heap(self.target)
                    self._runs.lose()
                yield
            finally:
                self._in_turn = False
                self._settle_link(payer, owed)

    @contextmanager
    def call(self) -> Iterator[None]:
        """A turn whose runs add up to the new `stats`. Calls may nest, and then count as one."""
        with self.turn():
            if self._in_call or self._overlapping is not None:
                yield
                return
            self._begin_counting()
            self._in_call = True
            try:
                yield
                self._stats, self._called = self._totals(), True
            finally:
                self._in_call = False

    @contextmanager
    def overlap(self) -> Iterator[None]:
        """This thread's runs are only started, and count as one call. The end waits for them."""
        with self.turn():
            if is_outermost := self._overlapping is None:
                self._begin_counting()
                self._overlapping = threading.get_ident()
        try:
            yield
        finally:
            if is_outermost:
                self._end_overlap()

    @property
    def overlaps(self) -> bool:
        return self._overlapping is not None

    def allocate(self, words: int, what: str) -> Allocation:
        size = aligned(words)
        if place := self._heap.take(size):
            return place
        self._runs.finish()
        gc.collect()
        if place := self._heap.take(size):
            return place
        self._programs.clear()
        if place := self._heap.take(size):
            return place
        raise InputError(
            f"{what} needs {2 * size:,} bytes, and the device's memory of {self.memory.size:,} has "
            f"room for {2 * self._heap.largest:,}; use smaller arrays, or free some"
        )

    def execute(
        self,
        code: bytes,
        max_cycles: int | None = None,
        *,
        uses: Sequence[object] = (),
        results: Sequence[Allocation] = (),
        explain: Callable[[Halted], Exception] | None = None,
    ) -> None:
        """Run a program within a `call`. The last few stay in the device's memory.

        Within `overlap` it is only started, if the caller says which memory it `uses`. The other
        arguments are as for `PendingRun`.
        """
        assert self._in_call or self.overlaps
        self.wait()
        place, steps = self._programs.pop(code) if code in self._programs else self._upload(code)
        self._programs[code] = place, steps
        if len(self._programs) > _PROGRAMS_KEPT:
            del self._programs[next(iter(self._programs))]
        self._most_bytes = max(self._most_bytes, self._heap.used_bytes)
        job = Job(place.address, code, bool(self.recorders), max_cycles)
        self._runs.start(PendingRun(job, steps, [place, *uses], [*results], explain))
        if uses and self._overlapping == threading.get_ident() and not job.traced:
            return
        if (outcome := self._runs.wait()) and job.traced:
            run = traced_run(self.target, code, outcome)
            for recorder in self.recorders:
                recorder.append(run)

    def wait(self, place: Allocation | None = None) -> None:
        """Within a turn, for the run under way; given a `place`, only if the run fills that.

        Raises what went wrong with this thread's last run, unless that has been raised already.
        """
        if place is None or ((run := self._runs.current) and place in run.results):
            self._runs.wait()

    def when_done(self, check: Callable[[], None], results: Sequence[Allocation]) -> None:
        """Once this thread's last run has ended. If it raises, the `results` are of no use."""
        with self._turn:
            if (run := self._runs.current) and run.thread == threading.get_ident():
                run.checks.append(check)
                run.results += results
            else:
                check()

    def forget_programs(self) -> None:
        """Something may have written over them."""
        self._programs.clear()

    def close(self) -> None:
        if self._claim():
            with self._turn, ExitStack() as steps:  # Taken from the last up, whichever fail.
                steps.callback(self.target.close)
                steps.callback(setattr, self, "_closed", True)
                while self.before_close:
                    steps.callback(self.before_close.pop())
                if self.overlaps:
                    self._end_overlap()

    def __reduce__(self) -> NoReturn:
        raise TypeError("an open mxu device cannot be pickled or copied; open another")

    def _claim(self) -> bool:
        """Whether this process may use the target. A copy made during a turn is half changed."""
        if self._process != os.getpid() and self.target.copied_by_fork and not self._in_turn:
            self._process, self._turn = os.getpid(), threading.RLock()
        return self._process == os.getpid()

    def _begin_counting(self) -> None:
        self._runs.counters, self.on_host, self._most_bytes = Counter(), [], 0

    def _totals(self) -> Stats:
        counters, board = self._runs.counters, self.target.identity
        cycles, macs = counters["cycles"], counters["macs"]
        return Stats(
            cycles=cycles,
            macs=macs,
            utilization=utilization(self.config, cycles, macs),
            counters=dict(counters),
            on_host=tuple(dict.fromkeys(self.on_host)),
            source=self.target.source,
            seconds=cycles / board.clock_hz if board else None,
            memory_bytes=self._most_bytes,
        )

    def _end_overlap(self) -> None:
        with self._turn:
            if self._closed:
                return
            try:
                with self.turn():
                    self.wait()
            finally:
                self._runs.abandon()
                self._stats = self.stats
                self._overlapping, self.target.link = None, Traffic()

    def _settle_link(self, payer: Payer, owed: Traffic) -> None:
        """At a turn's end. The next call already `owed` so much at its start."""
        if self.overlaps:
            return
        link = self.target.link
        if self._called:
            self._stats = self.stats
            self._called, self.target.link = False, Traffic()
        elif payer != "next call":
            self.target.link = owed
            if payer == "last call":
                spent = Traffic(link.bytes - owed.bytes, link.seconds - owed.seconds)
                self._stats = charged(self._stats, spent)

    def _upload(self, code: bytes) -> tuple[Allocation, int]:
        """Send a program. Returns where it is, and the instructions that it will execute.

        Once there are a few copies that were linked for other addresses, it is written over the
        oldest, and only the words that differ are sent.
        """
        words = np.frombuffer(code, "<u2")
        alike = [other for other in self._programs if len(other) == len(code)]
        if len(alike) < _COPIES_KEPT:
            place, changed = self.allocate(len(words), "the program"), np.arange(len(words))
        else:
            place = self._programs.pop(alike[0])[0]
            changed = np.flatnonzero(words != np.frombuffer(alike[0], "<u2"))
        long_gaps = np.flatnonzero(np.diff(changed) > _WORDS_PER_WAIT)
        for stretch in np.split(changed, 1 + long_gaps):
            first, last = int(stretch[0]), int(stretch[-1])
            self.target.write(place.address + first, words[first : last + 1])
        return place, count_steps(code)
