"""A target's runs, one at a time, from their start to the wait that finds them over."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from mxu.runtime.heap import Allocation
from mxu.runtime.target import Job, Target, Traffic
from mxu.spec.isa.walk import Halted
from mxu.spec.timing.outcome import Outcome
from mxu.support.collector import collector_paused
from mxu.support.errors import InputError, ToolError
from mxu.support.progress import counting


@dataclass
class PendingRun:
    """A run that has been started, and that nobody has yet seen end.

    Attributes:
        steps: The instructions that it will execute.
        uses: All the memory that it touches. While this holds it, no upload can be put there.
        results: What it fills, and what is therefore spoilt if it fails.
        explain: Gives the error to raise for a halt. It may run a program of its own.
        checks: Called when it has ended. Each may raise `InputError`.
    """

    job: Job
    steps: int
    uses: list[object]
    results: list[Allocation]
    explain: Callable[[Halted], Exception] | None = None
    checks: list[Callable[[], None]] = field(default_factory=list)
    thread: int = field(default_factory=threading.get_ident)

    def spoil(self, reason: str) -> None:
        for place in self.results:
            place.failure = reason


class RunTracker:
    """A run's own error is kept for the thread that started it, whoever finds the run over.

    Attributes:
        current: The one under way.
        counters: Each one that ends adds its own to these.
    """

    def __init__(self, target: Target) -> None:
        self.current: PendingRun | None = None
        self.counters = Counter[str]()
        self._target = target
        self._link_at_start = 0.0
        self._errors: dict[int, Exception] = {}

    def start(self, run: PendingRun) -> None:
        assert self.current is None
        self._target.start(run.job)
        self.current, self._link_at_start = run, self._target.link.seconds

    def wait(self) -> Outcome | None:
        """As `finish`, and then raise the error that has been kept for this thread, if any."""
        outcome = self.finish()
        if error := self._errors.pop(threading.get_ident(), None):
            raise error
        return outcome

    def finish(self) -> Outcome | None:
        """See the current run to its end, if there is one. Only the target's errors are raised."""
        if (run := self.current) is None:
            return None
        try:
            self.current = None
            outcome = self._outcome(run)
            self.counters.update(outcome.counters)
            for check in run.checks:
                check()
        except Halted as halt:
            run.spoil(str(halt))
            self._keep(run, run.explain(halt) if run.explain else halt)
        except InputError as error:
            self._keep(run, error)
        except BaseException as error:
            run.spoil(str(error) or "it was interrupted")
            raise
        else:
            return outcome
        return None

    def lose(self) -> None:
        """The board has been reset."""
        if run := self.current:
            self.current = None
            self._keep(run, ToolError("the board was reset during a run; check its power"))

    def abandon(self) -> None:
        """Nobody could wait for the current run, if there is one. The next turn stops it."""
        if run := self.current:
            self.current = None
            run.spoil("the device did not answer")
            self._target.abandon()

    def _keep(self, run: PendingRun, error: Exception) -> None:
        run.spoil(str(error))
        self._errors[run.thread] = error

    def _outcome(self, run: PendingRun) -> Outcome:
        """What crossed the link while the core worked has cost no time."""
        target = self._target
        meanwhile = target.link.seconds - self._link_at_start
        progress = counting(f"running on {target.config}", run.steps, "instructions")
        with progress as advance, collector_paused():
            outcome = target.finish(run.job._replace(advance=advance), meanwhile)
        if board := target.identity:
            target.link += Traffic(0, -min(meanwhile, outcome.counters["cycles"] / board.clock_hz))
        return outcome
