"""The vector datapath: every operation, on ragged rows, with bubbles, unknowns and resets."""

from dataclasses import dataclass
from typing import Any

import cocotb
import numpy as np
from cocotb.triggers import FallingEdge, RisingEdge
from cocotb.types import LogicArray

from mxu.spec.formats import Floats, fp32_bits, to_bf16
from mxu.spec.isa.instructions import BINARY, REDUCTIONS, Operation
from mxu.spec.vector import apply, latency, selected
from mxu_sim.benches.common import (
    CONFIG,
    TALLY,
    check,
    checkpoint,
    compare,
    fp32_text,
    known,
    now,
    random_for,
    start_clock,
)
from mxu_sim.inputs import vector_stimulus

LANES = CONFIG.lanes
ELEMENTS = 250 + 50 * LANES
"""For each operation."""
LONGEST_ROW = 65_535
_SETTLING_CYCLES = 2


@dataclass(frozen=True)
class Beat:
    a: Floats
    b: Floats
    last: bool
    second_pass: bool
    expected: Floats | None
    """A value for each lane from 0 up; None if the beat gives no result."""


def beats_of(operation: Operation, narrow: bool, a: Floats, b: Floats) -> list[Beat]:
    """One row, as it is presented."""
    y = apply(operation, a[None], b[None] if operation in BINARY else None)[0]
    y = to_bf16(y) if narrow else y
    passes = [False, True] if operation is Operation.ROW_SUM else [False]
    beats = []
    for second_pass in passes:
        for start in range(0, len(a), LANES):
            part, last = slice(start, start + LANES), start + LANES >= len(a)
            final = y if last and second_pass == passes[-1] else None
            expected = final if operation in REDUCTIONS else y[part]
            beats.append(Beat(a[part], b[part], last, second_pass, expected))
    return beats


def random_beats(
    rng: np.random.Generator, operation: Operation, narrow: bool, count: int
) -> list[Beat]:
    rows = vector_stimulus.rows(rng, operation, count, longest=2 * LANES + 3)
    return [beat for a, b in rows for beat in beats_of(operation, narrow, a, b)]


def drive(port: Any, values: Floats | None = None) -> None:
    """The lanes past `values` are unknown."""
    text = "" if values is None else "".join(f"{bits:032b}" for bits in fp32_bits(values)[::-1])
    port.value = LogicArray(text.rjust(len(port), "X"))


def present(dut: Any, operation: Operation, beat: Beat | None) -> None:
    dut.valid.value = beat is not None
    if beat is None:
        for port in dut.a, dut.b, dut.live:
            port.value = LogicArray("X" * len(port))
        dut.last.value = dut.second_pass.value = "X"
        return
    drive(dut.a, beat.a)
    drive(dut.b, beat.b if operation in BINARY else None)
    dut.live.value = (1 << len(beat.a)) - 1
    dut.last.value = beat.last
    dut.second_pass.value = beat.second_pass


def check_output(dut: Any, operation: Operation, beat: Beat | None) -> None:
    """`beat` is what went in a latency ago."""
    where = f"{operation.name} in cycle {now()}"
    valid, written = known(dut.y_valid), known(dut.y_write)
    if beat is None or beat.expected is None:
        check(not valid and not written, f"{where}: a result that nothing asked for")
        return
    check(valid, f"{where}: no result")
    due = np.arange(len(beat.expected))
    due = due[selected(beat.b)] if operation is Operation.SELECT else due
    mask = sum(1 << int(lane) for lane in due)
    check(written == mask, f"{where}: y_write is {written:b}, expected {mask:b}")

    text = str(dut.y.value)
    words = [text[32 * (LANES - 1 - lane) :][:32] for lane in due]
    check(set("".join(words)) <= {"0", "1"}, f"{where}: unknown bits in {words}")
    got = np.array([int(word, 2) for word in words], np.uint32)
    if np.array_equal(got, fp32_bits(beat.expected[due])):
        TALLY.compared += got.size  # `compare` writes a file, which is too slow for every beat.
        return
    operands = {"a": beat.a, "b": beat.b}
    compare(
        where,
        got,
        beat.expected[due],
        lambda n: {name: fp32_text(x[due[n]]) for name, x in operands.items()},
    )


async def run(
    dut: Any, operation: Operation, narrow: bool, slots: list[Beat | None], stop: int | None = None
) -> None:
    """One instruction, a slot a cycle, with the least time around it. `stop` cuts it short."""
    dut.operation.value, dut.to_bf16.value = operation.value, narrow
    idle: list[Beat | None] = [None]
    delay = idle * latency(operation, LANES)
    slots = idle * _SETTLING_CYCLES + slots
    for going_in, coming_out in list(zip(slots + delay, delay + slots, strict=True))[:stop]:
        check_output(dut, operation, coming_out)
        present(dut, operation, going_in)
        await FallingEdge(dut.clk)


async def reset(dut: Any) -> None:
    dut.rst.value = 1
    await FallingEdge(dut.clk)
    dut.rst.value = 0


async def start(dut: Any) -> None:
    """Exactly one rising edge sees the reset."""
    dut.rst.value, dut.valid.value = 1, 0
    start_clock(dut.clk)
    await RisingEdge(dut.clk)
    await reset(dut)


def with_bubbles(rng: np.random.Generator, beats: list[Beat]) -> list[Beat | None]:
    """The first half is back to back."""
    slots: list[Beat | None] = []
    for n, beat in enumerate(beats):
        bubbles = int(rng.choice([0, 0, 0, 1, 2]))
        if 2 * n > len(beats):
            slots += [None] * bubbles
        slots.append(beat)
    return slots


@cocotb.test()
async def every_operation(dut: Any) -> None:
    rng = random_for("every_operation")
    await start(dut)
    for narrow, count in (False, ELEMENTS), (True, ELEMENTS // 10):
        for operation in (Operation(code) for code in rng.permutation(len(Operation))):
            beats = random_beats(rng, operation, narrow, count)
            await run(dut, operation, narrow, with_bubbles(rng, beats))
    checkpoint()


@cocotb.test()
async def corners(dut: Any) -> None:
    await start(dut)
    for operation in Operation:
        rows = vector_stimulus.corner_rows(operation)
        slots: list[Beat | None] = [x for a, b in rows for x in beats_of(operation, False, a, b)]
        await run(dut, operation, False, slots)
    checkpoint()


@cocotb.test()
async def largest_sums(dut: Any) -> None:
    """The longest row of the largest terms, if there are lanes enough for that to be quick."""
    await start(dut)
    row = np.full(min(16 * LANES**2, LONGEST_ROW), np.nextafter(np.float32(2), np.float32(0)))
    beats = [beat for x in (row, -row) for beat in beats_of(Operation.ROW_SUM, False, x, x)]
    await run(dut, Operation.ROW_SUM, False, list(beats))
    checkpoint()


@cocotb.test()
async def reset_at_any_moment(dut: Any) -> None:
    rng = random_for("reset_at_any_moment")
    await start(dut)
    for operation in [*sorted(REDUCTIONS, key=lambda x: x.value), Operation.ADD, Operation.LOG] * 4:
        beats = random_beats(rng, operation, False, 6 * LANES)
        stop = _SETTLING_CYCLES + int(rng.integers(1, len(beats) + latency(operation, LANES) // 2))
        await run(dut, operation, False, list(beats), stop)
        await reset(dut)
        await run(dut, operation, False, list(random_beats(rng, operation, False, LANES)))
    checkpoint()
