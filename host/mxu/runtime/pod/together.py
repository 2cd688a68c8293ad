"""Making the same call on every core of a pod, so that their programs start together.

Each core is an ordinary device, driven by a thread of its own. When all have come to a program that
uses the links, the caller's thread runs it on the pod, so an interrupt reaches it there.
"""

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

import numpy as np

from mxu.compiler.program import opcodes_of
from mxu.runtime.pod_target import PodTarget
from mxu.runtime.target import Job, Target, Traffic, Words
from mxu.spec.isa.instructions import Receive, Send
from mxu.spec.timing.outcome import Outcome
from mxu.support.errors import MxuError

T = TypeVar("T")


class PodCore(Target):
    """A core of a pod. While `together` is at work, its programs wait for the other cores'."""

    def __init__(self, core: Target) -> None:
        self.target, self.lock = core, threading.Lock()
        self.config, self.memory, self.source = core.config, core.memory, core.source
        self.identity, self.version = core.identity, core.version
        self.join: Callable[[Job], Outcome] | None = None

    @property
    def link(self) -> Traffic:
        return self.target.link

    @link.setter
    def link(self, traffic: Traffic) -> None:
        self.target.link = traffic

    @property
    def resets(self) -> int:  # type: ignore[override]
        return self.target.resets

    def prepare(self) -> None:
        self.target.prepare()

    def read(self, address: int, words: int) -> Words:
        return self.target.read(address, words)

    def write(self, address: int, words: Words) -> None:
        self.target.write(address, words)

    def execute(self, job: Job) -> Outcome:
        return (self.join or self.target.execute)(job)

    def close(self) -> None:
        """The pod closes its cores."""


class _Abandoned(MxuError):
    """Another core's call has failed, and that is the error to report."""


def together(
    pod: PodTarget,
    cores: Sequence[PodCore],
    work: Callable[[int], T],
    *,
    every_program: bool = False,
) -> list[T]:
    """`work` for each core's number. A program with no messages runs alone, unless told."""
    # Boards are fed side by side. Cores in software would gain nothing, and take turns.
    turn = threading.Semaphore(len(cores) if pod.source == "measured" else 1)
    # From each core's thread: a program to run with the others', or None as the thread ends.
    events = queue.SimpleQueue[tuple[int, Job, Future[Outcome]] | None]()
    given_up = threading.Event()

    def join(core: int, job: Job) -> Outcome:
        if not every_program and not has_messages(job.code):
            return cores[core].target.execute(job)
        outcome = Future[Outcome]()
        events.put((core, job._replace(advance=lambda _: None) if core else job, outcome))
        turn.release()
        try:
            return outcome.result()
        finally:
            turn.acquire()

    def on_core(core: int) -> T:
        try:
            with turn:
                if given_up.is_set():
                    raise _Abandoned
                return work(core)
        finally:
            events.put(None)

    with ExitStack() as stack:
        for core, member in enumerate(cores):
            stack.enter_context(member.lock)
            stack.callback(_release, member)
            member.join = partial(join, core)
            member.coordinates = pod.torus.coordinates(core)
        threads = stack.enter_context(ThreadPoolExecutor(len(cores)))
        results = [threads.submit(on_core, core) for core in range(len(cores))]
        _coordinate(pod, events, given_up)
    errors = [error for result in results if (error := result.exception())]
    if causes := [error for error in errors if not isinstance(error, _Abandoned)]:
        raise causes[0]
    if errors:
        raise MxuError("the pod's cores did not all come to the same program")
    return [result.result() for result in results]


def has_messages(code: bytes) -> bool:
    return bool(np.isin(opcodes_of(code), [Send.opcode, Receive.opcode]).any())


def _coordinate(
    pod: PodTarget, events: "queue.SimpleQueue[Any]", given_up: threading.Event
) -> None:
    """Until every core's thread has ended. Each of those ends or times out by itself."""
    waiting: dict[int, tuple[Job, Future[Outcome]]] = {}
    running, interrupt = len(pod.cores), None
    while running:
        try:
            if (event := events.get()) is None:
                running -= 1
            else:
                number, job, outcome = event
                waiting[number] = job, outcome
            if len(waiting) == len(pod.cores) and not interrupt:
                _run(pod, [waiting[core] for core in sorted(waiting)])
        except BaseException as error:  # Such as Ctrl-C, or a signal handler's `sys.exit`.
            interrupt = error
            given_up.set()
        if interrupt or running < len(pod.cores) or len(waiting) == len(pod.cores):
            for _, outcome in waiting.values():
                if not outcome.done():
                    outcome.set_exception(_Abandoned())
            waiting.clear()
    if interrupt:
        raise interrupt


def _run(pod: PodTarget, waiting: Sequence[tuple[Job, Future[Outcome]]]) -> None:
    """A fault goes to the core that had it, which alone can say what it means."""
    try:
        outcomes = pod.execute([job for job, _ in waiting])
    except Exception as error:
        waiting[getattr(error, "core", 0)][1].set_exception(error)
    else:
        for (_, future), outcome in zip(waiting, outcomes, strict=True):
            future.set_result(outcome)


def _release(member: PodCore) -> None:
    member.join, member.coordinates = None, ()
