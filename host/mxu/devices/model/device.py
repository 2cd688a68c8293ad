"""The `model` device: the same programs and result bits as the hardware, with predicted cycles."""

import numpy as np

from mxu.devices.link.timing import line_of
from mxu.devices.model.kernel import VectorKernel
from mxu.devices.model.machine import Machine
from mxu.devices.model.recordings import Recorder
from mxu.runtime.target import Job, Target, Words
from mxu.spec.boards import preset_named
from mxu.spec.config import Config
from mxu.spec.memory import Memory, settled
from mxu.spec.protocol import REGISTER_BYTES, Identity
from mxu.spec.timing.outcome import Outcome
from mxu.support.errors import ConfigError

_VECTOR_KERNEL = VectorKernel()


class ModelTarget(Target):
    """It follows and times a program once, and from then on only repeats its arithmetic.

    The `address`, if any, names a board. It then has that board's core, memory and clock, and
    charges for each exchange that a host would have with it, over its fastest link.
    """

    source = "modelled"
    copied_by_fork = True

    def __init__(self, address: str, config: Config | None, memory: Memory | None) -> None:
        self._board = board = preset_named(address) if address else None
        if board:
            if memory is not None:
                raise ConfigError("a board has a memory of its own; leave `memory` out")
            config, size = config or board.config, board.memory_bytes
            memory = board.core_memory(config)
            self.identity = Identity(
                board=board.name, build="model", clock_hz=board.clock_hz, memory_bytes=size
            )
        self.config = config or Config()
        self.memory = settled(memory, self.config)
        self._words = np.zeros(0, np.uint16)  # As much of the memory as has been reached.
        self._machine = Machine(self.config, _VECTOR_KERNEL)
        self._recorder = Recorder(self._machine, self.memory, self._reach)

    def prepare(self) -> None:
        if self._board:  # It would be asked whether it has been reset.
            self.link += line_of(self._board).reading(REGISTER_BYTES)

    def read(self, address: int, words: int) -> Words:
        if self._board:
            self.link += line_of(self._board).reading(2 * words)
        self._reach(address + words)
        return self._words[address : address + words].copy()

    def write(self, address: int, words: Words) -> None:
        if self._board:
            self.link += line_of(self._board).writing(2 * len(words))
        self._reach(address + len(words))
        self._words[address : address + len(words)] = words

    def execute(self, job: Job) -> Outcome:
        return self.finish(job, 0.0)

    def finish(self, job: Job, meanwhile: float) -> Outcome:
        return self.charged(self._recorder.run(job), meanwhile)

    def charged(self, outcome: Outcome, meanwhile: float = 0.0) -> Outcome:
        """The same, having added to `link` what it costs a host to see such a run through."""
        if board := self._board:
            still_to_run = outcome.counters["cycles"] / board.clock_hz - meanwhile
            self.link += line_of(board).running(still_to_run)
        return outcome

    def close(self) -> None:
        self._words = self._words[:0].copy()
        self._recorder.clear()

    def _reach(self, end: int) -> Words:
        if end > len(self._words):
            grown = np.zeros(min(max(end, 2 * len(self._words)), self.memory.words), np.uint16)
            grown[: len(self._words)] = self._words
            self._words = grown
        return self._words
