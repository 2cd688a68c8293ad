"""What a name in an ONNX graph stands for while it is translated."""

from collections.abc import Iterable, MutableMapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxu.frontends.importer import fits
from mxu.ir.fixed_point import Quantized
from mxu.ir.guards import LARGEST_INTEGER
from mxu.ir.primitives import known
from mxu.ir.tensor import Tensor
from mxu.runtime.compiled import as_dtype
from mxu.support.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Traced:
    """Numbers that are known only at run time. All others are numpy's arrays.

    Attributes:
        sources: The model's inputs on whose values these depend.
        pinned: These numbers, if they are few and the model is compiled for its sources' values.
            They are used only where an operator needs a shape or an axis.
        quantized: What DequantizeLinear made them from. A product takes that in their place.
    """

    tensor: Tensor
    dtype: np.dtype[Any]
    sources: frozenset[str]
    pinned: NDArray[Any] | None = None
    quantized: Quantized | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    @property
    def size(self) -> int:
        return self.tensor.size


Value = Traced | NDArray[Any]
Scope = MutableMapping[str, Value | None]
"""None stands for the result of an operator that was refused, and whose shape is not known."""


def peek(value: Value) -> NDArray[Any] | None:
    return value.pinned if isinstance(value, Traced) else value


def value_of(
    result: Tensor | Quantized | NDArray[Any], dtype: np.dtype[Any], operands: Iterable[Value]
) -> Value:
    """What an operator's result stands for, given its declared dtype."""
    if isinstance(result, Quantized):
        real = value_of(result.real, dtype, operands)
        return replace(real, quantized=result) if isinstance(real, Traced) else real
    if not isinstance(result, Tensor):
        return result
    if not result.size:
        return np.zeros(result.shape, dtype)
    if (values := known(result)) is not None:
        if (
            dtype.kind in "iu"
            and values.dtype.kind == "f"
            and not (abs(values) <= LARGEST_INTEGER).all()
        ):
            raise InputError("its result passes 2**24, or has no value")
        return as_dtype(values, dtype)
    sources = frozenset[str]().union(*(x.sources for x in operands if isinstance(x, Traced)))
    return Traced(result, dtype, sources)


def would_round_integers(operands: Sequence[Value]) -> bool:
    """Of constants that meet run-time values. A type's limits only have to stay large."""
    constants = [x for x in operands if not isinstance(x, Traced)]
    whole = [(x, np.iinfo(x.dtype)) for x in constants if x.dtype.kind in "iu"]
    inner = (x[(limits.min < x) & (x < limits.max)] for x, limits in whole)
    return len(constants) < len(operands) and not all(map(fits, inner))
