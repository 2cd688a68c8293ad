# amaranth: UnusedElaboratable=no
"""A check for each exercise, named as its answer is. It raises `Wrong` with what differs."""

import math
from numbers import Integral, Real
from types import SimpleNamespace

import numpy as np
from amaranth import Module, Signal, signed
from amaranth.sim import Simulator
from ml_dtypes import bfloat16

import mxu
from mxu import isa


class Wrong(Exception):
    pass


def compare(name, got, expected):
    """Name the first element that differs."""
    got = np.asarray(got)
    if got.shape != expected.shape:
        raise Wrong(f"{name} has the shape {got.shape}, and should have {expected.shape}")
    if len(places := np.argwhere(got != expected)):
        first = tuple(places[0])
        raise Wrong(
            f"{name}{places[0].tolist()} is {got[first]}, and should be {expected[first]} "
            f"({len(places)} of {expected.size} values differ)"
        )


def small_integers(*shape):
    """bf16 holds these exactly, and fp32 the sums of their products."""
    return np.random.default_rng(shape).integers(-9, 10, shape)


def round_to_bf16(answer):
    cases = [
        (0x3FC00000, "bf16 holds it exactly"),
        (0x3F807FFF, "it is just short of halfway"),
        (0x3F808001, "it is just past halfway"),
        (0x3F808000, "it is halfway, and the lower neighbour is even"),
        (0x3F818000, "it is halfway, and the upper neighbour is even"),
        (0x3FFFFFFF, "rounding up carries into the exponent"),
    ]
    numbers = np.random.default_rng(0).normal(0, 100, 1000).astype(np.float32)
    cases += [(int(bits), "that is nearest") for bits in numbers.view(np.uint32)]
    for bits, reason in cases:
        expected = int(np.uint32(bits).view(np.float32).astype(bfloat16).view(np.uint16))
        got = answer(bits)
        if not isinstance(got, Integral) or got != expected:
            shown = f"{got:#06x}" if isinstance(got, Integral) else repr(got)
            raise Wrong(f"{bits:#010x} gives {shown}, and should give {expected:#06x}: {reason}")


def integer_pe(answer):
    widths = {"west": 8, "east": 8, "next_weight": 8, "north": 24, "south": 24}
    ports = {name: Signal(signed(width), name=name) for name, width in widths.items()}
    pe, m = SimpleNamespace(**ports, swap=Signal()), Module()
    answer(m, pe)
    m.d.sync += Signal(name="ticks").eq(1)  # So that there is a clock, whatever the answer lacks.

    async def bench(ctx):
        rng, weight = np.random.default_rng(0), 0
        for cycle in range(100):
            west, north, next_weight = rng.integers(-128, 128, 3).tolist()
            swap = int(cycle % 7 in (0, 3, 4))
            weight = next_weight if swap else weight
            inputs = {"west": west, "north": north, "swap": swap, "next_weight": next_weight}
            for name, value in inputs.items():
                ctx.set(getattr(pe, name), value)
            await ctx.tick()
            for name in inputs:  # A register holds its value when the inputs change.
                ctx.set(getattr(pe, name), 0)
            for name, expected in ("east", west), ("south", north + west * weight):
                if (got := ctx.get(ports[name])) != expected:
                    given = ", ".join(f"{port}={value}" for port, value in inputs.items())
                    raise Wrong(
                        f"after cycle {cycle}, with {given} and so a weight of {weight}, "
                        f"{name} is {got}, and should be {expected}"
                    )

    simulator = Simulator(m)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()


def skew(answer):
    """Play the answer into a grid of the PEs of exercise 2, which holds W."""
    for m, k, n in (2, 3, 2), (5, 4, 3), (1, 1, 1):
        a, w = small_integers(m, k), small_integers(k, n)
        edge = np.asarray(answer(a.copy()))
        if edge.ndim != 2 or edge.shape[1] != k:
            raise Wrong(f"the edge has the shape {edge.shape}, and should have {k} columns")
        east, south, foot = np.zeros((k, n), int), np.zeros((k, n), int), []
        for cycle in range(m + k + n):
            entering = edge[cycle] if cycle < len(edge) else np.zeros(k, int)
            east = np.column_stack([entering, east[:, :-1]])
            south = np.vstack([np.zeros(n, int), south[:-1]]) + east * w
            foot.append(south[-1])
        y = [[foot[row + k - 1 + col][col] for col in range(n)] for row in range(m)]
        compare(f"with A = {a.tolist()} and the edge {edge.tolist()}, Y", y, a @ w)


