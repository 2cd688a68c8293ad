"""The one description from which hardware, golden model and driver all follow."""

import reprlib
from dataclasses import KW_ONLY, dataclass

from mxu.support.errors import ConfigError
from mxu.support.integers import is_integer, next_power_of_two

ARITHMETICS = ("fused", "ieee")
BANKS = 4
MOST_PORTS = 6
_AUTOMATIC = 0
_WORDS_IN_KIB = 512


@dataclass(frozen=True)
class Config:
    """The parameters of the hardware. Result bits depend on `rows` and `arithmetic` alone.

    The last four concern only the core. Left out, the sizes are chosen to suit the array.

    Attributes:
        rows: Products summed by one column, which is the length of a tile along K. 1 to 128.
        cols: Results computed side by side, which is the width of a tile along N. 1 to 128.
        arithmetic: "fused" rounds a column's sum once; "ieee" rounds in every PE.
        accumulator_depth: Rows of fp32 partial results held on chip. 1 to 65,536.
        lanes: fp32 operations that the vector unit starts each cycle. A power of two, 1 to 64.
        bus_bits: The width of the AXI4 data bus. A power of two, 32 to 1,024.
        scratchpad_kib: All four banks of the scratchpad together. A power of two, up to 16,384.
        ports: For links to other cores of a pod, two for each axis. 0, 2, 4 or 6.
    """

    rows: int = 8
    cols: int = 8
    arithmetic: str = "fused"
    _: KW_ONLY
    accumulator_depth: int = 512
    lanes: int = _AUTOMATIC
    bus_bits: int = _AUTOMATIC
    scratchpad_kib: int = _AUTOMATIC
    ports: int = 0

    def __post_init__(self) -> None:
        self._settle("rows", 1, 128)
        self._settle("cols", 1, 128)
        self._settle("accumulator_depth", 1, 1 << 16)
        self._settle("ports", 0, MOST_PORTS)
        if self.ports % 2:
            raise ConfigError(f"ports must be even, as each axis takes two, not {self.ports}")
        if not isinstance(self.arithmetic, str) or self.arithmetic not in ARITHMETICS:
            raise ConfigError(f"arithmetic must be 'fused' or 'ieee', not {shown(self.arithmetic)}")
        cols = next_power_of_two(self.cols)
        self._settle("lanes", 1, 64, automatic=min(cols // 2, 16))
        self._settle("bus_bits", 32, 1024, automatic=16 * cols)
        # Each bank must hold two tiles of weights, and 64 lines.
        line = line_words(self)
        smallest = max(1, BANKS * line * max(2 * next_power_of_two(self.rows), 64) // _WORDS_IN_KIB)
        self._settle("scratchpad_kib", smallest, 1 << 14, automatic=16 * line)

    def __str__(self) -> str:
        return f"{self.rows}x{self.cols} {self.arithmetic}"

    def _settle(self, name: str, low: int, high: int, automatic: int | None = None) -> None:
        """Check a number. One that has an `automatic` value must be a power of two."""
        value = getattr(self, name)
        whole = is_integer(value)
        if whole and automatic is not None and value == _AUTOMATIC:
            value = min(max(automatic, low), high)
        fits = whole and low <= int(value) <= high
        if not fits or (automatic is not None and int(value).bit_count() != 1):
            kind = "a whole number" if automatic is None else "a power of two"
            raise ConfigError(f"{name} must be {kind} from {low} to {high}, not {shown(value)}")
        object.__setattr__(self, name, int(value))


def line_words(config: Config) -> int:
    """The 16-bit words that a scratchpad bank reads, and writes, in one cycle."""
    return next_power_of_two(max(config.rows, config.cols, 2 * config.lanes, bus_words(config)))


def bus_words(config: Config) -> int:
    return config.bus_bits // 16


def bank_words(config: Config) -> int:
    return config.scratchpad_kib * _WORDS_IN_KIB // BANKS


def require_config(config: object) -> None:
    """Refuse anything but a `Config`, such as an argument in the wrong place."""
    if not isinstance(config, Config):
        raise ConfigError(f"config must be an mxu.Config, not {type(config).__name__}")


def shown(value: object) -> str:
    """A value that a user passed, short enough for a one-line message."""
    return " ".join(reprlib.repr(value).split())
