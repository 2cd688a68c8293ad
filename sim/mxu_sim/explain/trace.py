"""Playing a product through the array in Amaranth's simulator, and recording every PE."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from amaranth import Value
from amaranth.hdl import Fragment
from amaranth.sim import Simulator

from mxu import Config, InputError, ToolError, golden
from mxu.spec.formats import Floats, bf16_bits, fp32_bits
from mxu.spec.operands import Operands
from mxu.support.progress import counting
from mxu_hw.arithmetic.adder import Fp32Adder
from mxu_hw.array.arrays import make_array
from mxu_hw.array.grid import slot
from mxu_sim.explain.probes import Probe, Sample, probes_in

LARGEST_ARRAY = 8
LONGEST_SIDE = 16
MOST_SLOTS = 64


class Tile(NamedTuple):
    """W from row `k` and column `n` on. It enters from the cycle `load`, and A from `swap`."""

    k: int
    n: int
    load: int
    swap: int


@dataclass(frozen=True)
class Trace:
    """`a` and `w` are padded to whole tiles.

    Attributes:
        latency: The array's.
        samples: For each PE, one a cycle.
        sums: What left the array, by tile, row of A and column.
    """

    config: Config
    shape: tuple[int, int, int]
    a: Floats
    w: Floats
    tiles: list[Tile]
    latency: int
    samples: dict[Probe, list[Sample]]
    sums: Floats
    y: Floats

    @property
    def cycles(self) -> int:
        return len(next(iter(self.samples.values())))

    def delay(self, probe: Probe) -> int:
        """Cycles from the array's port to a PE, as the first swap shows them."""
        swaps = [sample["swap"] for sample in self.samples[probe]]
        return swaps.index(1) - self.tiles[0].swap


def check_shape(shape: tuple[int, int, int]) -> None:
    if not 1 <= min(shape) <= max(shape) <= LONGEST_SIDE:
        raise InputError(
            f"M, K and N must be from 1 to {LONGEST_SIDE}, not {', '.join(map(str, shape))}; "
            "take a corner, as in 'a.npy[:4,:4]'"
        )


def record(operands: Operands, config: Config) -> Trace:
    """Raises `ToolError` unless the result equals the golden model's in every bit."""
    check_shape(operands.shape)
    (m, k, n), rows, cols = operands.shape, config.rows, config.cols
    if max(rows, cols) > LARGEST_ARRAY:
        raise InputError(f"the page shows up to {LARGEST_ARRAY} rows and columns of PEs")
    tiles = list(_tiles(operands.shape, config))
    if (slots := tiles[-1].swap + m - rows) > MOST_SLOTS:
        raise InputError(
            f"this takes {slots} cycles to enter a {rows}x{cols} array, and the page shows up to "
            f"{MOST_SLOTS}; use smaller matrices or a larger array"
        )
    a = np.pad(operands.a, ((0, 0), (0, -k % rows)))
    w = np.pad(operands.w, ((0, -k % rows), (0, -n % cols)))

    latency, samples, feet = _simulate(config, _slots(a, w, tiles, config))
    leaving = np.add.outer([tile.swap + latency for tile in tiles], np.arange(m))[..., None]
    sums = feet[leaving + np.arange(cols), np.arange(cols)].view(np.float32)
    y = _accumulated(tiles, sums, w.shape[1])[:, :n]

    wanted = golden.matmul(operands.a, operands.w, config)
    for i, j in np.argwhere(fp32_bits(y) != fp32_bits(wanted))[:1]:
        raise ToolError(
            f"Y[{i}, {j}] is {y[i, j]} in the RTL and {wanted[i, j]} in the golden model; "
            "mxu sim says more"
        )
    return Trace(config, operands.shape, a, w, tiles, latency, samples, sums, y)


def _tiles(shape: tuple[int, int, int], config: Config) -> Iterator[Tile]:
    """Each is loaded while the one before is in use."""
    (m, depth, width), load, swap = shape, 0, config.rows
    for n in range(0, width, config.cols):
        for k in range(0, depth, config.rows):
            yield Tile(k, n, load, swap)
            load, swap = swap, swap + max(m, config.rows)


def _slots(a: Floats, w: Floats, tiles: list[Tile], config: Config) -> list[int]:
    slots: list[dict[str, Any]] = [{} for _ in range(tiles[-1].swap + len(a))]
    for k, n, load, swap in tiles:
        for row, bits in enumerate(bf16_bits(w[k : k + config.rows, n : n + config.cols])):
            slots[load + row] |= {"weights": bits.tolist(), "load": 1 << row}
        for row, bits in enumerate(bf16_bits(a[:, k : k + config.rows])):
            slots[swap + row] |= {"activations": bits.tolist(), "swap": int(row == 0)}
    return [slot(config).const(fields).as_bits() for fields in slots]


def _simulate(config: Config, slots: list[int]) -> tuple[int, dict[Probe, list[Sample]], Any]:
    array = make_array(config)
    fragment = Fragment.get(array, None)
    samples: dict[Probe, list[Sample]] = {probe: [] for probe in probes_in(fragment)}
    wires = {p: {name: Value.cast(x) for name, x in p.signals.items()} for p in samples}
    feet = []
    slots = slots + [0] * (array.latency + config.cols)

    async def bench(context: Any) -> None:
        for word in slots:
            context.set(array.slot.as_value(), word)
            for probe, signals in wires.items():
                sample = {name: context.get(x) % (1 << len(x)) for name, x in signals.items()}
                samples[probe].append(sample)
            feet.append([context.get(x.as_value()) for x in array.sums])
            await context.tick()
            advance(1)

    with counting(f"simulating {config}", len(slots), "cycles") as advance:
        _run(fragment, bench)
    return array.latency, samples, np.array(feet, np.uint32)


def _accumulated(tiles: list[Tile], sums: Floats, width: int) -> Floats:
    """The tiles along K are added by the accumulators' adder, in a simulation of its own."""
    adder, y = Fp32Adder(), np.zeros((sums.shape[1], width), np.uint32)

    async def bench(context: Any) -> None:
        for tile, block in zip(tiles, fp32_bits(sums), strict=True):
            for (row, col), bits in np.ndenumerate(block):
                if tile.k:
                    context.set(adder.x.as_value(), int(y[row, tile.n + col]))
                    context.set(adder.y.as_value(), int(bits))
                    await context.tick().repeat(adder.latency)
                y[row, tile.n + col] = context.get(adder.total.as_value()) if tile.k else bits

    _run(adder, bench)
    return y.view(np.float32)


def _run(design: Any, bench: Any) -> None:
    simulator = Simulator(design)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
