"""Reductions, softmax and normalization."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from mxu.frontends.onnx.operators.table import OnnxOp, axis_of, operator
from mxu.frontends.refusals import Unsupported
from mxu.ir import composites, functions, layers, reductions
from mxu.ir.arithmetic import (
    absolute,
    add,
    centred,
    divide,
    equal,
    exp,
    log,
    mean,
    multiply,
    reduce_max,
    reduce_sum,
    rsqrt,
    sqrt,
    subtract,
    where,
)
from mxu.ir.indexing import iota, pad_or_crop
from mxu.ir.primitives import constant
from mxu.ir.tensor import Tensor
from mxu.runtime.interface import is_whole

Reduction = Callable[[Tensor, Sequence[int]], Tensor]

SOFTMAX_OF_ONE_AXIS = 13
"""Before this opset, a softmax took all axes from `axis` on as one row."""
_GROUP_NORM_BY_CHANNEL = 21  # Before this opset, its scale and bias were by group.


def _sum_of_squares(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce_sum(multiply(x, x), axes)


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    largest = reduce_max(x, axes)
    shift = where(composites.is_finite(largest), largest, 0.0)
    return add(log(reduce_sum(exp(subtract(x, shift)), axes)), shift)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes: reduce_sum(absolute(x), axes),
    "ReduceL2": lambda x, axes: sqrt(_sum_of_squares(x, axes)),
    "ReduceLogSum": lambda x, axes: log(reduce_sum(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": reduce_max,
    "ReduceMean": mean,
    "ReduceMin": reductions.reduce_min,
    "ReduceProd": reductions.reduce_prod,
    "ReduceSum": reduce_sum,
    "ReduceSumSquare": _sum_of_squares,
}
_ROUNDING = "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean"


def _enter_reduction(name: str, reduction: Reduction) -> None:
    @operator(name, static={1}, note="floats only" if name in _ROUNDING else "")
    def translate(
        op: OnnxOp,
        x: Tensor,
        axes: list[int] | int | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        if name in _ROUNDING:
            op.require_floats()
        listed = [axes] if isinstance(axes, int) else axes
        listed = listed or ([] if noop_with_empty_axes else list(range(x.ndim)))
        chosen = sorted({axis_of(axis, x.ndim) for axis in listed})
        y = reduction(x, chosen)
        if not x.size and is_whole(op.dtype) and name in ("ReduceMax", "ReduceMin"):
            lowest, highest = (0, 1) if op.dtype.kind == "b" else _limits(op)
            y = constant(np.full(y.shape, highest if name == "ReduceMin" else lowest, op.dtype))
        return y if keepdims else _without(y, chosen)


def _enter_search(name: str, search: Callable[..., Tensor]) -> None:
    @operator(name)
    def translate(
        op: OnnxOp, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        axis = axis_of(axis, x.ndim)
        places = search(x, axis, last=bool(select_last_index))
        return places if keepdims else _without(places, [axis])


def _enter_rowwise(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @operator(name)
    def translate(op: OnnxOp, x: Tensor, *, axis: int | None = None) -> Tensor:
        if op.opset >= SOFTMAX_OF_ONE_AXIS:
            return function(x, axis_of(-1 if axis is None else axis, x.ndim))
        first = axis_of(1 if axis is None else axis, x.ndim)
        rows = x.reshape((*x.shape[:first], math.prod(x.shape[first:])))
        return function(rows, first).reshape(x.shape)


def _enter_scan(name: str, combine: reductions.Combine, identity: float) -> None:
    @operator(name, static={1})
    def translate(
        op: OnnxOp, x: Tensor, axis: int | list[int], *, exclusive: int = 0, reverse: int = 0
    ) -> Tensor:
        axis = axis_of(int(np.ravel(axis)[0]), x.ndim)
        if exclusive:
            shift = (-1, 1) if reverse else (1, -1)
            x = pad_or_crop(x, [shift if n == axis else (0, 0) for n in range(x.ndim)], identity)
        return reductions.cumulative(x, axis, combine, backwards=bool(reverse))


for _name, _reduction in _REDUCTIONS.items():
    _enter_reduction(_name, _reduction)
_enter_search("ArgMax", reductions.argmax)
_enter_search("ArgMin", reductions.argmin)
_enter_rowwise("Softmax", functions.softmax)
_enter_rowwise("LogSoftmax", composites.log_softmax)
_enter_rowwise("Hardmax", lambda x, axis: equal(reductions.argmax(x, axis), iota(x.shape, axis)))
_enter_scan("CumSum", add, 0.0)
_enter_scan("CumProd", multiply, 1.0)


@operator("LayerNormalization")
def layer_norm(
    op: OnnxOp,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    axes = list(range(axis_of(axis, x.ndim), x.ndim))
    y, spread = functions.standardize(x, axes, epsilon), centred(x, axes)
    factor = rsqrt(add(mean(multiply(spread, spread), axes), epsilon))
    return [layers.affine(y, scale, bias), mean(x, axes), factor]


@operator("RMSNormalization")
def rms_norm(
    op: OnnxOp,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    axes = list(range(axis_of(axis, x.ndim), x.ndim))
    return multiply(functions.rms_normalize(x, axes, epsilon), scale)


@operator("BatchNormalization", only={"training_mode": (0,)})
def batch_norm(
    op: OnnxOp,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    centre: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Tensor:
    if op.outputs > 1:
        raise Unsupported("training's outputs")
    return layers.batch_norm(x, scale, bias, centre, variance, epsilon)


@operator("InstanceNormalization")
def instance_norm(
    op: OnnxOp, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return layers.by_channel(functions.standardize(x, list(range(2, x.ndim)), epsilon), scale, bias)


@operator("GroupNormalization")
def group_norm(
    op: OnnxOp,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    y = layers.standardize_groups(x, num_groups, epsilon)
    if op.opset < _GROUP_NORM_BY_CHANNEL:
        return layers.by_channel(y, scale, bias).reshape(x.shape)
    return layers.by_channel(y.reshape(x.shape), scale, bias)


@operator("LpNormalization", only={"p": (1, 2)})
def lp_norm(op: OnnxOp, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    axes = [axis_of(axis, x.ndim)]
    size = _REDUCTIONS[f"ReduceL{p}"](x, axes)
    return where(equal(size, 0.0), 0.0, divide(x, size))


def _without(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in axes])


def _limits(op: OnnxOp) -> tuple[int, int]:
    return np.iinfo(op.dtype).min, np.iinfo(op.dtype).max
