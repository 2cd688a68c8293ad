"""Putting a product through simulated gates, and checking every bit against the golden model."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxu import Config, ToolError, golden
from mxu.spec.formats import BFLOAT16, fp32_bits
from mxu.spec.operands import Operands
from mxu_fpga.asic.simulator import Simulator
from mxu_hw.array.grid import Array
from mxu_hw.array.slots import back_to_back
from mxu_hw.unit.axi import AXI_STREAMS, AxiMxu
from mxu_hw.unit.tiling import Tile, store

Advance = Callable[[int], None]
"""Called with the rows of A that have gone in since the last call."""


def run_unit(
    gates: Simulator, block: AxiMxu, operands: Operands, tiles: Sequence[Tile], advance: Advance
) -> None:
    """Every stream goes as fast as it can. Counting starts once the reset's effects are over."""
    config, latency = block.unit.config, block.unit.latency
    results = AXI_STREAMS["results"]
    for cycle in range(latency):
        gates.step({"aresetn": cycle > 0, f"{results}_tready": 1})
    gates.restart_counts()

    beats = {
        AXI_STREAMS["commands"]: deque((tile.command, True) for tile in tiles),
        AXI_STREAMS["weights"]: _beats([tile.weights for tile in tiles]),
        AXI_STREAMS["activations"]: _beats([tile.activations for tile in tiles]),
        AXI_STREAMS["initial"]: _beats([tile.initial for tile in tiles]),
    }
    places = [(tile.place, len(tile.activations)) for tile in tiles if tile.place]
    rows: list[int] = []
    wanted, stuck = sum(height for _, height in places), 0
    while len(rows) < wanted:
        inputs: dict[str, int] = {f"{name}_tvalid": bool(queue) for name, queue in beats.items()}
        for name, queue in beats.items():
            if queue:
                inputs[f"{name}_tdata"], inputs[f"{name}_tlast"] = queue[0]
        gates.step(inputs)
        taken = [name for name, queue in beats.items() if queue and gates.read(f"{name}_tready")]
        for name in taken:
            beats[name].popleft()
        if emitted := gates.read(f"{results}_tvalid"):
            rows.append(gates.read(f"{results}_tdata"))
        advance(AXI_STREAMS["activations"] in taken)
        stuck = 0 if taken or emitted else stuck + 1
        if stuck > 4 * latency:
            raise ToolError("the gates stopped before the product was done")

    words = np.frombuffer(b"".join(row.to_bytes(4 * config.cols, "little") for row in rows), "<u4")
    words, y = words.reshape(-1, config.cols), np.zeros(operands.shape[::2], np.uint32)
    for place, height in places:
        store(y, place, words[:height])
        words = words[height:]
    _check(y, golden.matmul(operands.a, operands.w, config, operands.c))


def run_array(gates: Simulator, block: Array, tiles: Sequence[Tile], advance: Advance) -> None:
    """Tiles follow one another as closely as they can, and each one's sums are checked."""
    config, latency = block.config, block.latency
    operands = [(tile.activations, _padded(tile.weights, config)) for tile in tiles]
    words, starts = back_to_back(config, operands)
    words += [0] * (latency + config.cols - 1)
    entries = [start + np.arange(len(a)) for (a, _), start in zip(operands, starts, strict=True)]
    has_row = set(np.concatenate(entries).tolist())

    for cycle in range(latency + config.cols):
        gates.step({"rst": cycle == 0})
    gates.restart_counts()
    sums = np.zeros((len(words), config.cols), np.uint32)
    for cycle, word in enumerate(words):
        gates.step({"slot": word})
        sums[cycle] = [gates.read(f"sums_{col}") for col in range(config.cols)]
        advance(cycle in has_row)

    columns = np.arange(config.cols)
    for (a, w), entered in zip(operands, entries, strict=True):
        when = entered[:, None] + latency + columns
        expected = golden.matmul(a.view(BFLOAT16), w.view(BFLOAT16), config)
        _check(sums[when, columns], expected)


def _beats(packets: Sequence[NDArray[Any] | None]) -> deque[tuple[int, bool]]:
    """Each row as one number, and whether it is its packet's last."""
    return deque(
        (int.from_bytes(row.tobytes(), "little"), n == len(packet))
        for packet in packets
        if packet is not None
        for n, row in enumerate(packet, 1)
    )


def _padded(weights: NDArray[np.uint16] | None, config: Config) -> NDArray[np.uint16]:
    assert weights is not None
    return np.pad(weights, ((0, config.rows - len(weights)), (0, 0)))


def _check(bits: NDArray[np.uint32], expected: NDArray[np.float32]) -> None:
    if wrong := np.count_nonzero(bits != fp32_bits(expected)):
        raise ToolError(
            f"the gates differ from the golden model in {wrong:,} of {bits.size:,} results"
        )
