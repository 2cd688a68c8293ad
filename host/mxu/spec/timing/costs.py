"""What one piece of work takes when nothing is in its way. The compiler plans with these."""

from dataclasses import dataclass, field
from functools import cached_property

from mxu.spec.config import Config, bus_words
from mxu.spec.isa.instructions import Matmul, Message, Queued, Transfer, Transpose, Vector
from mxu.spec.isa.regions import Region
from mxu.spec.isa.sizes import BURSTS_IN_FLIGHT, WIDENING_CYCLES
from mxu.spec.memory import HalfDuplexMemory, Memory, bytes_per_cycle
from mxu.spec.pod import Link, message_cycles
from mxu.spec.timing.units import pass_cycles, vector_cycles
from mxu.support.integers import ceil_div

_BUS_PIPELINE = 16  # Cycles that the core adds to the memory's latency.


@dataclass(frozen=True)
class Timing:
    """All results are in cycles."""

    config: Config
    memory: Memory
    link: Link = field(default_factory=Link)

    @cached_property
    def beat(self) -> float:
        return 2 * bus_words(self.config) / bytes_per_cycle(self.memory, self.config)

    @property
    def round_trip(self) -> int:
        return self.memory.latency + _BUS_PIPELINE

    @property
    def half_duplex(self) -> bool:
        return isinstance(self.memory, HalfDuplexMemory)

    @property
    def memory_is_slow(self) -> bool:
        """It cannot bring the array half a row of weights in a cycle."""
        return bytes_per_cycle(self.memory, self.config) < self.config.cols

    def product(self, m: int, k: int, n: int) -> int:
        return ceil_div(k, self.config.rows) * pass_cycles(m, n, self.config)

    def burst(self, words: int, *, aligned: bool, in_bytes: bool = False) -> float:
        """One of many runs of consecutive words. If not `aligned`, it may start inside a beat."""
        beat = bus_words(self.config) * (2 if in_bytes else 1)
        beats = ceil_div(words, beat) if aligned else (words + beat - 1) / beat
        each = max(self.beat, WIDENING_CYCLES * in_bytes)
        least = 0.0
        if isinstance(self.memory, HalfDuplexMemory):  # The next is apt to be in another page.
            least = self.memory.controller.opening_cycles
        return max(beats * each, self.round_trip / BURSTS_IN_FLIGHT, least)

    def instruction(self, i: Queued, regions: dict[str, Region]) -> float:
        """For how long it keeps its unit from the next one."""
        if isinstance(i, Matmul):
            return self.product(i.m, i.k, i.n)
        if isinstance(i, Vector | Transpose):
            return vector_cycles(i, regions, self.config)[0]
        if isinstance(i, Message):
            return message_cycles(i.words, i.rows, self.link, self.config)
        assert isinstance(i, Transfer)
        memory = regions["memory"].as_bytes()
        aligned = not (memory.stride | memory.plane_stride) % (2 * bus_words(self.config))
        in_bytes = regions["memory"].in_bytes
        return i.rows * i.planes * self.burst(i.words, aligned=aligned, in_bytes=in_bytes)
