"""Each board's core, clock, memory and link. Bitstreams and the `model:BOARD` device follow it."""

import enum
from dataclasses import dataclass

from mxu.spec import controllers
from mxu.spec.config import Config, shown
from mxu.spec.ddr3 import DDR3_512MB, Ddr3Part
from mxu.spec.memory import HalfDuplexMemory, Memory, settled
from mxu.spec.protocol import DEFAULT_BAUD
from mxu.spec.sdram import SDRAM_8MB, SDRAM_32MB, Part
from mxu.support.errors import ConfigError, InputError

CONTROL_BASE = 0x1_0000
"""Among a board's registers, the address from which they are its memory controller's."""

# What the core sees through the arbiter, in simulation. A chip's pins serve both directions, and
# refresh takes a little of their time. Part of the DDR3's latency is on either clock.
_SDRAM_BYTES, _WIDE_SDRAM_BYTES, _DDR3_BYTES = 1.94, 3.94, 7.6
_BLOCK_RAM_LATENCY, _SDRAM_LATENCY, _WIDE_SDRAM_LATENCY = 4, 20, 14
_DDR3_LATENCY, _CROSSING_LATENCY = 26, 5


class MemoryKind(enum.IntEnum):
    """Each has the value of its bits in a greeting's status."""

    BLOCK_RAM = 0b0000
    SDRAM = 0b0010
    SDRAM_X32 = 0b0110
    DDR3 = 0b1010


@dataclass(frozen=True, kw_only=True)
class Preset:
    """`memory` is a chip, or a number of bytes of block RAM. With no `baud` there is no UART."""

    name: str
    config: Config
    clock_hz: int
    memory: Part | Ddr3Part | int
    baud: int | None = DEFAULT_BAUD
    ethernet: bool = False

    def __post_init__(self) -> None:
        if not self.baud and not self.ethernet:
            raise ConfigError(f"no host can reach the {self.name}: give it baud or ethernet")

    @property
    def memory_bytes(self) -> int:
        return self.memory if isinstance(self.memory, int) else self.memory.size_bytes

    @property
    def memory_kind(self) -> MemoryKind:
        if isinstance(self.memory, Part):
            return MemoryKind.SDRAM if self.memory.word_bits == 16 else MemoryKind.SDRAM_X32
        return MemoryKind.DDR3 if isinstance(self.memory, Ddr3Part) else MemoryKind.BLOCK_RAM

    @property
    def peak_gflops(self) -> float:
        return 2 * self.config.rows * self.config.cols * self.clock_hz / 1e9

    def core_memory(self, config: Config | None = None) -> Memory:
        """What the board's core, or another in its place, sees of the memory."""
        config = config or self.config
        return board_memory(config, self.memory_bytes, self.clock_hz, self.memory_kind)


PRESETS = (
    Preset(
        name="ecpix5-85f",
        config=Config(16, 12, accumulator_depth=3072, lanes=2, bus_bits=64, scratchpad_kib=128),
        clock_hz=175_000_000,
        memory=DDR3_512MB,
        ethernet=True,
    ),
    Preset(
        name="ecpix5-45f",
        config=Config(8, 8, accumulator_depth=1024, lanes=1, bus_bits=64, scratchpad_kib=64),
        clock_hz=175_000_000,
        memory=DDR3_512MB,
        ethernet=True,
    ),
    Preset(
        name="colorlight-5a-75b",
        config=Config(4, 3, lanes=1, bus_bits=32, scratchpad_kib=32),
        clock_hz=112_500_000,
        memory=SDRAM_8MB,
        baud=None,
        ethernet=True,
    ),
    Preset(
        name="ulx3s-12f",
        config=Config(6, 3, lanes=1, bus_bits=32, scratchpad_kib=64),
        clock_hz=112_500_000,
        memory=SDRAM_32MB,
    ),
    Preset(
        name="ulx3s-45f",
        config=Config(16, 5, accumulator_depth=1024, lanes=1, bus_bits=32, scratchpad_kib=128),
        clock_hz=112_500_000,
        memory=SDRAM_32MB,
    ),
    Preset(
        name="ulx3s-85f",
        config=Config(16, 8, accumulator_depth=6144, lanes=4, bus_bits=32, scratchpad_kib=128),
        clock_hz=112_500_000,
        memory=SDRAM_32MB,
    ),
    Preset(
        name="ulx3s-85f-pod",
        config=Config(8, 8, accumulator_depth=4096, lanes=2, bus_bits=32, ports=4),
        clock_hz=112_500_000,
        memory=SDRAM_32MB,
    ),
)


def preset_named(name: str) -> Preset:
    found = [preset for preset in PRESETS if preset.name == name]
    if not found:
        names = ", ".join(preset.name for preset in PRESETS)
        raise InputError(
            f"no board is called {shown(name)}; choose one of {names}, or add its Preset to "
            "host/mxu/spec/boards.py"
        )
    if len(found) > 1:
        raise ConfigError(f"two presets in host/mxu/spec/boards.py are called {name}; rename one")
    return found[0]


def board_memory(config: Config, size: int, clock_hz: int, kind: MemoryKind) -> Memory:
    """The memory that programs for such a board are planned for."""
    if kind == MemoryKind.BLOCK_RAM:
        rate = config.bus_bits / 8
        return settled(Memory(bytes_per_cycle=rate, latency=_BLOCK_RAM_LATENCY, size=size), config)
    if kind == MemoryKind.DDR3:
        ratio = clock_hz / DDR3_512MB.clock_hz
        rate, controller = _DDR3_BYTES / ratio, controllers.DDR3.seen_from(ratio)
        latency = round(_DDR3_LATENCY * ratio) + _CROSSING_LATENCY
    elif kind == MemoryKind.SDRAM_X32:
        rate, latency, controller = _WIDE_SDRAM_BYTES, _WIDE_SDRAM_LATENCY, controllers.WIDE_SDRAM
    else:
        rate, latency, controller = _SDRAM_BYTES, _SDRAM_LATENCY, controllers.SDRAM
    shared = HalfDuplexMemory(
        bytes_per_cycle=rate, latency=latency, size=size, controller=controller
    )
    return settled(shared, config)