def ieee_wins(answer):
    numbers = np.asarray(answer(), float)
    if numbers.shape != (4,) or not np.isfinite(numbers).all():
        raise Wrong(f"the answer should be four finite numbers, and is {numbers.tolist()}")
    for number in numbers:
        if (rounded := float(number.astype(bfloat16))) != number:
            raise Wrong(f"{number} is no bf16 number: it rounds to {rounded}")
    exact = math.fsum(numbers)
    ieee, fused = (
        float(mxu.golden.matmul(numbers, np.ones(4), mxu.Config(4, 4, arithmetic)))
        for arithmetic in ("ieee", "fused")
    )
    if ieee != exact or fused == exact:
        raise Wrong(f"the exact sum is {exact}; ieee gives {ieee}, and fused {fused}")


def program(answer):
    a, w, c = small_integers(5, 8), small_integers(8, 3), small_integers(5, 3)
    with mxu.open("model") as device:
        y = device.array(np.full((5, 3), np.nan))
        arrays = device.array(a, "bfloat16"), device.array(w, "bfloat16"), device.array(c), y
        text = answer(*(array.address for array in arrays))
        device.run(isa.assemble(text), max_cycles=100_000)
        compare("Y", y.numpy(), np.maximum(a @ w + c, 0))


def predict_cycles(answer):
    cases = [  # m, k, n, rows, cols and bytes a cycle, and what limits the product.
        ((128, 128, 128, 8, 8, 16), "the array is busy all the time"),
        ((1, 256, 256, 16, 16, 4), "the memory is slow to deliver W"),
        ((64, 256, 64, 16, 16, 1), "the memory is slow to deliver both A and W"),
        ((256, 8, 256, 8, 8, 2), "the memory is slow to take Y, which is fp32"),
        ((2, 512, 256, 16, 8, 64), "a tile takes longer to load into the array than to use"),
    ]
    for (m, k, n, rows, cols, rate), limit in cases:
        got = answer(m, k, n, rows, cols, rate)
        config, memory = mxu.Config(rows, cols, bus_bits=512), mxu.Memory(bytes_per_cycle=rate)
        with mxu.open("model", config, memory=memory) as device:
            device.matmul(np.ones((m, k)), np.ones((k, n)))
            cycles = device.stats.cycles
        if not isinstance(got, Real) or not abs(got - cycles) <= 0.15 * cycles:
            raise Wrong(
                f"for m={m}, k={k}, n={n} on {rows}×{cols} with {rate} bytes a cycle, you predict "
                f"{got}, and the model takes {cycles}: {limit}"
            )


def layer(answer):
    w, most_bytes = small_integers(128, 128), 10_000
    with mxu.open("model:ulx3s-85f") as board:
        multiply = answer(board, w)
        for x in small_integers(3, 128):
            board.gelu(x)  # So that the stats are not left over from an earlier product.
            compare("x·W", multiply(x), x @ w)
            if board.stats.macs != w.size:
                raise Wrong(f"the board did {board.stats.macs} multiplications, and not {w.size}")
            if (sent := board.stats.link_bytes) > most_bytes:
                raise Wrong(f"one call put {sent:,} bytes on the link; W alone is {2 * w.size:,}")


def split_product(answer):
    try:
        import jax
        from jax.sharding import PartitionSpec as P
    except ImportError:
        raise Wrong("this one needs JAX; run: make frameworks") from None

    a, w = small_integers(32, 64).astype(np.float32), small_integers(64, 32).astype(np.float32)
    with mxu.open_pod("model", (4,)) as pod:
        blocks = {"in_specs": (P(None, "ring"), P("ring")), "out_specs": P("ring")}
        product = jax.shard_map(answer, mesh=pod.mesh("ring"), **blocks)
        y = mxu.jit(product, device=pod)(a, w)
        sent = pod.stats.counters["bytes_sent"]
        compare("with the cores' results one below the other, Y", y.numpy(), a @ w)
    enough = (pod.size - 1) * y.size * y.dtype.itemsize
    if sent > enough:
        raise Wrong(f"Y is right, but the cores send {sent:,} bytes, and {enough:,} would do")


CHECKS = [round_to_bf16, integer_pe, skew, ieee_wins, program, predict_cycles, layer, split_product]
