"""What each kind of operator does with padding.

Given operands whose real items are the unpadded model's, a rule says which of the result's are, or
raises `PaddingReaches`.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from mxu.frontends.extents import (
    Axis,
    Sizes,
    axis_of_sizes,
    broadcast,
    is_padded,
    leading,
    real_size,
    require,
    reshaped,
)
from mxu.frontends.onnx.context import SMALL
from mxu.frontends.onnx.operators import OPERATORS
from mxu.frontends.onnx.operators.products import einsum_labels
from mxu.frontends.onnx.operators.reductions import SOFTMAX_OF_ONE_AXIS
from mxu.frontends.onnx.values import Traced
from mxu.runtime.onnx import protos
from mxu.support.integers import ceil_div

ELEMENTWISE = {name for name, entry in OPERATORS.items() if entry.elementwise}
_BY_IMAGE = {
    *("AveragePool", "Conv", "ConvTranspose", "DepthToSpace"),
    *("GlobalAveragePool", "GlobalMaxPool", "GroupNormalization", "InstanceNormalization", "LRN"),
    *("MaxPool", "Resize", "SpaceToDepth"),
}
_REGROUPING = {"Flatten", "Reshape", "Squeeze", "Unsqueeze"}
MOVING = {"Concat", "Gather", "Slice", "Split", *_REGROUPING}
# These may have padding in more operands than the first.
_SEVERAL = {"Concat", "ConstantOfShape", "Einsum", "Gather", "Gemm", "MatMul", "Range"}
_SEVERAL |= ELEMENTWISE
_SOFTMAXES = {"Softmax", "LogSoftmax"}
_IDENTITIES = {
    **dict.fromkeys(["ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSum", "ReduceSumSquare"], 0.0),
    **{"ReduceLogSumExp": -math.inf, "ReduceMax": -math.inf, "ReduceMin": math.inf},
    "ReduceProd": 1.0,
}


class Padded(NamedTuple):
    """Where the padding of one value is.

    Attributes:
        zeroed: The axes along which the padding is known to be zero.
        numbers: For a shape or the like, its numbers in each case, along one more axis.
    """

    axes: Sequence[Axis]
    zeroed: frozenset[int] = frozenset()
    numbers: NDArray[Any] | None = None


class Use:
    """The rules, for one node. `axes` are those of its first operand."""

    def __init__(self, node: NodeProto, operands: list[Any], padded: list[Padded], opset: int):
        require(not protos.domain_of(node.domain))
        self.node, self.operands, self.padded, self._opset = node, operands, padded, opset
        self.attributes = {each.name: protos.attribute_value(each) for each in node.attribute}
        self.axes, self._name = list(padded[0].axes), node.op_type

    def numbers(self, n: int) -> NDArray[Any]:
        """Those of a small, known operand, with one more axis for the cases."""
        x, padded = self.operands[n], self.padded[n]
        require(not isinstance(x, Traced) and x.size <= SMALL)
        require(not any(map(is_padded, padded.axes)))
        return x[..., None] if padded.numbers is None else padded.numbers

    def masks(self) -> list[tuple[int, int, float]]:
        """Each operand's position and axis whose padding is read, and what it has to be."""
        name = self._name
        if name in ("Einsum", "Gemm", "MatMul"):
            terms, result = self._labels()
            return [
                (n, axis, 0.0)
                for n, term in enumerate(terms)
                for axis, label in enumerate(term)
                if label not in result
            ]
        if name in _IDENTITIES or name in _SOFTMAXES:
            return [(0, axis, _IDENTITIES.get(name, -math.inf)) for axis in self._combined()]
        if name == "Conv":
            rank, same = len(self.axes) - 2, "SAME" in self.attributes.get("auto_pad", "")
            after = self.attributes.get("pads", [0] * 2 * rank)[rank:]
            return [(0, 2 + n, 0.0) for n in range(rank) if after[n] or same]
        if name == "Gather" and isinstance(self.operands[1], Traced):  # It checks every index.
            return [(1, axis, 0.0) for axis in range(len(self.padded[1].axes))]
        return []

    def result(self, shape: Sequence[int]) -> Padded:
        if self._name not in ("ConstantOfShape", "Expand", "Range", "Reshape", "Slice"):
            require(all(padded.numbers is None for padded in self.padded))
        if self._name in _SOFTMAXES:
            return Padded(self.axes, frozenset(self._combined() if self._name == "Softmax" else ()))
        axes = self._from_several() if self._name in _SEVERAL else self._from_first(shape)
        return Padded(axes, self.padded[0].zeroed if self._name == "Identity" else frozenset())

    def _from_several(self) -> list[Axis]:
        """For operators that take more than one padded operand, or none."""
        shapes, axes = [padded.axes for padded in self.padded], self.axes
        match self._name:
            case "Einsum" | "Gemm" | "MatMul":
                (terms, result), found = self._labels(), dict[str, Axis]()
                for term, own in zip(terms, shapes, strict=False):
                    for label, axis in zip(term, own, strict=True):
                        (found[label],) = broadcast([found.get(label, ())], [axis])
                return broadcast([found[label] for label in result], *shapes[len(terms) :])
            case "ConstantOfShape":
                return list(map(axis_of_sizes, self.numbers(0)))
            case "Range":
                start, limit, step = (self.numbers(n).ravel() for n in range(3))
                require(start.size == step.size == 1)
                return [axis_of_sizes(np.ceil((limit - start) / step).astype(int))]
            case "Concat":
                at = self.attributes["axis"] % len(axes)
                require(not any(is_padded(own[at]) for own in shapes[:-1]))
                axes[at] = axis_of_sizes(sum(leading(own[at]) for own in shapes))
                require(all([*own[:at], axes[at], *own[at + 1 :]] == axes for own in shapes))
                return axes
            case "Gather":
                at, places = self.attributes.get("axis", 0) % len(axes), self.operands[1]
                if is_padded(axes[at]):
                    require(not isinstance(places, Traced))
                    require((places >= 0) & (places < np.min(leading(axes[at]))))
                return [*axes[:at], *shapes[1], *axes[at + 1 :]]
        return broadcast(*shapes)

    def _from_first(self, shape: Sequence[int]) -> list[Axis]:
        name, axes, get = self._name, self.axes, self.attributes.get
        require(not any(is_padded(axis) for padded in self.padded[1:] for axis in padded.axes))
        require(self.padded[0].numbers is None)
        if name in _REGROUPING:
            result = reshaped(axes, shape)
            require(name != "Squeeze" or bool(self._list(1, "axes")))
            for n, size in enumerate(self.numbers(1) if name == "Reshape" else ()):
                copied = (size == 0).all() and np.all(real_size(axes[n]) == real_size(result[n]))
                require(copied or (size == -1).all() or size == real_size(result[n]))
            return result
        if name.startswith("Reduce") or name in ("ArgMax", "ArgMin"):
            combined = self._combined()
            require(name in _IDENTITIES or not any(is_padded(axes[n]) for n in combined))
            kept = [n for n in range(len(axes)) if get("keepdims", 1) or n not in combined]
            return [() if n in combined else axes[n] for n in kept]
        match name:
            case "Transpose":
                return [axes[n] for n in get("perm", range(len(axes))[::-1])]
            case "Expand":
                return broadcast(axes, list(map(axis_of_sizes, self.numbers(1))))
            case "Slice":
                return self._sliced(shape)
            case "Trilu":
                return self._shifted(range(len(axes))[-2:], shape)
            case "CumSum" | "CumProd" if not get("reverse"):
                return self._shifted(self._list(1), shape)
            case "Pad":
                pads, listed = self._list(1), self._list(3) or range(len(axes))
                pairs = zip(listed, pads[: len(listed)], pads[len(listed) :], strict=True)
                widened = {n: after for n, before, after in pairs if before or after}
                for n, after in widened.items():
                    leads = get("mode", "constant") == "constant" and after <= 0
                    require(leads or not is_padded(axes[n]))
                return self._shifted(widened, shape)
            case "Conv" if any(map(is_padded, axes[2:])):
                require(not is_padded(axes[1]) and set(get("strides", [1])) == {1})
                return self._shifted(range(1, len(axes)), shape)
            case "Resize":
                require(not get("axes") and self._list(2)[:1] == [1])
                require(get("coordinate_transformation_mode") != "tf_crop_and_resize")
                return self._along(range(1, len(axes)), shape)
            case "Tile":
                return self._along(
                    [n for n, count in enumerate(self._list(1)) if count != 1], shape
                )
            case "BatchNormalization" if len(self.node.output) == 1 and not get("training_mode"):
                return self._along([1], shape)
            case "Split":
                return self._along([get("axis", 0)], shape)
            case "QuantizeLinear" | "DequantizeLinear" if self.operands[1].size == 1:
                return axes
            case "LpNormalization" | "TopK":
                return self._along([get("axis", -1)], shape)
            case "LayerNormalization" | "RMSNormalization":
                broadcast(*(padded.axes for padded in self.padded))
                return self._along(range(len(axes))[get("axis", -1) :], shape)
        require(name in _BY_IMAGE and len(self.node.output) == 1)
        return self._along(range(1, len(axes)), shape)

    def _along(self, changed: Sequence[int], shape: Sequence[int]) -> list[Axis]:
        """The operator works along these axes, and alike at each place on the others."""
        require(not any(is_padded(self.axes[n]) for n in changed))
        return self._shifted(changed, shape)

    def _shifted(self, changed: Iterable[int], shape: Sequence[int]) -> list[Axis]:
        """Along these axes no item needs a later one, so as many as before are padding."""
        axes = list(self.axes)
        for n in changed:
            axes[n] = axis_of_sizes(leading(self.axes[n]) + shape[n] - self.operands[0].shape[n])
        return axes

    def _sliced(self, shape: Sequence[int]) -> list[Axis]:
        starts, ends = self.numbers(1), self.numbers(2)
        listed, steps = self._list(3) or range(len(starts)), self._list(4) or [1] * len(starts)
        for n, *bounds, step in zip(listed, starts, ends, steps, strict=True):
            size: Sizes = leading(self.axes[n])
            if step < 0:
                require(not is_padded(self.axes[n]) and all(np.ptp(at) == 0 for at in bounds))
                self.axes[n] = axis_of_sizes(shape[n])
                continue
            start, end = (np.clip(at + size * (at < 0), 0, size) for at in bounds)
            require(start == start[-1])
            self.axes[n] = axis_of_sizes(np.maximum(0, ceil_div(end - start, step)))
        return self.axes

    def _combined(self) -> list[int]:
        rank, get = len(self.axes), self.attributes.get
        if self._name in _SOFTMAXES and self._opset < SOFTMAX_OF_ONE_AXIS:
            return list(range(rank)[get("axis", 1) :])
        if not self._name.startswith("Reduce"):
            return [get("axis", -1 if self._name in _SOFTMAXES else 0) % rank]
        every = () if get("noop_with_empty_axes") else range(rank)
        return [axis % rank for axis in self._list(1, "axes") or every]

    def _labels(self) -> tuple[list[list[str]], list[str]]:
        """The product, as for an einsum."""
        ranks, get = [len(padded.axes) for padded in self.padded], self.attributes.get
        if self._name == "Einsum":
            return einsum_labels(get("equation", ""), ranks)
        a = "k" if ranks[0] == 1 else "...km" if get("transA") else "...mk"
        w = "k" if ranks[1] == 1 else "...nk" if get("transB") else "...kn"
        return einsum_labels(f"{a},{w}", ranks[:2])

    def _list(self, n: int, attribute: str = "") -> list[Any]:
        """An operand that is the same in every case, or the attribute that it once was."""
        if n >= len(self.operands) or self.operands[n] is None:
            return list(self.attributes.get(attribute, ()))
        require(self.padded[n].numbers is None)
        return list(self.numbers(n).ravel())
