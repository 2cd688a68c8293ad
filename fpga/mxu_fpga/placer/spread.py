"""Global placement: wires pull the cells together, while like charges push them apart.

All starts in a heap at the centre, and the charges grow until no tile is much overfull. This is
the electrostatic method of ePlace (Lu et al., 2015), with a field for each kind of slot.
Coordinates count logic tiles, and so skip the rows of hard blocks.
"""

from collections.abc import Callable

import numpy as np
from scipy import fft
from scipy.optimize import linear_sum_assignment

from mxu.support.native import native
from mxu_fpga.placer import delays, legalise, traffic
from mxu_fpga.placer.design import HARD, Design, Kind
from mxu_fpga.placer.die import PER_TILE, Die, Integers, Reals
from mxu_fpga.placer.layout import Layout
from mxu_fpga.placer.timing import Timing

STEPS = 900
_MACROS_SETTLE = 780  # The step at which they take their final tiles.
_CHARGE = 2e-6, 1.0  # At the first step and the last.
_SOFTNESS = 30.0, 0.7  # A wire shorter than this pulls like a spring, a longer one like a weight.
_MOMENTUM = 0.96
_LOOSEST = 0.72  # A design that leaves room is packed to this share of the slots.
_FILLER = 4.0  # The size of the unconnected charges that take up the rest.
_HARD_BLOCK_SIZE = 6e3  # It keeps them on their sites, so that they shape the rest.
_SWELLING = 480, 740  # Between these steps, cells swell where the wires crowd.
_MOST_SWOLLEN = 3.5
_FULLEST = 0.93, 0.98  # Of the LUTs' slots and the flip-flops', once swollen.

_Charges = tuple[Integers, Reals, Integers, Reals]
"""Each one's body, offset from it, field and size."""


def spread(
    design: Design,
    die: Die,
    layout: Layout,
    timing: Timing,
    rng: np.random.Generator,
    advance: Callable[[int], None],
) -> Reals:
    """Put the macros and the hard blocks in `layout`. Returns where each cell would like to be."""
    cells, size = len(design.names), np.array([len(die.x), len(die.y)])
    body, offset = np.arange(cells, dtype=np.int32), np.zeros(cells)
    for macro in design.macros:
        body[macro], offset[macro] = macro[0], np.arange(len(macro)) // PER_TILE
    charges, bodies = _charges(design, die, body, offset)
    reach = np.tile(size - 1.0, (bodies, 1))
    for macro in design.macros:
        reach[macro[0], 0] -= offset[macro[-1]]

    place = size / 2 + rng.normal(0, 1, (bodies, 2))
    place[cells:] = rng.uniform(0, size - 1, (bodies - cells, 2))
    free = np.ones((bodies, 1))
    for cell, (x, y) in design.fixed.items():
        place[cell], free[cell] = die.in_tiles(x, y), 0
    hard = np.flatnonzero(np.isin(design.kind, list(HARD)))

    wires, field = design.wires, _Field(die)
    apart = body[wires.source] != body[wires.sink]
    ends = body[wires.source][apart], body[wires.sink][apart]
    shift = (offset[wires.source] - offset[wires.sink])[apart]
    speed = np.zeros_like(place)
    for step in range(STEPS):
        done = step / (STEPS - 1)
        charge, softness = (a * (b / a) ** done for a, b in (_CHARGE, _SOFTNESS))
        if step % 8 == 0:
            if done > 0.4:
                timing.update(_delays(design, die, _of_cells(place, body, offset)))
            weights = timing.weights[apart]
        if step % 16 == 0 and _SWELLING[0] <= step <= _SWELLING[1]:
            _swell(design, die, _of_cells(place, body, offset), charges)
        ahead = np.clip(place + _MOMENTUM * speed, 0, reach)
        force, stiffness = _pull(ahead, *ends, shift, weights, softness)
        if step % 16 == 0 and step <= _MACROS_SETTLE:
            wanted = ahead[hard] + force[hard] / np.maximum(stiffness[hard], 1e-9)
            sites = _assign(design.kind[hard], hard, wanted, stiffness[hard], die, layout)
        force[hard] += charge * _HARD_BLOCK_SIZE * (sites - ahead[hard])
        stiffness[hard] += charge * _HARD_BLOCK_SIZE
        density = _deposit(ahead, *charges, len(die.x), len(die.y))
        _push(ahead, *charges, density, field.potential(density), charge, force, stiffness)
        moved = np.clip(ahead + free * np.clip(0.6 * force / (stiffness + 1e-12), -2, 2), 0, reach)
        speed, place = moved - place, np.where(free, moved, place)
        speed *= free

        if step == _MACROS_SETTLE:
            heads = [macro[0] for macro in design.macros]
            place[heads], place[hard] = legalise.macros(design, layout, place[heads]), sites
            free[heads] = free[hard] = speed[heads] = speed[hard] = 0
        advance(1)
    return _of_cells(place, body, offset)


