"""Finding, in a StableHLO `while`, the counted loop that `scan` and `fori_loop` make."""

from collections.abc import Mapping
from typing import NamedTuple

from mxu.frontends.jax.stablehlo import Block, HloOp, Value
from mxu.ir.arithmetic import subtract
from mxu.ir.primitives import known
from mxu.ir.tensor import Tensor
from mxu.spec.isa.instructions import MOST_TURNS

_COUNTER_TYPES = "int32", "int64"


class Counted(NamedTuple):
    """A loop whose counter goes up to a bound that does not change.

    Attributes:
        counters: For each part of the state that only counts, by position, its value in each turn.
        carried: The positions of the other parts that change.
        wanted: The count, if it is known only at run time. Then `turns` is the most that it may be.
    """

    turns: int
    counters: dict[int, range]
    carried: list[int]
    wanted: Tensor | None = None


def counted(loop: HloOp, values: Mapping[Value, Tensor]) -> Counted | None:
    """`values` has those of the condition, for the first turn."""
    condition, body = loop.regions
    starts, steps, carried = {}, {}, []
    for n, (argument, result) in enumerate(zip(body.arguments, body.results, strict=True)):
        start = known(values[loop.operands[n]]) if argument.dtype in _COUNTER_TYPES else None
        if start is not None and not argument.shape and (step := _step(body, argument, result)):
            starts[n], steps[n] = int(start), step
        elif result != argument and all(argument.shape):
            carried.append(n)

    test = _maker(condition, condition.results[0])
    if not test or test.attributes.get("comparison_direction") != "LT":
        return None
    (counter, bound), positions = test.operands, {x: n for n, x in enumerate(condition.arguments)}
    maker, end = test.makers[1], known(values[bound])
    is_fixed = positions.get(bound) not in (*carried, *steps)
    if maker in condition.ops:
        is_fixed = maker.name == "constant"
    if not is_fixed or counter not in positions:
        return None
    n = positions[counter]
    if end is None or n not in steps:
        if (
            counter.dtype not in _COUNTER_TYPES
            or _step(body, body.arguments[n], body.results[n]) != 1
        ):
            return None
        wanted = subtract(values[bound], values[counter])
        return Counted(MOST_TURNS, {}, sorted([*carried, *steps]), wanted)
    if steps[n] <= 0:
        return None
    turns = len(range(starts[n], int(end), steps[n]))
    ranges = {n: range(at, at + turns * steps[n], steps[n]) for n, at in starts.items()}
    return Counted(turns, ranges, carried)


def _step(block: Block, argument: Value, result: Value) -> int:
    """The constant that a block adds to `argument` to give `result`, or 0 if it does otherwise."""
    op = _maker(block, result)
    if not op or argument not in op.operands:
        return 0
    if op.name == "call":
        inner, taken, given = op.regions[0], op.operands.index(argument), op.results.index(result)
        return _step(inner, inner.arguments[taken], inner.results[given])
    step = op.makers[-1] if op.name == "add" else None
    return int(step["value"]) if step and step.name == "constant" else 0


def _maker(block: Block, value: Value) -> HloOp | None:
    return next((op for op in block.ops if value in op.results), None)
