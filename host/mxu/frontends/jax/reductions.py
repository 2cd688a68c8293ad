"""StableHLO's reductions, over whole axes and over windows."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mxu.frontends.jax.stablehlo import Block, Builder, HloOp
from mxu.frontends.refusals import Unsupported
from mxu.ir import arithmetic, reductions
from mxu.ir.convolution import Window, pool
from mxu.ir.indexing import pad_interior, pad_or_crop, with_axis
from mxu.ir.primitives import known, pad
from mxu.ir.selection import top_k
from mxu.ir.tensor import Tensor
from mxu.ir.unpooling import to_first_extreme


class Fold(NamedTuple):
    combine: reductions.Combine
    reduce: Callable[[Tensor, Sequence[int]], Tensor]
    identity: float


_FOLDS = {
    "add": Fold(arithmetic.add, arithmetic.reduce_sum, 0.0),
    "multiply": Fold(arithmetic.multiply, reductions.reduce_prod, 1.0),
    "maximum": Fold(arithmetic.maximum, arithmetic.reduce_max, -math.inf),
    "minimum": Fold(arithmetic.minimum, reductions.reduce_min, math.inf),
}
_TRUTH_FOLDS = {"or": "maximum", "add": "maximum", "and": "minimum"}


def fold_of(body: Block) -> Fold:
    """What a region does, if it is one operator on its two arguments."""
    if len(body.ops) == 1 and {*body.ops[0].operands} == {*body.arguments}:
        (op,) = body.ops
        name = _TRUTH_FOLDS.get(op.name, op.name) if op.result.dtype.kind == "b" else op.name
        if name in _FOLDS and body.results == op.results:
            return _FOLDS[name]
    raise Unsupported("with this combining function")


def _reduce(op: HloOp, x: Tensor, *rest: Tensor) -> Tensor | list[Tensor]:
    if len(rest) > 1:
        return _extreme_and_place(op, x, rest[0])
    fold = fold_of(op.regions[0])
    return _with_start(fold, fold.reduce(x, op["dimensions"]).reshape(op.result.shape), rest[0])


def _extreme_and_place(op: HloOp, x: Tensor, places: Tensor) -> list[Tensor]:
    """The reduction of pairs that JAX makes of argmax and argmin."""
    steps = [step.attributes.get("comparison_direction", step.name) for step in op.regions[0].ops]
    steps = [step for step in steps if step != "select"]  # XLA puts these in other places.
    tie_break = ["NE", "or", "EQ", "LT", "and", "or"]
    if steps not in (["GT", *tie_break], ["LT", *tie_break]):
        raise Unsupported("of several arrays at once")
    (axis,) = op["dimensions"]
    fold = _FOLDS["maximum" if steps[0] == "GT" else "minimum"]
    extreme = fold.reduce(x, [axis])
    if known(places) is None:  # Each core of a pod has a part of the axis.
        is_extreme = arithmetic.where(arithmetic.equal(x, x), arithmetic.equal(x, extreme), 1.0)
        place = reductions.reduce_min(arithmetic.where(is_extreme, places, math.inf), [axis])
    else:
        place = (reductions.argmax if steps[0] == "GT" else reductions.argmin)(x, axis)
    return [y.reshape(op.result.shape) for y in (extreme, place)]


def _reduce_window(op: HloOp, x: Tensor, *rest: Tensor) -> Tensor:
    fold, start, windows = fold_of(op.regions[0]), rest[0], _windows(op)
    x = pad_interior(x, [n - 1 for n in op.attributes.get("base_dilations", [1] * x.ndim)], start)
    moving = [(axis, w) for axis, w in enumerate(windows) if w != Window(1)]
    if len(moving) == 1:
        axis, window = moving[0]
        n = x.shape[axis]
        if window in (Window(n, before=n - 1), Window(n, after=n - 1)):
            totals = reductions.cumulative(x, axis, fold.combine, backwards=not window.before)
            return _with_start(fold, totals, start)
    x = pad_or_crop(x, [(w.before, w.after) for w in windows], fold.identity)
    return _with_start(fold, _pooled(x, windows, fold), start)


def _select_and_scatter(op: HloOp, x: Tensor, source: Tensor, start: Tensor) -> Tensor:
    """The gradient of max or min pooling: each window's share goes to its first extreme."""
    choice = [step.attributes.get("comparison_direction") for step in op.regions[0].ops]
    if choice not in (["GE"], ["LE"]) or fold_of(op.regions[1]) is not _FOLDS["add"]:
        raise Unsupported("with these functions")
    fold, windows = _FOLDS["maximum" if choice == ["GE"] else "minimum"], _windows(op)
    best = _pooled(pad(x, [(w.before, w.after) for w in windows], fold.identity), windows, fold)
    return _with_start(
        _FOLDS["add"], to_first_extreme(x, best, source, windows, fold.identity), start
    )


def _windows(op: HloOp) -> list[Window]:
    sizes = op["window_dimensions"]
    steps, dilations = (
        op.attributes.get(name, [1] * len(sizes)) for name in ("window_strides", "window_dilations")
    )
    padding = op["padding"].tolist() if "padding" in op.attributes else [(0, 0)] * len(sizes)
    runs = zip(sizes, steps, dilations, padding, strict=True)
    return [Window(size, step, dilation, *widths) for size, step, dilation, widths in runs]


def _pooled(x: Tensor, windows: Sequence[Window], fold: Fold) -> Tensor:
    """Of an `x` that has its padding."""
    inside = [window._replace(before=0, after=0) for window in windows]
    y = pool(x.reshape((1, *x.shape, 1)), inside, fold.combine, fold.identity)
    return with_axis(with_axis(y, 0, ()), -1, ())


def _with_start(fold: Fold, y: Tensor, start: Tensor) -> Tensor:
    return y if known(start) == fold.identity else fold.combine(y, start)


BUILDERS: dict[str, Builder] = {
    "reduce": _reduce,
    "reduce_window": _reduce_window,
    "select_and_scatter": _select_and_scatter,
    "top_k": lambda op, x: top_k(x, op["k"], -1),
}
