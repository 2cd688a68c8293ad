"""How many wires want to cross each tile, if each spreads evenly over the box around its ends."""

import numpy as np
from scipy.ndimage import uniform_filter

from mxu_fpga.placer.design import Wires
from mxu_fpga.placer.die import Die, Reals

COMFORTABLE = 38.0
"""Wires across a tile along one axis. There are tracks for about 80, where routing never ends."""


def crowding(wires: Wires, places: Reals, die: Die) -> Reals:
    """For each tile, its traffic along the busier axis, over `COMFORTABLE`."""
    shape = len(die.x) + 1, len(die.y) + 1
    ends = np.rint(places[wires.source]).astype(int), np.rint(places[wires.sink]).astype(int)
    low, high = np.minimum(*ends), np.maximum(*ends) + 1
    share = wires.share / (high - low).prod(axis=1)
    maps = []
    for axis in range(2):
        amount, corners = share * (high - low - 1)[:, axis], np.zeros(shape[0] * shape[1])
        for x, y, sign in (low, low, 1), (high, low, -1), (low, high, -1), (high, high, 1):
            corners += sign * np.bincount(x[:, 0] * shape[1] + y[:, 1], amount, len(corners))
        maps.append(uniform_filter(corners.reshape(shape).cumsum(0).cumsum(1)[:-1, :-1], 5))
    busier: Reals = np.maximum(*maps) / COMFORTABLE
    return busier