def _charges(design: Design, die: Die, body: Integers, offset: Reals) -> tuple[_Charges, int]:
    """The charges in each field, the LUTs' first; and the number of bodies, fillers included.

    A body is a cell or a whole macro. A filler has a charge but no wires, and takes up spare room.
    """
    heads = np.array([cell for macro in design.macros for cell in macro[::PER_TILE]], np.int32)
    luts, flip_flops = (np.flatnonzero(design.kind == k) for k in (Kind.LUT, Kind.FLIP_FLOP))
    members: list[tuple[Integers, Reals]] = [
        (luts, np.ones(len(luts))),
        (flip_flops, _plain_sizes(design, flip_flops)),
        (heads, np.full(len(heads), float(PER_TILE))),
    ]

    slots, bodies, parts = die.tiles * PER_TILE, len(body), []
    for field, (cells, sizes) in enumerate(members):
        fullness = max(_LOOSEST, sizes.sum() / slots + 0.02)
        fillers = int((fullness * slots - sizes.sum()) / _FILLER)
        parts.append(
            [
                np.append(body[cells], bodies + np.arange(fillers)),
                np.append(offset[cells], np.zeros(fillers)),
                np.full(len(cells) + fillers, field),
                np.append(sizes, np.full(fillers, _FILLER)),
            ]
        )
        bodies += fillers
    owner, offsets, fields, sizes = map(np.concatenate, zip(*parts, strict=True))
    return (owner.astype(np.int32), offsets, fields.astype(np.int32), sizes), bodies


def _swell(design: Design, die: Die, places: Reals, charges: _Charges) -> None:
    """Enlarge the charges of cells where wires crowd, so that those cells move apart.

    The fillers give up the room, and after that the design takes more of the die.
    In a design that is short of room, only the most crowded cells get any.
    """
    crowding, slots = traffic.crowding(design.wires, places, die), die.tiles * PER_TILE
    for field, kind in enumerate((Kind.LUT, Kind.FLIP_FLOP)):
        cells, in_field = np.flatnonzero(design.kind == kind), charges[2] == field
        sizes, plain = charges[3][in_field], _plain_sizes(design, cells)
        total, own, fillers = sizes.sum(), sizes[: len(cells)], sizes[len(cells) :]
        around = crowding[*np.rint(places[cells]).astype(int).T]
        wanted = own / plain * np.maximum(around, 0.8) ** 0.3
        room = max(_FULLEST[field] * slots - plain.sum(), 0)
        while (np.clip(wanted, 1, _MOST_SWOLLEN) - 1) @ plain > room:
            wanted *= 0.99
        own[:] = plain * np.clip(wanted, 1, _MOST_SWOLLEN)
        fillers[:] = np.clip((total - own.sum()) / max(len(fillers), 1), 0.01, _FILLER)
        charges[3][in_field] = sizes


def _plain_sizes(design: Design, cells: Integers) -> Reals:
    """Flip-flops with a rare reset or enable leave slots beside them that no other can use."""
    sizes: Reals = 1 + 0.2 * (design.reset[cells] > 0) + 0.1 * (design.enable[cells] > 0)
    return sizes


def _of_cells(place: Reals, body: Integers, offset: Reals) -> Reals:
    places = place[body]
    places[:, 0] += offset
    return places


def _delays(design: Design, die: Die, places: Reals) -> Reals:
    steps = np.abs(places[design.wires.source] - places[design.wires.sink])
    steps[:, 1] *= (die.y[-1] - die.y[0] + 1) / len(die.y)
    beside = design.wires.direct & (steps[:, 0] + steps[:, 1] < 2)
    return np.where(beside, 0.0, delays.wire(steps[:, 0] + 0.5, steps[:, 1] + 0.5))


