"""The operands of a random program: strided regions, and the registers that move them."""

from typing import Any, NamedTuple

from mxu.spec.isa.instructions import MEMORY_ADDRESS_BITS, SCRATCHPAD_ADDRESS_BITS, Address
from mxu.spec.isa.regions import Region
from mxu_sim.random_programs.dice import Dice

LONGEST_STRIDE = (1 << 16) - 1
"""In the scratchpad."""


class Cursor(NamedTuple):
    """A register, and every value that it has while its loop turns, or may have from `get`."""

    register: int = 0
    values: tuple[int, ...] = (0,)
    from_data: bool = False

    @property
    def reach(self) -> int:
        return max(self.values) - min(self.values)


class Place(NamedTuple):
    """A region that moves with a cursor, shown where it is lowest."""

    region: Region
    cursor: Cursor = Cursor()

    @property
    def swept(self) -> Region:
        return self.region._replace(words=self.region.words + self.cursor.reach)

    def fields(self, name: str) -> dict[str, Any]:
        """As the operand of this name in an instruction."""
        region = self.region
        bits = MEMORY_ADDRESS_BITS if region.in_memory else SCRATCHPAD_ADDRESS_BITS
        offset = (region.start - min(self.cursor.values)) % (1 << bits)
        found = {name: Address(offset, self.cursor.register), f"{name}_stride": region.stride}
        if name in ("memory", "scratchpad"):
            found[f"{name}_plane_stride"] = region.plane_stride
        return found


def strided(
    dice: Dice, shape: tuple[int, int, int], size: int, *, in_memory: bool, written: bool
) -> Region:
    """A region at 0 within `size` words. Its rows may overlap unless it is written."""
    planes, rows, words = shape
    longest = (1 << MEMORY_ADDRESS_BITS) - 1 if in_memory else LONGEST_STRIDE

    def stride(count: int, item: int, within: int) -> int:
        if count == 1:  # It is never taken, so any value must do.
            return dice.pick([0, dice.between(0, longest)])
        most = min((within - item) // (count - 1), longest)
        if not written and dice.chance(0.2):
            return dice.pick([0, dice.between(0, item)])
        loose = dice.pick([item, item + dice.between(1, 3), dice.between(item, max(item, most))])
        return min(loose, most)

    # Planes may lie one after another, or be woven between each other's rows.
    woven = dice.chance(0.3)
    inner, outer = (planes, rows) if woven else (rows, planes)
    fine = stride(inner, words, min(size // outer, longest))
    coarse = stride(outer, (inner - 1) * fine + words, size)
    by_row, by_plane = (coarse, fine) if woven else (fine, coarse)
    return Region(in_memory, written, 0, words, rows, by_row, planes, by_plane)
