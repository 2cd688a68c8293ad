"""From a graph to a loop nest: fuse, tile each group, and schedule each loop's body."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from mxu.compiler.attention import attention_in
from mxu.compiler.buffers import Buffers
from mxu.compiler.code import Code
from mxu.compiler.enclosing import indexed, repetition
from mxu.compiler.exchanges import Exchanges, side_by_side
from mxu.compiler.fusion import Group, computes, fuse
from mxu.compiler.kernel import Kernel
from mxu.compiler.maps import plan_map
from mxu.compiler.pooled_product import plan_pooled_product
from mxu.compiler.products import plan_product
from mxu.compiler.schedule import LONG_MAP_CYCLES, schedule
from mxu.ir.tensor import Kind, Node
from mxu.spec.config import BANKS
from mxu.spec.timing.costs import Timing
from mxu.support.errors import InputError
from mxu.support.integers import ceil_div, next_power_of_two


def generate(nodes: Sequence[Node], buffers: Buffers, timing: Timing) -> Code:
    """`nodes` are in order, and leave out those that are given."""
    groups = fuse(nodes, buffers.uses, buffers.pieces, buffers.scopes, timing)
    bodies = defaultdict(list)
    for group in buffers.with_copies(groups):
        last = group.members[-1]
        if last.op in (Kind.LOOP, Kind.EXCHANGE) or (computes(last) and last.size):
            bodies[buffers.scopes[last]].append(group)

    def kernels(body: Sequence[Group]) -> Iterator[Kernel]:
        long = [_is_long_map(group, timing) for group in body]
        unshared = len({group.product is None for group in body}) == 1  # Only maps, or no maps.
        attention: dict[Group, list[Kernel]] = {}  # The second of a pair has the kernel for both.
        for first, second, plan in attention_in(body, buffers, timing):
            if kernel := indexed(plan, buffers, timing):
                attention[first], attention[second] = [], [kernel]
        exchanges = side_by_side(body, buffers)
        for n, group in enumerate(body):
            if group in attention:
                yield from attention[group]
            elif group.members[0].op is Kind.EXCHANGE:
                if nodes := exchanges.get(group):
                    yield Exchanges(nodes, buffers, timing, shares=not unshared)
            elif (loop := group.members[0]).op is Kind.LOOP:
                counter = loop.operands[0].node
                ends = [copy for copy in buffers.ends_of_turn(loop) if copy.size]
                yield repetition(counter, [*kernels(bodies[counter] + ends)], buffers, timing)
            else:
                feeds_maps = any(long[max(0, n - 1) : n + 2])
                yield from planned(group, unshared, len(body) == 1, feeds_maps)

    def planned(group: Group, unshared: bool, alone: bool, feeds_maps: bool) -> Iterator[Kernel]:
        """A group that needs too much scratchpad, or too many registers, is done in halves."""
        kernel: Kernel | None
        if group.product and group.product.value:
            kernel = plan_pooled_product(group, buffers, timing)
        elif group.product:
            kernel = plan_product(
                group, buffers, timing, unshared=unshared, alone=alone, feeds_maps=feeds_maps
            )
        else:
            kernel = plan_map(group, buffers, timing, unshared=unshared)
        if kernel := kernel and indexed(kernel, buffers, timing):
            yield kernel
            return
        if not (middle := len(group.members) // 2):
            (rows,) = group.members[0].operands  # Only a reduction cannot be cut any smaller.
            kib = ceil_div(BANKS * 2 * rows.node.words * rows.shape[1], 1024)
            raise InputError(
                f"a row of {group.cols:,} numbers does not fit a scratchpad of "
                f"{timing.config.scratchpad_kib} KiB; it needs {next_power_of_two(kib)} KiB"
            )
        for half in group.members[:middle], group.members[middle:]:
            for smaller in fuse(half, buffers.uses, buffers.pieces, buffers.scopes, timing):
                yield from planned(smaller, unshared, False, feeds_maps)

    return schedule([*kernels(bodies[None])], timing)


def _is_long_map(group: Group, timing: Timing) -> bool:
    cycles = group.size * len(group.members) / timing.config.lanes
    return not group.product and cycles >= LONG_MAP_CYCLES