def _assign(
    kinds: Integers, cells: Integers, wanted: Reals, stiffness: Reals, die: Die, layout: Layout
) -> Reals:
    """Give the hard blocks the sites that stretch their wires least. Returns where those are."""
    places = np.zeros_like(wanted)
    for kind, name in HARD.items():
        sites, these = die.hard[name], kinds == kind
        where = die.in_tiles(sites.x, sites.y)
        costs = stiffness[these, None] * (wanted[these, None] - where) ** 2
        _, chosen = linear_sum_assignment(costs.sum(axis=2))
        places[these], layout.slot[cells[these]] = where[chosen], chosen
        layout.x[cells[these]], layout.y[cells[these]] = sites.x[chosen], sites.y[chosen]
    return places


class _Field:
    """Solves Poisson's equation on the die, with no flux through its edges."""

    def __init__(self, die: Die) -> None:
        x, y = (2 - 2 * np.cos(np.pi * np.arange(len(n)) / len(n)) for n in (die.x, die.y))
        self._eigenvalues = x[:, None] + y
        self._eigenvalues[0, 0] = np.inf

    def potential(self, density: Reals) -> Reals:
        """With a border, so that every tile has a slope."""
        waves = fft.dctn(density, axes=(1, 2)) / self._eigenvalues
        potential: Reals = np.pad(fft.idctn(waves, axes=(1, 2)), ((0, 0), (1, 2), (1, 2)), "edge")
        return potential


@native
def _pull(
    place: Reals, source: Integers, sink: Integers, shift: Reals, weights: Reals, softness: float
) -> tuple[Reals, Reals]:
    """The force of the wires on each body, and how fast it changes as the body moves."""
    force, stiffness = np.zeros_like(place), np.zeros_like(place)
    for wire in range(len(source)):
        a, b = np.uint32(source[wire]), np.uint32(sink[wire])
        for axis in range(2):
            length = place[a, axis] - place[b, axis] + (0.0 if axis else shift[wire])
            spring = weights[wire] / (abs(length) + softness)
            force[a, axis] -= spring * length
            force[b, axis] += spring * length
            stiffness[a, axis] += spring
            stiffness[b, axis] += spring
    return force, stiffness


@native
def _deposit(
    place: Reals, body: Integers, offset: Reals, field: Integers, size: Reals, wide: int, high: int
) -> Reals:
    """Share each charge among the four tiles around it."""
    density = np.zeros((3, wide + 1, high + 1))
    for n in range(len(body)):
        x, y = place[body[n], 0] + offset[n], place[body[n], 1]
        i, j, f = np.uint32(x), np.uint32(y), np.uint32(field[n])
        east, south = (x - i) * size[n], y - j
        density[f, i, j] += (size[n] - east) * (1 - south)
        density[f, i, j + 1] += (size[n] - east) * south
        density[f, i + 1, j] += east * (1 - south)
        density[f, i + 1, j + 1] += east * south
    return density[:, :wide, :high].copy()


@native
def _push(
    place: Reals,
    body: Integers,
    offset: Reals,
    field: Integers,
    size: Reals,
    density: Reals,
    potential: Reals,
    charge: float,
    force: Reals,
    stiffness: Reals,
) -> None:
    """Add the fields' part to the force and the stiffness."""
    slope_x = potential[:, 2:, 1:-1] - potential[:, :-2, 1:-1]
    slope_y = potential[:, 1:-1, 2:] - potential[:, 1:-1, :-2]
    for n in range(len(body)):
        x, y = place[body[n], 0] + offset[n], place[body[n], 1]
        i, j, f = np.uint32(x), np.uint32(y), np.uint32(field[n])
        east, south, strength = x - i, y - j, charge * size[n]
        crowd = max(density[f, np.uint32(x + 0.5), np.uint32(y + 0.5)], PER_TILE)
        for axis, slope in enumerate((slope_x, slope_y)):
            west_side = slope[f, i, j] * (1 - south) + slope[f, i, j + 1] * south
            east_side = slope[f, i + 1, j] * (1 - south) + slope[f, i + 1, j + 1] * south
            force[body[n], axis] -= strength * (west_side * (1 - east) + east_side * east) / 2
            stiffness[body[n], axis] += strength * crowd
