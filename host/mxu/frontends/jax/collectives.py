"""StableHLO for one core of a pod: its collectives, and numbers that follow from where it is."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxu.frontends.importer import require_exact, typed
from mxu.frontends.jax.stablehlo import HloOp, HostFunction, HostProgram
from mxu.frontends.jax.translate import Translator, Values
from mxu.frontends.refusals import Unsupported
from mxu.ir import collectives
from mxu.ir.arithmetic import add, multiply, subtract
from mxu.ir.collectives import CoreGroup
from mxu.ir.composites import floor
from mxu.ir.indexing import moved, with_axis
from mxu.ir.primitives import known, placeholder
from mxu.ir.tensor import Kind, Tensor
from mxu.spec.pod import Link
from mxu.support.errors import InputError

_COMBINING = {"add": Kind.ADD, "maximum": Kind.MAX, "minimum": Kind.MIN}
_LOGIC = {"add": Kind.MAX, "or": Kind.MAX, "and": Kind.MIN}
_LARGEST_TABLE = 64  # Numbers that are worked out for each core while compiling, and not on it.
_DIGIT = 1 << 12  # Integers below it can be summed over any pod with no rounding.


class PodTranslator(Translator):
    """Whole numbers that depend only on a core's number it works out, as `tables`."""

    def __init__(
        self,
        for_host: Callable[[HostProgram], HostFunction],
        allow_host: bool,
        int8: bool,
        shape: tuple[int, ...],
        link: Link,
    ) -> None:
        super().__init__(for_host, allow_host, int8)
        self._shape, self._link, self._cores = shape, link, math.prod(shape)

    @property
    def _collectives(self) -> dict[str, Callable[[HloOp, Tensor], Tensor]]:
        return {
            "all_gather": self._all_gather,
            "all_reduce": self._all_reduce,
            "all_to_all": self._all_to_all,
            "collective_permute": self._collective_permute,
            "reduce_scatter": self._reduce_scatter,
        }

    def _op(self, op: HloOp, values: Values, scope: str) -> list[Tensor]:
        operands = [values[value] for value in op.operands]
        if op.name == "copy":
            return operands
        if op.name == "partition_id":
            return [self._table(np.arange(self._cores, dtype=op.result.dtype))]
        if build := self._collectives.get(op.name):
            if any(x.dtype.kind == "c" or x.dtype.itemsize > 4 for x in op.operands):
                raise self._refusal(op, f"{op.name} of {op.operands[0].dtype.name}")
            try:
                require_exact(operands)
            except Unsupported as reason:
                raise self._refusal(op, f"{op.name} {reason}") from None
            built = (build(op, x) for x in operands)
            return [typed(y, x.dtype, op.name) for y, x in zip(built, op.results, strict=True)]
        if self._follows_from_place(op, operands):
            return self._worked_out(op, operands)
        if op.name == "dynamic_slice" and (share := self._own_share(op, operands, values)):
            return [typed(share, op.result.dtype, op.name)]
        return super()._op(op, values, scope)

    def _on_device(self, op: HloOp, operands: list[Tensor]) -> list[Tensor]:
        """XLA numbers the cores with uint32, which elsewhere means random bits."""
        if op.name in ("dynamic_slice", "dynamic_update_slice"):
            first = 2 if op.name == "dynamic_update_slice" else 1  # Of the indices.
            indices = (x._replace(dtype=np.dtype(np.int32)) for x in op.operands[first:])
            op = replace(op, operands=(*op.operands[:first], *indices))
        return super()._on_device(op, operands)

    def _all_reduce(self, op: HloOp, x: Tensor) -> Tensor:
        return self._reduced(op, x, collectives.all_reduce, self._group(op, ordered=False))

    def _reduce_scatter(self, op: HloOp, x: Tensor) -> Tensor:
        blocks = _as_blocks(x, op["scatter_dimension"], (group := self._group(op)).count)
        return self._reduced(op, blocks, collectives.reduce_scatter, group)

    def _all_gather(self, op: HloOp, x: Tensor) -> Tensor:
        return _joined(collectives.all_gather(x, self._group(op)), op["all_gather_dim"])

    def _all_to_all(self, op: HloOp, x: Tensor) -> Tensor:
        blocks = _as_blocks(x, op["split_dimension"], (group := self._group(op)).count)
        return _joined(collectives.all_to_all(blocks, group), op["concat_dimension"])

    def _collective_permute(self, op: HloOp, x: Tensor) -> Tensor:
        moves, chosen = collectives.moves_of(op["source_target_pairs"].tolist(), self._shape)
        group = CoreGroup(self._shape, (), self._link)
        return collectives.permute(x, group, moves, self._table(chosen))

    def _reduced(
        self,
        op: HloOp,
        x: Tensor,
        collective: Callable[[Tensor, CoreGroup, Kind], Tensor],
        group: CoreGroup,
    ) -> Tensor:
        steps = [step.name for step in op.regions[0].ops if step.name != "copy"]
        kinds = _COMBINING | (_LOGIC if op.result.dtype.kind == "b" else {})
        if len(steps) != 1 or steps[0] not in kinds:
            raise self._refusal(op, f"{op.name} with {' and '.join(steps)}")
        kind = kinds[steps[0]]
        if kind is not Kind.ADD or not op.result.is_integer:
            return collective(x, group, kind)
        # Summed whole, a partial sum might pass 2**24 unseen. So it goes as two digits.
        high = floor(multiply(x, 1 / _DIGIT))
        low = subtract(x, multiply(high, _DIGIT))
        return add(multiply(collective(high, group, kind), _DIGIT), collective(low, group, kind))

    def _own_share(self, op: HloOp, operands: list[Tensor], values: Values) -> Tensor | None:
        """XLA writes a reduce-scatter as an all-reduce, of which each core takes its own block."""
        total, whole, starts = op.makers[0], op.operands[0].shape, operands[1:]
        cut = [n for n, size in enumerate(op.result.shape) if size != whole[n]]
        if not total or total.name != "all_reduce" or len(total.operands) > 1 or len(cut) != 1:
            return None
        (axis,) = cut
        if starts[axis].node not in self.tables:
            return None
        blocks = self.tables[starts[axis].node].ravel() / op.result.shape[axis]
        axes = axes_counting(blocks, self._shape)
        group = CoreGroup(self._shape, axes or (), self._link)
        fills = group.count * op.result.shape[axis] == whole[axis]
        if not fills or {*group.axes} != {*self._group(total, ordered=False).axes}:
            return None
        x = _as_blocks(values[total.operands[0]], axis, group.count)
        return self._reduced(total, x, collectives.reduce_scatter, group)

    def _group(self, op: HloOp, *, ordered: bool = True) -> CoreGroup:
        if not isinstance(groups := op["replica_groups"], np.ndarray):
            raise self._refusal(op, f"{op.name} as this version of JAX writes it")
        groups = groups if ordered else np.sort(groups)
        places = np.empty(groups.size, int)
        places[groups] = np.arange(groups.shape[1])
        group = CoreGroup(self._shape, axes_counting(places, self._shape) or (), self._link)
        where = np.unravel_index(groups, self._shape)
        moving = {axis for axis, at in enumerate(where) if (at != at[:, :1]).any()}
        if moving != {*group.axes} or group.count != groups.shape[1]:
            torus = "x".join(map(str, self._shape))
            raise self._refusal(
                op,
                f"{op.name} among cores {groups[0].tolist()}, which are not whole rings of a "
                f"{torus} torus; give the mesh the pod's own shape",
            )
        return group

    def _follows_from_place(self, op: HloOp, operands: Sequence[Tensor]) -> bool:
        placed = [x.node in self.tables for x in operands]
        settled = all(x.node in self.tables or known(x) is not None for x in operands)
        small = all(math.prod(y.shape) <= _LARGEST_TABLE for y in op.results)
        is_exact = all(y.dtype.kind in "biu" for y in op.results)
        return any(placed) and settled and small and is_exact and not op.regions

    def _worked_out(self, op: HloOp, operands: Sequence[Tensor]) -> list[Tensor]:
        function, tables = self._alone_on_host(op), self.tables
        placed = [tables[x.node].reshape(self._cores, -1) for x in operands if x.node in tables]
        _, firsts, alike = np.unique(
            np.hstack(placed), return_index=True, return_inverse=True, axis=0
        )

        def on(core: int, x: Tensor) -> Any:
            return x.of(np.ravel(tables[x.node][core])) if x.node in tables else known(x)

        results = [function(*(on(core, x) for x in operands)) for core in firsts]
        return [self._table(np.stack(each)[alike]) for each in zip(*results, strict=True)]

    def _table(self, values: NDArray[Any]) -> Tensor:
        x = placeholder(values.shape[1:], values.dtype)
        self.tables[x.node] = values
        self._bookkeeper.add_input(x, values.dtype)
        return x

    def _refusal(self, op: HloOp, what: str) -> InputError:
        return InputError(f"a pod cannot do {what} ({self._line(op)})")


def axes_counting(numbers: NDArray[Any], shape: Sequence[int]) -> tuple[int, ...] | None:
    """The axes of a grid along which, taken row-major, its points have these `numbers`."""
    grid = np.indices(shape).reshape(len(shape), -1)
    along = numbers.reshape(shape)
    moving = [axis for axis in range(len(shape)) if np.diff(along, axis=axis).any()]
    for axes in itertools.permutations(moving):
        counted = np.zeros(numbers.size, int)
        for axis in axes:
            counted = counted * shape[axis] + grid[axis]
        if (counted == numbers).all():
            return axes
    return None


def _as_blocks(x: Tensor, axis: int, count: int) -> Tensor:
    return moved(with_axis(x, axis, (count, x.shape[axis] // count)), [axis], [0])


def _joined(blocks: Tensor, axis: int) -> Tensor:
    count, *shape = blocks.shape
    shape[axis] *= count
    return moved(blocks, [0], [axis]).reshape(shape)
