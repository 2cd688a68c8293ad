"""The whole matrix unit, through its AXI4-Stream ports."""

from dataclasses import replace
from typing import Any

import cocotb
import numpy as np
from cocotb.triggers import ClockCycles

from mxu import golden
from mxu.spec.formats import bf16_bits
from mxu.spec.operands import Operands
from mxu_hw import Command, Errors, Finish, Start
from mxu_hw.unit.axi import AXI_STREAMS
from mxu_hw.unit.input_buffer import InputBuffer
from mxu_hw.unit.tiling import Tile, encode, schedule
from mxu_sim.benches.common import (
    CONFIG,
    TALLY,
    check,
    checkpoint,
    compare,
    dot_operands,
    known,
    now,
    random_for,
)
from mxu_sim.benches.driver import UNIT, Driver
from mxu_sim.benches.programs import random_program
from mxu_sim.inputs import stimulus

ROWS, COLS = CONFIG.rows, CONFIG.cols
# The cycles that the first row of A waits: for its weights, or the two in which a command is
# decoded. It passes the input buffer meanwhile.
FIRST_ROW = max(ROWS, 2) - InputBuffer.latency
STALLS = {
    "none": {},
    "inputs": dict.fromkeys(AXI_STREAMS, 0.3) | {"results": 0.0},
    "results": {"results": 0.8},
    "all": dict.fromkeys(AXI_STREAMS, 0.4),
}


def random_job(rng: np.random.Generator, kind: str, shape: tuple[int, int, int]) -> Operands:
    m, k, n = shape
    a, w = stimulus.bf16_matrix(rng, kind, (m, k)), stimulus.bf16_matrix(rng, kind, (k, n))
    c = stimulus.fp32_near(rng, golden.matmul(a, w, CONFIG)) if rng.random() < 0.5 else None
    return Operands(a, w, c, bf16_result=bool(rng.random() < 0.3))


def ones(height: int, lanes: int) -> Any:
    return bf16_bits(np.ones((height, lanes), np.float32))


