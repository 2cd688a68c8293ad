"""Carry chains, from CCU2C cells.

A link of a chain is a LUT. Where that gives 1 the carry passes on; elsewhere the carry out is what
the LUT would give with its inputs C and D at 0. A chain whose first link passes nothing on needs no
carry in, for which nextpnr would spend two more LUTs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from amaranth import Cat, Const, Instance, Module, Signal, Value

from mxu_hw.adders import Adder


class Link(NamedTuple):
    """One bit of a carry chain: its LUT's function, and where the sum goes, if it is wanted."""

    table: Callable[[int, int, int, int], int]
    inputs: tuple[Value | int, ...]
    """A, B, C and D."""
    total: Value | None = None


def first(carry: Callable[[int, int], int], x: Value | int = 1, y: Value | int = 1) -> Link:
    """Begins a chain, with a carry that is a function of `x` and `y`."""
    return Link(lambda a, b, c, d: carry(a, b) & ~d, (x, y, 1, 1))


def adding(x: Value, y: Value, total: Value, *, invert: bool = False) -> Link:
    return Link(lambda a, b, c, d: a ^ (b ^ invert) & d, (x, y, 1, 1), total)


def adding_either(
    x: Value | int, select: Value | int, ys: Sequence[Value | int], total: Value | None
) -> Link:
    """Adds `x` and `ys[select]`."""
    return Link(lambda a, b, c, d: a ^ (d if b else c), (x, select, *ys), total)


def chain(m: Module, links: Sequence[Link]) -> None:
    """Two links go in each cell."""
    carry_in: list[tuple[str, str, Value]] = []
    for n in range(0, len(links), 2):
        pins: list[tuple[str, str, object]] = [*carry_in]
        second = links[n + 1] if n + 1 < len(links) else first(lambda a, b: 0)
        for half, link in enumerate([links[n], second]):
            entries = [link.table(*(index >> bit & 1 for bit in range(4))) for index in range(16)]
            pins += [
                ("p", f"INIT{half}", Const.cast(Cat(entry & 1 for entry in entries))),
                ("p", f"INJECT1_{half}", "NO"),
                *[("i", f"{pin}{half}", bit) for pin, bit in zip("ABCD", link.inputs, strict=True)],
            ]
            if link.total is not None:
                pins.append(("o", f"S{half}", link.total))
        if n + 2 < len(links):
            carry = Signal(name=f"carry_{n + 2}")
            pins.append(("o", "COUT", carry))
            carry_in = [("i", "CIN", carry)]
        m.submodules[f"links_{n}"] = Instance("CCU2C", *pins)


def adder(block: Adder, m: Module) -> None:
    """One LUT more than the width."""
    subtract = block.subtract
    bits = list(zip(block.x, block.y, block.total, strict=True))
    if len(bits) % 2:
        start = first(lambda a, b: subtract)
    else:
        # The first link can give bit 0's carry, but not its sum.
        x, y, total = bits.pop(0)
        start = first(lambda a, b: a | ~b if subtract else a & b, x, y)
        m.d.comb += total.eq(x ^ y)
    chain(m, [start, *[adding(*bit, invert=subtract) for bit in bits]])
