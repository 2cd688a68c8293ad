"""A graph's nodes, to and from the description."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxu.ir.indexing import Gather
from mxu.ir.layout import Axis
from mxu.ir.tensor import HostResult, Kind, Node, Place, Shift, Tensor, Update, in_order
from mxu.runtime.interface import DTYPES, listed
from mxu.runtime.onnx.fallback import Fallback
from mxu.runtime.stored.fields import Json, Tensors, factors, flat, host_call, require, typed, whole
from mxu.spec.operands import check_size
from mxu.support.errors import InputError

OPERATIONS = {op.name.lower(): op for op in Kind if op is not Kind.EXCHANGE}
"""A test holds these names to the manual, so that renaming a kind cannot change the format."""


class NodeWriter:
    """Describes the nodes that `ends` need, as `nodes`, and gathers their `tensors`."""

    def __init__(self, ends: Sequence[Tensor]) -> None:
        nodes = in_order(ends)
        calls = [node.value.call for node in nodes if node.op is Kind.HOST]
        if foreign := [x.name for x in calls if not isinstance(x, Gather | Fallback)]:
            raise InputError(
                f"the model cannot be saved, as it needs its framework to run "
                f"{listed(dict.fromkeys(foreign))} on the host"
            )
        self.tensors: Tensors = {}
        self._numbers = {node: n for n, node in enumerate(nodes)}
        self._calls = {id(call): n for n, call in enumerate(calls)}
        self._names: dict[int, str] = {}
        self.nodes = [
            {
                "op": node.op.name.lower(),
                "size": int(node.size),
                "dtype": node.dtype.name,
                "layer": node.layer,
                "operands": list(map(self.view, node.operands)),
                "value": self._value(node.op, node.value),
            }
            for node in nodes
        ]

    def view(self, x: Tensor) -> Json:
        axes = list(map(_pairs, x.axes))
        return {"node": self._numbers[x.node], "offset": int(x.offset), "axes": axes}

    def kept(self, values: NDArray[Any]) -> str:
        """The name of a tensor, which the file holds once."""
        require(values.dtype.name in DTYPES, f"a constant of {values.dtype} cannot be saved")
        values = np.asarray(values, order="C")  # The library copies memory as it lies.
        name = self._names.setdefault(id(values), f"constant.{len(self._names)}")
        self.tensors[name] = values
        return name

    def _value(self, op: Kind, value: Any) -> Any:
        match op:
            case Kind.CONSTANT:
                return self.kept(value)
            case Kind.HOST:
                call = value.call
                common = {
                    "call": self._calls[id(call)],
                    "name": call.name,
                    "result": value.position,
                }
                if isinstance(call, Gather):
                    return {"kind": "gather", **common, "wraps": call.wraps}
                model = self.kept(np.frombuffer(call.model, np.uint8))
                return {"kind": "onnx", **common, "model": model, "shapes": call.shapes}
            case Kind.ASSEMBLE:
                return list(map(_place_json, value))
            case Kind.OFFSET:
                return _shift_json(value)
            case Kind.UPDATE:
                shifts = list(map(_shift_json, value.shifts))
                return {"place": _place_json(value.place), "shifts": shifts}
        return int(value) if isinstance(value, np.integer) else value


class NodeReader:
    """Makes the nodes. This checks types and calls to the host; `ir.verify` checks the rest."""

    def __init__(self, nodes: Sequence[Json], tensors: Tensors) -> None:
        self._tensors = tensors
        self._nodes: list[Node] = []
        self._calls: dict[int, tuple[Sequence[Tensor], Any]] = {}
        for node in nodes:
            op, size, dtype = OPERATIONS[node["op"]], whole(node["size"]), DTYPES[node["dtype"]]
            operands = tuple(map(self.view, typed(list, node["operands"])))
            if op is Kind.HOST:
                value = self._host_result(node["value"], operands, size)
            else:
                value = self._value(op, node["value"])
            self._nodes.append(Node(op, size, operands, dtype, value, typed(str, node["layer"])))

    def view(self, view: Json) -> Tensor:
        require(whole(view["node"]) < len(self._nodes), "a node is read before it is made")
        axes = tuple(map(factors, typed(list, view["axes"])))
        return Tensor(self._nodes[view["node"]], whole(view["offset"]), axes)

    def _value(self, op: Kind, value: Any) -> Any:
        match op:
            case Kind.CONSTANT:
                return flat(self._tensors, value)
            case Kind.ASSEMBLE:
                return tuple(map(_place, typed(list, value)))
            case Kind.OFFSET:
                return _shift(value)
            case Kind.UPDATE:
                return Update(_place(value["place"]), tuple(map(_shift, value["shifts"])))
        return value if value is None or isinstance(value, str) else whole(value)

    def _host_result(self, value: Json, operands: Sequence[Tensor], size: int) -> HostResult:
        if (number := whole(value["call"])) not in self._calls:
            made = host_call(value, self._tensors, [x.shape for x in operands])
            self._calls[number] = operands, made
        first, (call, shapes) = self._calls[number]
        position = whole(value["result"])
        require(operands == first and size == math.prod(shapes[position]), "a call's nodes differ")
        check_size(size, "a result of the host")
        return HostResult(call, position)


def _pairs(axis: Axis) -> list[list[int]]:
    return [[int(factor.size), int(factor.stride)] for factor in axis]


def _place_json(place: Place) -> Json:
    return {"offset": int(place.offset), "factors": _pairs(place.factors)}


def _place(place: Json) -> Place:
    return Place(whole(place["offset"]), factors(place["factors"]))


def _shift_json(shift: Shift) -> Json:
    return {"first": int(shift.first), "step": int(shift.step), "limit": int(shift.limit)}


def _shift(shift: Json) -> Shift:
    return Shift(whole(shift["first"]), typed(int, shift["step"]), whole(shift["limit"]))
