"""What every device offers, and how one is found by name."""

import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib import metadata
from typing import Any, Self

from numpy.typing import ArrayLike, DTypeLike, NDArray

from mxu._config import Config, require_config
from mxu._errors import InputError
from mxu._formats import Floats
from mxu._operands import Operands, prepare


@dataclass(frozen=True, kw_only=True)
class Stats:
    """What a device's last call cost.

    Attributes:
        cycles: Clock cycles from start to done.
        macs: Useful multiply-accumulates, M × K × N. Padding does not count.
        utilization: `macs` ÷ (rows × cols × `cycles`), from 0 to 1.
    """

    cycles: int = 0
    macs: int = 0
    utilization: float = 0.0


def count(config: Config, cycles: int, macs: int) -> Stats:
    peak = config.rows * config.cols * cycles
    return Stats(cycles=cycles, macs=macs, utilization=macs / peak if peak else 0.0)


class Device(ABC):
    """Something that computes the golden model's bits. Get one from `mxu.open`.

    Close it when done, or use it in a `with` statement. It serves one call at a time.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._stats = Stats()
        self._closed = False
        self._turn = threading.Lock()

    @property
    def config(self) -> Config:
        return self._config

    @property
    def stats(self) -> Stats:
        """Of the last call that finished."""
        return self._stats

    def matmul(
        self,
        a: ArrayLike,
        w: ArrayLike,
        c: ArrayLike | None = None,
        *,
        out_dtype: DTypeLike = "float32",
    ) -> NDArray[Any]:
        """Y = A·W (+ C), of any size, equal in every bit to `mxu.golden.matmul`."""
        operands = prepare(a, w, c, out_dtype)
        m, k, n = operands.shape
        with self._turn:
            if self._closed:
                raise InputError("the device is closed")
            y, cycles = self._multiply(operands)
            self._stats = count(self._config, cycles, m * k * n)
        return operands.deliver(y)

    def close(self) -> None:
        """Free the device. Closing it again does nothing."""
        self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _multiply(self, operands: Operands) -> tuple[Floats, int]:
        """The M by N result, and the cycles that it took."""


def open(name: str, config: Config | None = None) -> Device:
    """The device called `name`. "rtl" is the generated Verilog, compiled by Verilator."""
    config = Config() if config is None else config
    require_config(config)
    device: Device = find_device(name).load()(config)
    return device


def find_device(name: str) -> metadata.EntryPoint:
    """Devices register as entry points, so that this package imports none of their tools."""
    known = {entry.name: entry for entry in metadata.entry_points(group="mxu.devices")}
    if not isinstance(name, str) or name not in known:
        raise InputError(f"no device is called {name!r}; there is: {', '.join(sorted(known))}")
    return known[name]
