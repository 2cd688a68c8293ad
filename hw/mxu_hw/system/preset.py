"""The choices that make a system."""

from dataclasses import dataclass

from mxu import Config
from mxu_hw.memory.parts import Part


@dataclass(frozen=True, kw_only=True)
class Preset:
    """`memory` is an SDRAM chip, or a number of bytes of block RAM."""

    name: str
    config: Config
    clock_hz: int
    memory: Part | int
    baud: int = 3_000_000

    @property
    def memory_bytes(self) -> int:
        return self.memory.size_bytes if isinstance(self.memory, Part) else self.memory

    @property
    def peak_gflops(self) -> float:
        return 2 * self.config.rows * self.config.cols * self.clock_hz / 1e9
