"""What all benches share: settings, clock, random numbers, and reporting a mismatch."""

import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import FallingEdge
from numpy.typing import NDArray

from mxu.spec.formats import Floats, bf16_bits, fp32_bits
from mxu.spec.isa.sizes import matrix_latency
from mxu_sim.runner.exchange import Tally, load_settings

FOLDER = Path.cwd()
CONFIG, SEED = load_settings(FOLDER)
TALLY = Tally()
PERIOD_NS = 10
_OPERANDS_SHOWN = 64


def random_for(test: str) -> np.random.Generator:
    """Numbers that depend on the seed and the test, and not on which other tests run."""
    return np.random.default_rng([SEED, zlib.crc32(test.encode())])


def start_clock(signal: Any) -> None:
    Clock(signal, PERIOD_NS, unit="ns", impl="gpi").start(start_high=False)


def pauses(rng: np.random.Generator, share: float) -> Iterator[bool]:
    """Mostly single cycles, and now and then a run long enough to fill or drain every buffer."""
    latency = matrix_latency(CONFIG)
    while True:
        length = int(rng.integers(2 * latency)) if rng.random() < 2 / latency else 1
        yield from [bool(rng.random() < share)] * length


def now() -> int:
    """Cycles since the simulation began."""
    return round(get_sim_time("ns")) // PERIOD_NS


def fail(message: str) -> NoReturn:
    TALLY.failures.append(message)
    checkpoint()
    raise AssertionError(message)


def check(condition: object, message: str) -> None:
    if not condition:
        fail(message)


def checkpoint() -> None:
    TALLY.cycles = now()
    TALLY.save(FOLDER)


def compare(
    what: str, got: NDArray[np.uint32], expected: Floats, operands: Callable[..., dict[str, str]]
) -> None:
    """Fail at the first element that differs. `operands(*index)` says what went into it."""
    check(got.shape == expected.shape, f"{what}: {got.shape} results, expected {expected.shape}")
    TALLY.compared += got.size
    wrong = np.argwhere(got != fp32_bits(expected))
    if len(wrong):
        index = tuple(int(i) for i in wrong[0])
        details = operands(*index) | {
            "RTL": fp32_text(got.view(np.float32)[index]),
            "golden": fp32_text(expected[index]),
        }
        title = f"{what}: element {list(index)} differs ({len(wrong)} of {got.size} do)"
        fail("\n".join([title, *(f"  {name:<12}{text}" for name, text in details.items())]))
    checkpoint()


def fp32_text(x: Any) -> str:
    return f"0x{int(np.float32(x).view(np.uint32)):08x} ({float(x):.9g})"


def dot_operands(a: Floats, w: Floats, c: Floats | None = None) -> Callable[..., dict[str, str]]:
    """For `compare`: the row of A, the column of W and the element of C behind a result."""

    def show(values: Floats) -> str:
        shown = " ".join(f"{bits:04x}" for bits in bf16_bits(values[:_OPERANDS_SHOWN]))
        more = f" ... {len(values)} in all" if len(values) > _OPERANDS_SHOWN else ""
        return f"bf16 {shown}{more}"

    def describe(i: int, j: int) -> dict[str, str]:
        lines = {f"A[{i}, :]": show(a[i]), f"W[:, {j}]": show(w[:, j])}
        return lines if c is None else lines | {f"C[{i}, {j}]": fp32_text(c[i, j])}

    return describe


async def play(
    clock: Any, inputs: dict[Any, Any], outputs: dict[Any, int], count: int
) -> list[NDArray[np.uint32]]:
    """Give each input a value a cycle, and collect `count` from each output after its latency."""
    collected: dict[Any, list[int]] = {port: [] for port in outputs}
    for cycle in range(count + max(outputs.values())):
        await FallingEdge(clock)
        for port, values in inputs.items():
            port.value = int(values[cycle]) if cycle < len(values) else 0
        for port, latency in outputs.items():
            if latency <= cycle < latency + count:
                collected[port].append(known(port))
    return [np.array(values, np.uint32) for values in collected.values()]


def known(port: Any) -> int:
    """A port's value, which must have no unknown bit."""
    try:
        return int(port.value)
    except ValueError:
        fail(f"{port._name} is {port.value} in cycle {now()}")
