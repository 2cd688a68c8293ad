"""Kernels that need only the vector unit."""

import math

from mxu.compiler.buffers import Buffers
from mxu.compiler.chain import Chain
from mxu.compiler.code import work_of
from mxu.compiler.fusion import Group
from mxu.compiler.kernel import PartCode
from mxu.compiler.scratchpad import Cursor, shared_area, whole_area
from mxu.compiler.space import Box, Dims, Sizes, tiles_of
from mxu.compiler.tiles import Plan, Tiler
from mxu.spec.isa.sizes import QUEUE_DEPTH
from mxu.spec.timing.costs import Timing
from mxu.support.integers import ceil_div


class Map:
    uses_array = False

    def __init__(self, tiler: Tiler, plan: Plan, *, shares: bool) -> None:
        self._tiler, self._plan, self.shares = tiler, plan, shares
        self.reads, self.writes = tiler.chain.reads, [x.access for x in tiler.chain.stores]
        self._whole = Box.whole(tiler.chain.sizes)
        self._codes: dict[Box, PartCode] = {}
        self.vector_cycles = work_of(self.code(self._whole).body).vector

    def parts(self, most: int) -> list[Box]:
        for dim, size in enumerate(self._whole.sizes):
            if size > (extent := self._plan.extents[dim]):
                return tiles_of(self._whole, [(dim, max(extent, ceil_div(size, most)))])
        return [self._whole]

    def code(self, box: Box) -> PartCode:
        if box not in self._codes:
            tiler, plan = self._tiler, self._plan
            rings = tiler.area.sides if len(tiler.chain.steps) >= QUEUE_DEPTH else ()
            self._codes[box] = PartCode(tiler.setup(box, plan), tiler.tiles(box, plan), [], rings)
        return self._codes[box]


def plan_map(group: Group, buffers: Buffers, timing: Timing, *, unshared: bool) -> Map | None:
    """None if not even one row fits the scratchpad. No product runs beside an `unshared` map."""
    config, sizes = timing.config, group.sizes(buffers.pieces) or ()
    dims = tuple(range(len(sizes)))
    first_col = max(0, len(sizes) - 1)
    if group.by_rows:
        first_col = next(n for n in dims if math.prod(sizes[n:]) == group.cols)
    rows, cols = dims[:first_col], dims[first_col:]

    def chain_with(rows: Dims) -> Chain:
        return Chain(group, sizes, (rows, cols), buffers)

    areas = [shared_area(config, Cursor.MAP), whole_area(config, 2), whole_area(config, 1)]
    for area in areas[1:] if unshared else areas:
        chain = chain_with(_enough(sizes, rows, cols, area.room))
        # The transposer takes tiles that are long both where they are read and where written.
        turning = (x.access for x in chain.stores if x.access.buffer.bf16)
        if turned := [dim for x in turning for dim in rows if x.strides[dim] == 1]:
            chain = chain_with((turned[0],))
        elif len(chain.loads) > 1 and not group.by_rows:
            windowed = chain_with(rows[-1:])
            if windowed.find_windows() and Tiler(windowed, area, timing).widest(1):
                chain = windowed
        tiler = Tiler(chain, area, timing)
        if plan := tiler.plan(sizes, may_narrow=not group.by_rows):
            return Map(tiler, plan, shares=area is areas[0])
    return None


def _enough(sizes: Sizes, rows: Dims, cols: Dims, room: int) -> Dims:
    """The inner dimensions that fill a tile. What varies only along the others is loaded less."""
    for n in reversed(range(len(rows))):
        if math.prod(sizes[dim] for dim in rows[n:] + cols) >= room // 2:
            return rows[n:]
    return rows
