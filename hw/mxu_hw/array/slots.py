"""Feeding a bare array, with no matrix unit around it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxu import Config
from mxu_hw.array.grid import slot

Bits = NDArray[np.uint16]


class Slots(NamedTuple):
    """The array's `slot` in each cycle, and the cycle in which each tile's first row enters."""

    words: list[int]
    starts: list[int]


def back_to_back(config: Config, tiles: Sequence[tuple[Bits, Bits]]) -> Slots:
    """Each tile is its activations and its weights, as bf16 patterns that fill the array's width.

    Its weights load while the tile before is in use, so it follows that one as soon as can be.
    """
    starts = [config.rows]
    for activations, _ in tiles[:-1]:
        starts.append(starts[-1] + max(len(activations), config.rows))
    layout, words = slot(config), [0] * (starts[-1] + len(tiles[-1][0]))

    def put(cycle: int, field: str, value: int) -> None:
        words[cycle] |= value << layout[field].offset

    for (activations, weights), start, load in zip(tiles, starts, [0, *starts[:-1]], strict=True):
        put(start, "swap", 1)
        for n, row in enumerate(weights):
            put(load + n, "load", 1 << n)
            put(load + n, "weights", _packed(row))
        for n, row in enumerate(activations):
            put(start + n, "activations", _packed(row))
    return Slots(words, starts)


def _packed(row: Bits) -> int:
    return int.from_bytes(row.astype("<u2").tobytes(), "little")
