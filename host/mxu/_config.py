"""The one description from which hardware, golden model and driver all follow."""

import reprlib
from dataclasses import KW_ONLY, dataclass
from numbers import Integral

from mxu._errors import ConfigError

ARITHMETICS = ("fused", "ieee")
MAX_SIDE = 128
MAX_ACCUMULATOR_DEPTH = 1 << 16


@dataclass(frozen=True)
class Config:
    """The parameters of a matrix unit. Result bits depend on `rows` and `arithmetic` alone.

    Attributes:
        rows: Products summed by one column, which is the length of a tile along K. 1 to 128.
        cols: Results computed side by side, which is the width of a tile along N. 1 to 128.
        arithmetic: "fused" rounds a column's sum once; "ieee" rounds in every PE.
        accumulator_depth: Rows of fp32 partial results held on chip. 1 to 65,536.
    """

    rows: int = 8
    cols: int = 8
    arithmetic: str = "fused"
    _: KW_ONLY
    accumulator_depth: int = 512

    def __post_init__(self) -> None:
        limits = {"rows": MAX_SIDE, "cols": MAX_SIDE, "accumulator_depth": MAX_ACCUMULATOR_DEPTH}
        for name, limit in limits.items():
            value = getattr(self, name)
            whole = isinstance(value, Integral) and not isinstance(value, bool)
            if not whole or not 1 <= int(value) <= limit:
                raise ConfigError(
                    f"{name} must be a whole number from 1 to {limit}, not {_shown(value)}"
                )
            object.__setattr__(self, name, int(value))
        if not isinstance(self.arithmetic, str) or self.arithmetic not in ARITHMETICS:
            raise ConfigError(
                f"arithmetic must be 'fused' or 'ieee', not {_shown(self.arithmetic)}"
            )

    def __str__(self) -> str:
        return f"{self.rows}x{self.cols} {self.arithmetic}"


def require_config(config: object) -> None:
    """Refuse anything but a `Config`, such as an argument in the wrong place."""
    if not isinstance(config, Config):
        raise ConfigError(f"config must be an mxu.Config, not {type(config).__name__}")


def _shown(value: object) -> str:
    return " ".join(reprlib.repr(value).split())
