"""The one table of operators, from which translation, docs and tests all follow."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mxu.frontends.refusals import Unsupported
from mxu.ir.fixed_point import Quantized
from mxu.runtime.interface import is_whole

Translator = TypeVar("Translator", bound=Callable[..., Any])


class OnnxOp(NamedTuple):
    """One use of an operator: the dtypes of its first input and output, and its outputs' number.

    `quantized` has, by position, what those inputs were that DequantizeLinear made.
    """

    opset: int
    source: np.dtype[Any]
    dtype: np.dtype[Any]
    outputs: int
    precision: str
    quantized: Mapping[int, Quantized]

    def require_floats(self) -> None:
        if is_whole(self.source):
            raise Unsupported("integers")


@dataclass(frozen=True)
class Operator:
    """How one ONNX operator is translated, and which of its uses are supported.

    Attributes:
        translate: Takes an `OnnxOp`, the inputs by position, and the attributes by name, so that
            what was an attribute in an old opset and is an input now is one parameter. It returns a
            tensor, an array or a `Quantized` for each output. With none, the operator's ONNX
            function is inlined.
        static: The positions of the inputs that must be known. They are passed as Python's values.
        only: The values that are supported, for those attributes that have others.
        folds: With only constants for inputs, it is left to onnxruntime.
        elementwise: Each item of a result follows from that item of the inputs, as they broadcast.
        exact_integers: It cannot take a constant integer that fp32 would round.
        attributes_of: The function to which `translate` hands the attributes that it does not name.
    """

    translate: Callable[..., Any] | None
    static: Collection[int] = ()
    only: Mapping[str, Collection[object]] = field(default_factory=dict)
    note: str = ""
    folds: bool = True
    elementwise: bool = False
    exact_integers: bool = True
    attributes_of: Callable[..., Any] | None = None

    def check(self, attributes: Mapping[str, object]) -> None:
        for name, value in attributes.items():
            if name in self.only and value not in self.only[name]:
                raise Unsupported(f"{name}={value}")
            if self.translate and name not in self._parameters:
                raise Unsupported(f"the attribute {name}")

    @cached_property
    def _parameters(self) -> Collection[str]:
        functions = filter(None, [self.translate, self.attributes_of])
        return {name for each in functions for name in inspect.signature(each).parameters}


OPERATORS: dict[str, Operator] = {
    "Constant": Operator(None),
    "If": Operator(None, note="the condition must be known when the model is compiled"),
    "RotaryEmbedding": Operator(None, note="expanded by ONNX's definition of it as a function"),
    **dict.fromkeys(
        [
            *("Attention", "CastLike", "Celu", "CenterCropPad", "HardSwish", "Mish"),
            *("MeanVarianceNormalization", "Shrink", "Softsign", "Swish"),
            "ThresholdedRelu",
        ],
        Operator(None, note="expanded by ONNX's definition of it as a function"),
    ),
}


def operator(name: str, **details: Any) -> Callable[[Translator], Translator]:
    def enter(translate: Translator) -> Translator:
        OPERATORS[name] = Operator(translate, **details)
        return translate

    return enter


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} among {rank}")
    return axis % rank