@cocotb.test()
async def full_speed(dut: Any) -> None:
    """With no stalls, a product takes one cycle a row, plus the first load and the latency."""
    driver = await Driver.start(dut)
    tiles = max(2, 64 // max(ROWS, COLS)) if ROWS * COLS > 16 else 4
    m, k, n = max(ROWS, 48), tiles * ROWS, tiles * COLS
    job = replace(random_job(random_for("full_speed"), "normal", (m, k, n)), bf16_result=False)
    cycles = await driver.multiply([job], "full speed")
    TALLY.product, TALLY.product_cycles = job.shape, cycles
    if CONFIG.accumulator_depth >= m:
        ideal = FIRST_ROW + m * tiles**2 + UNIT.latency
        check(cycles == ideal, f"{m}x{k}x{n} took {cycles} cycles, expected {ideal}")
    checkpoint()


@cocotb.test()
async def weights_stream_with_no_gap(dut: Any) -> None:
    """With one row of A, each tile takes just the time to load it."""
    driver = await Driver.start(dut)
    job = random_job(random_for("weights_stream"), "normal", (1, ROWS, 5 * COLS))
    cycles = await driver.multiply([job], "one row")
    ideal = FIRST_ROW + 4 * ROWS + 1 + UNIT.latency
    check(cycles == ideal, f"five tiles took {cycles} cycles, expected {ideal}")


@cocotb.test()
async def padding_is_zero_whatever_is_on_the_wires(dut: Any) -> None:
    driver = await Driver.start(dut)
    infinite = np.full((1, 2 * COLS), np.inf, np.float32)
    await driver.multiply([Operands(np.ones((1, 1), np.float32), infinite)], "a short tile of Inf")


@cocotb.test()
async def two_rows_of_a_may_come_first(dut: Any) -> None:
    """So a source may send a row of A, wait until it has gone, and only then send its W and C."""
    driver = await Driver.start(dut)
    a = bf16_bits(np.repeat(np.array([[1], [2]], np.float32), ROWS, axis=1))
    driver.streams["commands"].send_nowait([encode(0, Start.INITIAL, Finish.FP32)])
    driver.send_packet("activations", a)
    await driver.streams["activations"].wait()
    driver.send_packet("weights", ones(1, COLS))
    driver.send_packet("initial", np.full((2, COLS), 4, np.float32).view(np.uint32))
    expected = np.repeat(np.array([[5], [6]], np.float32), COLS, axis=1)
    compare("A first", np.concatenate(await driver.finish()), expected, lambda *_: {})


@cocotb.test()
async def idle_waits_for_a_row_that_only_stores(dut: Any) -> None:
    driver = await Driver.start(dut)
    driver.send(Tile(encode(0, Start.NOTHING, Finish.ACCUMULATOR), ones(1, COLS), ones(1, ROWS)))
    await driver.finish()
    waited = now() - driver.last_transfer["activations"]
    check(waited >= UNIT.latency - 4, f"idle {waited} cycles after a row that is still under way")


@cocotb.test()
@cocotb.parametrize(stalls=list(STALLS))
async def unlike_jobs(dut: Any, stalls: str) -> None:
    """Ragged products of every kind of value, back to back, with no reset between them."""
    rng = random_for(f"unlike_jobs {stalls}")
    driver = await Driver.start(dut)
    driver.stall(rng, **STALLS[stalls])
    limits = np.array([12, 2 * ROWS + 1, COLS + 2])
    shapes = [tuple(rng.integers(limits) + 1) for _ in stimulus.KINDS]
    jobs = [random_job(rng, *pair) for pair in zip(stimulus.KINDS, shapes, strict=True)]
    await driver.multiply(jobs, f"unlike jobs, stalls on {stalls}")


@cocotb.test()
@cocotb.parametrize(stalls=["none", "all"])
async def random_commands(dut: Any, stalls: str) -> None:
    """Hazards, held and short tiles, and several commands to a packet."""
    rng = random_for(f"random_commands {stalls}")
    driver = await Driver.start(dut)
    driver.stall(rng, **STALLS[stalls])
    steps = random_program(rng, CONFIG, length=80, span=UNIT.spacing + 2)

    commands, lengths = [], [0]
    for step in steps:
        driver.send_data(step.tile)
        commands.append(step.tile.command)
        if step.emitted is not None:
            lengths[-1] += len(step.emitted)
            if step is steps[-1] or rng.random() < 0.5:
                driver.streams["commands"].send_nowait(commands)
                commands, lengths = [], [*lengths, 0]
    packets = await driver.finish()
    driver.expect_packets("random commands", packets, lengths[:-1])

    got = np.concatenate(packets)
    for n, step in enumerate(steps):
        if step.emitted is not None:
            mine, got = np.split(got, [len(step.emitted)])
            what = f"random command {n} ({step.tile.command:#010x}), stalls on {stalls}"
            compare(what, mine, step.emitted, dot_operands(step.a, step.w, step.c))
    driver.expect_errors(0)


@cocotb.test()
async def blocked_results(dut: Any) -> None:
    """While results are refused, the unit fills up and stops. Then it goes on, with none lost."""
    driver = await Driver.start(dut)
    driver.streams["results"].pause = True
    job = random_job(random_for("blocked_results"), "close", (2 * UNIT.latency + 30, ROWS, COLS))
    running = cocotb.start_soon(driver.multiply([job], "blocked results"))
    await ClockCycles(dut.aclk, 10)
    while now() - max(driver.last_transfer.values()) < UNIT.latency + 10:
        await ClockCycles(dut.aclk, 10)
    check(driver.beats["activations"] < job.shape[0], "the unit took rows that it had no room for")
    driver.streams["results"].pause = False
    await running


@cocotb.test()
async def reset_in_mid_run(dut: Any) -> None:
    """Nothing of an abandoned job comes out, or spoils the next one."""
    rng = random_for("reset_in_mid_run")
    driver = await Driver.start(dut)
    for cycles in ROWS // 2 + 3, ROWS + UNIT.latency // 2, ROWS + UNIT.latency + 8:
        for tile in schedule(random_job(rng, "raw", (20, ROWS, 3 * COLS)), CONFIG, UNIT.spacing):
            driver.send(tile)
        await ClockCycles(dut.aclk, cycles)
        check(not known(dut.idle), "idle in the middle of a job")
        await driver.reset()
        check(known(dut.idle), "not idle after a reset")
        await driver.multiply([random_job(rng, "close", (3, ROWS + 1, COLS))], "after a reset")


@cocotb.test()
async def misuse_is_reported(dut: Any) -> None:
    """Each kind raises its own bit of `errors` until a reset, and the unit keeps running."""
    driver = await Driver.start(dut)
    plain = Tile(encode(0, Start.NOTHING, Finish.ACCUMULATOR), ones(1, COLS), ones(1, ROWS))
    layout = Command.as_shape()
    last = CONFIG.accumulator_depth - 1
    c = np.zeros((1, COLS), np.uint32)
    with_c = encode(0, Start.INITIAL, Finish.ACCUMULATOR)

    def with_each_bit(field: str, least: int = 0) -> list[Tile]:
        values = (1 << n for n in range(layout[field].width))
        return [replace(plain, command=v << layout[field].offset) for v in values if v >= least]

    misuses = [
        *(("command", [tile]) for tile in with_each_bit("reserved")),
        *(("address", [tile]) for tile in with_each_bit("address", last + 1)),
        ("command", [replace(plain, command=3 << layout["start"].offset)]),
        ("command", [replace(plain, command=3 << layout["finish"].offset)]),
        ("address", [replace(plain, command=last, activations=ones(2, ROWS))]),
        (
            "weights_last",
            [replace(plain, weights=ones(ROWS + 1, COLS)), replace(plain, weights=None)],
        ),
        (
            "initial_last",
            [
                replace(plain, command=with_c, initial=np.vstack([c, c])),
                replace(plain, command=with_c),
            ],
        ),
    ]
    for name, tiles in misuses:
        driver.expect_errors(0)
        for tile in tiles:
            driver.send(tile)
        driver.expect_packets(name, await driver.finish(), [])
        driver.expect_errors(Errors.const({name: 1}).as_bits())
        await driver.reset()


@cocotb.test()
async def rows_past_the_end_keep_nothing(dut: Any) -> None:
    """An address that runs off the accumulators does not wrap round onto the first of them."""
    driver = await Driver.start(dut)
    last = CONFIG.accumulator_depth - 1
    one, zero = ones(1, COLS), np.zeros((1, COLS), np.uint16)
    rising = bf16_bits(np.repeat(np.array([[1], [2], [4]], np.float32), ROWS, axis=1))
    driver.send(Tile(encode(0, Start.NOTHING, Finish.ACCUMULATOR), one, rising[:1]))
    driver.send(Tile(encode(last, Start.NOTHING, Finish.ACCUMULATOR), one, rising))
    driver.send(Tile(encode(0, Start.ACCUMULATOR, Finish.FP32), zero, rising[:1]))
    driver.send(Tile(encode(last, Start.ACCUMULATOR, Finish.FP32), zero, rising[:2]))
    # No read waits for a row past the end, so look again once a stray write would have landed.
    driver.send(Tile(encode(0, Start.ACCUMULATOR, Finish.FP32), zero, rising[:1]))
    got = np.concatenate(await driver.finish())
    expected = np.repeat(np.array([[1], [1], [0], [1]], np.float32), COLS, axis=1)
    compare("rows past the end", got, expected, lambda *_: {})
