"""A device that only keeps time: the `model` device without its memory and its arithmetic."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from mxu.runtime.actions import idling, operand_bytes, repeated_actions
from mxu.runtime.target import Job, Target, Words
from mxu.spec.isa.instructions import Matmul
from mxu.spec.isa.lockstep import CoreStep, lockstep
from mxu.spec.isa.reach import count_steps
from mxu.spec.isa.walk import Step, walk
from mxu.spec.pod import Link, Torus
from mxu.spec.timing.outcome import Outcome
from mxu.spec.timing.pod import PodClock
from mxu.spec.timing.stalls import StallClock
from mxu.support.errors import InputError
from mxu.tools.sweep.grid import Design
from mxu.tools.sweep.traffic import OperandLoads

MOST_STEPS = 100_000_000
SCRATCHPAD_BYTES = tuple(f"{operand}_scratchpad_bytes" for operand in "awcy")
TILE = "tile "
"""Before its M, K and N, it names a counter of the MACs that `matmul`s of that shape do."""


class TimingTarget(Target):
    """Beyond the model's counters it has stalls, actions, tiles and each operand's bytes.

    In a pod it is one core, whose neighbours do the same.
    """

    source = "modelled"

    def __init__(self, design: Design) -> None:
        self.config, self.memory = design.config, design.memory
        self._torus, self._link = design.torus or Torus((1,)), design.link or Link()
        self.coordinates = self._torus.coordinates(0)

    def read(self, address: int, words: int) -> Words:
        return np.zeros(words, np.uint16)

    def write(self, address: int, words: Words) -> None:
        """No program's timing depends on its data."""

    def execute(self, job: Job) -> Outcome:
        if (steps := count_steps(job.code)) > MOST_STEPS:
            raise InputError(f"it takes {steps:,} instructions; the limit is {MOST_STEPS:,}")
        config, traffic = self.config, OperandLoads()
        clock, times, instructions = StallClock(config, self.memory), Counter[int](), {}
        for step in self._timed(job.code, clock):
            traffic.add(step)
            times[step.pc] += 1
            instructions[step.pc] = step.instruction
            job.advance(1)

        counters = Counter(clock.outcome().counters | clock.stalls())
        counters.update({f"{name}_bytes_read": size for name, size in traffic.loaded.items()})
        counters.update(idling(counters["cycles"], config))
        counters["dram_byte"] = counters["bytes_read"] + counters["bytes_written"]
        for pc, i in instructions.items():
            counters.update(repeated_actions(i, times[pc], config))
            if isinstance(i, Matmul):
                counters[f"{TILE}{i.m} {i.k} {i.n}"] += times[pc] * i.m * i.k * i.n
                for name, size in zip(SCRATCHPAD_BYTES, operand_bytes(i, config), strict=True):
                    counters[name] += times[pc] * size
        return Outcome(dict(counters))

    def _timed(self, code: bytes, clock: StallClock) -> Iterator[Step]:
        config, window = self.config, self.memory.words
        if not self._torus.ports:
            for step in walk(code, config, window):
                clock.add(step)
                yield step
            return
        pod = PodClock(self._torus, config, self.memory, self._link, [])
        pod.clocks.append(clock)
        for event in lockstep([walk(code, config, window, drains=True)], self._torus):
            pod.add(event)
            if isinstance(event, CoreStep):
                yield event.step
        pod.outcomes()

    def close(self) -> None:
        """It holds nothing."""
