"""StableHLO's element-wise operators."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from mxu.frontends.jax.stablehlo import Builder, HloOp, Value
from mxu.frontends.refusals import Unsupported
from mxu.ir import arithmetic, composites, division, functions, trigonometry
from mxu.ir.primitives import to_bf16
from mxu.ir.tensor import Tensor

Function = Callable[..., Tensor]

_BF16_BITS, _FP32_BITS = (8, 7), (8, 23)  # Of the exponent, and of the fraction.
_ON_NUMBERS: dict[str, Function] = {
    "abs": arithmetic.absolute,
    "add": arithmetic.add,
    "clamp": lambda low, x, high: arithmetic.clamp(x, low, high),
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "multiply": arithmetic.multiply,
    "negate": arithmetic.negative,
    "select": arithmetic.where,
    "sign": composites.sign,
    "square": lambda x: arithmetic.multiply(x, x),
    "subtract": arithmetic.subtract,
}
_ON_FLOATS: dict[str, Function] = {
    "acos": trigonometry.acos,
    "asin": trigonometry.asin,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "ceil": composites.ceil,
    "cosh": composites.cosh,
    "cosine": trigonometry.cos,
    "divide": arithmetic.divide,
    "erf": functions.erf,
    "erfc": functions.erfc,
    "exponential": arithmetic.exp,
    "exponential_minus_one": composites.expm1,
    "floor": composites.floor,
    "is_finite": composites.is_finite,
    "log": arithmetic.log,
    "log_plus_one": composites.log1p,
    "power": composites.power,
    "remainder": partial(division.remainder, whole=False),
    "round_nearest_afz": composites.round_away,
    "round_nearest_even": composites.round_even,
    "rsqrt": arithmetic.rsqrt,
    "sine": trigonometry.sin,
    "sinh": composites.sinh,
    "sqrt": arithmetic.sqrt,
    "tan": trigonometry.tan,
    "tanh": functions.tanh,
}
_ON_INTEGERS: dict[str, Function] = {
    "divide": division.quotient,
    "remainder": partial(division.remainder, whole=True),
}
_ON_TRUTHS: dict[str, Function] = {
    "add": composites.logical_or,
    "and": composites.logical_and,
    "not": composites.logical_not,
    "or": composites.logical_or,
    "xor": composites.not_equal,
}
_COMPARISONS: dict[str, Function] = {
    "EQ": arithmetic.equal,
    "NE": composites.not_equal,
    "LT": arithmetic.less,
    "LE": arithmetic.less_equal,
    "GT": arithmetic.greater,
    "GE": arithmetic.greater_equal,
}


def _by_type(op: HloOp, *operands: Tensor) -> Tensor:
    dtype = op.operands[-1].dtype
    special = {"b": _ON_TRUTHS, "i": _ON_INTEGERS, "u": _ON_INTEGERS}.get(dtype.kind, _ON_FLOATS)
    if (function := special.get(op.name, _ON_NUMBERS.get(op.name))) is None:
        raise Unsupported(f"of {dtype.name}")
    return function(*operands)


def in_base_two(op: HloOp, values: Mapping[Value, Tensor]) -> Tensor | None:
    """JAX writes exp2 and log2 with log(2), whose rounding would spoil their whole results."""
    inner = op.makers[0] if op.name in ("exponential", "divide") else None
    if not inner or op.result.dtype != np.float32:
        return None
    if (op.name, inner.name) == ("exponential", "multiply"):
        factor, function = inner.operands[0], composites.exp2
    elif (op.name, inner.name) == ("divide", "log"):
        factor, function = op.operands[1], composites.log2
    else:
        return None
    if arithmetic.scalar(values[factor]) == float(np.float32(math.log(2))):
        return function(values[inner.operands[-1]])
    return None


def _compare(op: HloOp, x: Tensor, y: Tensor) -> Tensor:
    if op.attributes.get("compare_type") == "TOTALORDER":
        raise Unsupported("in total order")
    return _COMPARISONS[op["comparison_direction"]](x, y)


def _convert(op: HloOp, x: Tensor) -> Tensor:
    if op.result.dtype == np.bool_:
        return composites.not_equal(x, 0.0)
    if op.result.is_integer and op.operands[0].dtype.kind not in "biu":
        return composites.truncate(x)
    return composites.to_float16(x) if op.result.dtype == np.float16 else x


def _reduce_precision(op: HloOp, x: Tensor) -> Tensor:
    bits = op["exponent_bits"], op["mantissa_bits"]
    if bits not in (_BF16_BITS, _FP32_BITS):
        raise Unsupported("to a format other than bfloat16")
    return to_bf16(x) if bits == _BF16_BITS else x


BUILDERS: dict[str, Builder] = {
    **dict.fromkeys([*_ON_NUMBERS, *_ON_FLOATS, *_ON_INTEGERS, *_ON_TRUTHS], _by_type),
    "compare": _compare,
    "convert": _convert,
    "reduce_precision": _reduce_precision,
}
