"""The memory behind a simulated or modelled core."""

import math
from dataclasses import dataclass, replace
from numbers import Real

from mxu.spec.config import Config, shown
from mxu.spec.controllers import SDRAM, Controller
from mxu.spec.isa.registers import PAGE_BYTES
from mxu.support.errors import ConfigError
from mxu.support.integers import is_integer

_SLOWEST = 2**-8
_LONGEST_LATENCY = 10_000


@dataclass(frozen=True, kw_only=True)
class Memory:
    """What the `rtl` and `model` devices have on their bus. It never changes a result.

    Attributes:
        bytes_per_cycle: In each direction; at least 1/256. Left out, it is `cols` bf16 values.
            The bus's own width is a further limit.
        latency: Cycles from an address to its data, and from a write to its response. 1 to 10,000.
        size: In bytes; a multiple of 4,096, up to 4 GiB. Only what is used takes host memory.
    """

    bytes_per_cycle: float | None = None
    latency: int = 30
    size: int = 1 << 31

    def __post_init__(self) -> None:
        rate: object = self.bytes_per_cycle
        if rate is not None and not (isinstance(rate, Real) and _SLOWEST <= float(rate) < math.inf):
            raise ConfigError(f"bytes_per_cycle must be at least 1/256, not {shown(rate)}")
        if not _whole(self.latency, 1, _LONGEST_LATENCY):
            raise ConfigError(
                f"latency must be from 1 to {_LONGEST_LATENCY:,} cycles, not {shown(self.latency)}"
            )
        if not _whole(self.size, PAGE_BYTES, 1 << 32) or self.size % PAGE_BYTES:
            raise ConfigError(
                f"size must be a multiple of {PAGE_BYTES:,} bytes, up to 4 GiB, "
                f"not {shown(self.size)}"
            )
        for name in "latency", "size":  # numpy's narrow integers would overflow in the compiler.
            object.__setattr__(self, name, int(getattr(self, name)))

    @property
    def words(self) -> int:
        """Its size in 16-bit words, which is what a program's addresses count."""
        return self.size // 2


@dataclass(frozen=True, kw_only=True)
class HalfDuplexMemory(Memory):
    """A board's SDRAM, whose reads and writes share `bytes_per_cycle`."""

    controller: Controller = SDRAM


def bytes_per_cycle(memory: Memory, config: Config) -> float:
    """What this core can get from this memory."""
    return float(min(memory.bytes_per_cycle or 2 * config.cols, config.bus_bits // 8))


def settled(memory: Memory | None, config: Config) -> Memory:
    """`memory` with nothing left out."""
    memory = Memory() if memory is None else memory
    if not isinstance(memory, Memory):
        raise ConfigError(f"memory must be an mxu.Memory, not {type(memory).__name__}")
    return replace(memory, bytes_per_cycle=bytes_per_cycle(memory, config))


def _whole(value: int, low: int, high: int) -> bool:
    return is_integer(value) and low <= int(value) <= high
