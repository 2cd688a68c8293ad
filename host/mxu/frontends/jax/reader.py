"""Reading an MLIR module into plain data."""

import itertools
import re
from typing import Any

import ml_dtypes
import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from numpy.typing import DTypeLike

from mxu.frontends.jax.stablehlo import Block, HloOp, Value
from mxu.support.errors import InputError

_NAMED_DTYPES: dict[str, DTypeLike] = {
    "i1": bool,
    "bf16": ml_dtypes.bfloat16,
    "complex<f32>": "c8",
    "complex<f64>": "c16",
}
_KINDS = {"i": "int", "ui": "uint", "f": "float"}
_RECORDS = {
    "#stablehlo.dot<": stablehlo.DotDimensionNumbers,
    "#stablehlo.conv<": stablehlo.ConvDimensionNumbers,
    "#stablehlo.gather<": stablehlo.GatherDimensionNumbers,
    "#stablehlo.scatter<": stablehlo.ScatterDimensionNumbers,
}


def callee_of(op: Any) -> str | None:
    attribute = {"func.call": "callee", "stablehlo.composite": "decomposition"}.get(op.name)
    return None if attribute is None else str(op.attributes[attribute].value)


class ModuleReader:
    """Reads a module's functions, each when it is first asked for.

    Attributes:
        symbols: The module's functions and meshes, by name.
        sources: The MLIR value for each number.
    """

    def __init__(self, module: Any) -> None:
        self._module = module  # Its operations do not keep it alive.
        ops = (op.operation for op in module.body.operations)
        self.symbols = {op.attributes["sym_name"].value: op for op in ops}
        self.sources: dict[int, Any] = {}
        self._values: dict[Any, Value] = {}
        self._makers: dict[Value, HloOp] = {}
        self._blocks: dict[str, Block] = {}

    def function(self, name: str) -> Block:
        if name not in self._blocks:
            self._blocks[name] = self._block(self.symbols[name].regions[0])
        return self._blocks[name]

    def _block(self, region: Any) -> Block:
        *ops, last = (op.operation for op in region.blocks[0].operations)
        arguments = self._all(region.blocks[0].arguments)
        return Block(arguments, tuple(map(self._op, ops)), self._all(last.operands))

    def _op(self, op: Any) -> HloOp:
        name, callee = op.name.partition(".")[2], callee_of(op)
        attributes = {key: _plain(op.attributes[key]) for key in op.attributes}
        regions = (self.function(callee),) if callee else tuple(map(self._block, op.regions))
        operands = self._all(op.operands)
        read = HloOp(
            attributes["call_target_name"] if name == "custom_call" else name,
            operands,
            self._all(op.results),
            attributes,
            regions,
            () if callee else tuple(dict.fromkeys(itertools.chain(*map(_captured, regions)))),
            getattr(op.location, "name_str", ""),
            op,
            tuple(map(self._makers.get, operands)),
        )
        self._makers |= dict.fromkeys(read.results, read)
        return read

    def _all(self, values: Any) -> tuple[Value, ...]:
        for value in values:
            if value not in self._values:
                number, tensor = len(self._values), value.type
                self._values[value] = Value(number, tuple(tensor.shape), _dtype(tensor))
                self.sources[number] = value
        return tuple(self._values[value] for value in values)


def _captured(block: Block) -> list[Value]:
    own = {*block.arguments, *(value for op in block.ops for value in op.results)}
    used = [*(value for op in block.ops for value in op.operands + op.captured), *block.results]
    return [value for value in used if value not in own]


def _dtype(tensor: Any) -> np.dtype[Any]:
    name = str(tensor.element_type)
    if name in _NAMED_DTYPES:
        return np.dtype(_NAMED_DTYPES[name])
    if match := re.fullmatch(r"(i|ui|f)(8|16|32|64)", name):
        return np.dtype(f"{_KINDS[match[1]]}{match[2]}")
    raise InputError(f"numbers of type {name} are not supported; use float32 or bfloat16")


def _plain(attribute: Any) -> Any:
    """An enumeration becomes its case's name. Elements that numpy cannot read become None."""
    if isinstance(attribute, ir.DenseElementsAttr):
        return None if str(attribute.type.element_type) == "index" else _elements(attribute)
    if isinstance(attribute, ir.DenseI64ArrayAttr | ir.DenseBoolArrayAttr):
        return list(attribute)
    if isinstance(attribute, ir.ArrayAttr):
        return [_plain(item) for item in attribute]
    if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.StringAttr):
        return attribute.value
    text = str(attribute)
    for prefix, record in _RECORDS.items():
        if text.startswith(prefix):
            return record(attribute)
    case = re.fullmatch(r"#stablehlo<\w+ (\w+)>", text)
    return case[1] if case else text


def _elements(attribute: Any) -> Any:
    dtype, shape = _dtype(attribute.type), tuple(attribute.type.shape)
    if attribute.is_splat and dtype.kind != "c":
        return np.broadcast_to(np.array(attribute.get_splat_value().value).astype(dtype), shape)
    if dtype.kind in "iuf" and dtype != np.float16:
        return np.array(attribute, dtype).reshape(shape)
    return None
