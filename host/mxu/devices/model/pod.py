"""A pod of `model` cores: the same result bits as the hardware, with predicted cycles."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mxu.devices.model.device import ModelTarget
from mxu.devices.model.recordings import STEPS_PER_REPORT
from mxu.runtime.pod_target import PodTarget
from mxu.runtime.target import Job, Words
from mxu.spec.boards import preset_named
from mxu.spec.config import Config
from mxu.spec.isa.instructions import Get, Message
from mxu.spec.isa.lockstep import CoreStep, Delivery, PodHalted, lockstep
from mxu.spec.isa.registers import Cause
from mxu.spec.isa.walk import Step, walk
from mxu.spec.memory import Memory
from mxu.spec.pod import Link, Torus, pin_link, settled_link
from mxu.spec.timing.outcome import Outcome
from mxu.spec.timing.pod import PodClock

_RECORDED_ACTIONS = 1 << 18  # Of all recordings together. One takes about a kilobyte.

_Action = Callable[[], None]


class _Recording(NamedTuple):
    actions: list[_Action]
    outcomes: list[Outcome]


class _Core(ModelTarget):
    """Lets the pod take its steps."""

    def steps(self, code: bytes) -> Iterator[Step]:
        return walk(code, self.config, self.memory.words, self._machine.number_at, drains=True)

    def action(self, step: Step) -> _Action:
        if "memory" in step.regions:
            self._reach(step.regions["memory"].end_word)
        act = self._machine.action(step)
        return lambda: act(self._words)

    def message(self, step: Step) -> Words:
        return self._machine.words(step.regions["scratchpad"])


class ModelPod(PodTarget):
    """Programs with no `get` are followed and timed once, and then only their arithmetic repeats.

    The `address`, if any, names the board that each core is on, with links on its pins.
    """

    def __init__(
        self,
        address: str,
        torus: Torus,
        config: Config | None = None,
        memory: Memory | None = None,
        link: Link | None = None,
    ) -> None:
        config = with_ports(address, torus, config)
        cores = [_Core(address, config, memory) for _ in range(torus.cores)]
        super().__init__(cores, torus, link_for(address, link, config))
        self._recordings: dict[object, _Recording] = {}  # The least recent first.
        self._recordings_lock = threading.Lock()  # Slices share them.

    def close(self) -> None:
        super().close()
        self._recordings.clear()

    def _start(self, jobs: Sequence[Job]) -> None:
        """Nothing can see the cores before `wait`, which does the work."""

    def _wait(self, jobs: Sequence[Job]) -> list[Outcome]:
        cores = [core for core in self.cores if isinstance(core, _Core)]
        key = self.torus, *cores, *((job.code, job.traced, job.max_cycles) for job in jobs)
        with self._recordings_lock:
            recording = self._recordings.pop(key, None)
        if recording:
            for action in recording.actions:
                action()
            for job, outcome in zip(jobs, recording.outcomes, strict=True):
                job.advance(outcome.counters["instructions"])
        else:
            recording = self._follow(cores, jobs)
        if recording.actions:
            with self._recordings_lock:
                kept = self._recordings
                kept[key] = recording
                while sum(len(each.actions) for each in kept.values()) > _RECORDED_ACTIONS:
                    del kept[next(iter(kept))]
        copies = (Outcome(dict(counters), spans) for counters, spans in recording.outcomes)
        return [core.charged(outcome) for core, outcome in zip(cores, copies, strict=True)]

    def _follow(self, cores: Sequence[_Core], jobs: Sequence[Job]) -> _Recording:
        """Run them. The recording has no actions if they are too many, or depend on data."""
        clock = PodClock(self.torus, self.config, self.memory, self.link, (j.traced for j in jobs))
        programs = [core.steps(job.code) for core, job in zip(cores, jobs, strict=True)]
        actions: list[_Action] = []
        repeatable, taken = True, [0] * len(cores)
        for event in lockstep(programs, self.torus):
            clock.add(event)
            if isinstance(event, CoreStep):
                (core, step), job = event, jobs[event.core]
                if job.max_cycles is not None and clock.clocks[core].now > job.max_cycles:
                    raise PodHalted(Cause.ABORTED, step.pc, "", core, None)
                taken[core] += 1
                if not taken[core] % STEPS_PER_REPORT:
                    job.advance(STEPS_PER_REPORT)
                repeatable &= not isinstance(step.instruction, Get)
            if action := _action(cores, event):
                action()
                repeatable &= len(actions) < _RECORDED_ACTIONS
                if repeatable:
                    actions.append(action)
        return _Recording(actions if repeatable else [], clock.outcomes())


def with_ports(board: str, torus: Torus, config: Config | None) -> Config:
    """The `config`, or else the board's or the default, with ports for the torus."""
    config = config or (preset_named(board).config if board else Config())
    return torus.with_ports(config)


def link_for(board: str, link: Link | None, config: Config) -> Link:
    return settled_link(link or (pin_link(config) if board else None), config)


def _action(cores: Sequence[_Core], event: CoreStep | Delivery) -> _Action | None:
    if isinstance(event, Delivery):
        sent, received = (cores[n].message(step) for n, step in event)
        return partial(np.copyto, received, sent)
    if event.step.regions and not isinstance(event.step.instruction, Message):
        return cores[event.core].action(event.step)
    return None
