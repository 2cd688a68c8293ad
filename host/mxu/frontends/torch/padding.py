"""From a graph whose sizes grow with a cache to one of fixed sizes, which serves every length.

Each axis that grows is padded to the capacity, and the length becomes an input. Wherever numbers
along such an axis meet, the padding is masked. An operator that has no rule here raises.
"""

import math
import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from mxu.frontends.torch.caches import Length
from mxu.frontends.torch.introspection import aten_name
from mxu.runtime.compiled import PaddingReaches

aten = torch.ops.aten
_SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
_MOVING = {"_to_copy", "alias", "clone", "expand", "permute", "squeeze", "unsqueeze", "view"}
_FILLING = {"full", "full_like"}
_IDENTITIES = {
    "_log_softmax": -math.inf,
    "_softmax": -math.inf,
    "amax": -math.inf,
    "any": 0,
    "sum": 0,
}
_ALONG = {*_IDENTITIES, "amin", "mean", "select", "index_select"}


def size_of(size: Any) -> int | Length:
    if not isinstance(size, _SYMBOLIC):
        return int(size)
    extra, rest = size.node.expr.as_coeff_Add()
    if not isinstance(size, torch.SymInt) or not (rest.is_Symbol or rest == 0):
        raise PaddingReaches(f"a size of {size}")
    return Length(int(extra)) if rest.is_Symbol else int(extra)


def padded(module: Any, capacity: int) -> Any:
    """The first input of `module` is the length. That of the result is a tensor that holds it."""
    constants = {
        x.target: getattr(module, x.target) for x in module.graph.find_nodes(op="get_attr")
    }
    return SimpleNamespace(graph=_Padder(capacity).copy(module.graph), **constants)


class _Padder:
    def __init__(self, capacity: int) -> None:
        self._capacity, self._graph = capacity, torch.fx.Graph()
        self._new: dict[Any, Any] = {}
        self._made: dict[tuple[Any, ...], Any] = {}
        self._meta: dict[str, Any] = {}
        self._zeros: set[Any] = set()  # Their padding holds zeros,
        self._counting: set[Any] = set()  # and these hold only places, from 0.

    def copy(self, graph: Any) -> Any:
        length, *nodes, output = graph.nodes
        self._length = self._graph.placeholder(length.name)
        self._length.meta["val"] = _blank((), torch.int64)
        for node in nodes:
            self._meta = node.meta
            if isinstance(node.meta.get("val"), _SYMBOLIC):
                continue
            if node.op != "call_function" or not _grows(node):
                self._new[node] = self._plain(node)
                self._zeros |= {node} if node.op == "placeholder" else set()
            else:
                self._new[node] = self._padded(node, aten_name(node))
            self._follow(node)
        self._graph.output(tree_map_only(torch.fx.Node, self._new.get, output.args[0]))
        return self._graph

    def _follow(self, node: Any) -> None:
        name, x = aten_name(node), next(iter(node.args), None)
        adds_nothing = name == "add" and node.args[1] == 0
        if name in _MOVING or adds_nothing:
            for nodes in self._zeros, self._counting:
                nodes |= {node} if x in nodes else set()
        elif name == "arange" and node.args[:-2] in ((), (0,)) and node.args[0] == 0:
            self._counting.add(node)

    def _padded(self, node: Any, name: str) -> Any:
        x = node.args[0]
        if name == "view" and _between(_shape(x)) != _between(_shape(node)):
            raise PaddingReaches(name)
        if name in _MOVING or node.target is operator.getitem:
            return self._plain(node)
        if name in _FILLING and not isinstance(node.args[1], torch.fx.Node):
            return self._plain(node)
        if torch.Tag.pointwise in getattr(node.target, "tags", ()):
            return self._plain(node, [self._value(each) for each in node.args])
        if name in _ALONG:
            return self._along(node, name, *node.args[:2])
        if rule := getattr(self, f"_{name}_rule", None):
            return rule(node, *node.args)
        raise PaddingReaches(name)

    def _along(self, node: Any, name: str, x: Any, dims: Any = None) -> Any:
        shape = _shape(x)
        axes = [dims] if isinstance(dims, int) else dims or range(len(shape))
        growing = [axis for axis in axes if isinstance(shape[axis], Length)]
        if name == "select" and _is_length(index := node.args[2]) and not growing:
            row = self._taken(x, dims, _size(index), 1)
            return self._emit(aten.view.default, (row, [-1]), self._shape(node), _dtype(x))
        if any(map(_grows_itself, tree_leaves(node.args[1:]))):
            raise PaddingReaches(name)
        if growing and name not in _IDENTITIES:
            raise PaddingReaches(name)
        new = self._new[x]
        for axis in growing:
            new = self._masked(new, axis, shape[axis], _IDENTITIES[name])
        self._zeros |= {node} if name == "_softmax" and growing else set()
        return self._plain(node, [new, *map(self._argument, node.args[1:])])

    def _bmm_rule(self, node: Any, a: Any, w: Any) -> Any:
        if not isinstance(depth := _shape(a)[-1], Length):
            return self._plain(node)
        operands = (
            self._new[x] if x in self._zeros else self._masked(self._new[x], axis, depth, 0)
            for x, axis in ((a, -1), (w, -2))
        )
        return self._plain(node, list(operands))

    _mm_rule = _bmm_rule

    def _cat_rule(self, node: Any, parts: Sequence[Any], axis: int = 0) -> Any:
        first, *rest = (_shape(x)[axis] for x in parts)
        if any(isinstance(size, Length) for size in rest):
            raise PaddingReaches("cat")
        if not isinstance(first, Length):
            return self._plain(node)
        if any(_dtype(x) != _dtype(node) for x in parts):
            raise PaddingReaches("cat of several dtypes")
        whole, extra = self._new[parts[0]], first.extra
        for x, count in zip(parts[1:], rest, strict=True):
            assert isinstance(count, int)
            args = whole, axis, self._places(Length(extra), count), self._new[x]
            whole = self._emit(aten.index_copy.default, args, self._shape(node), _dtype(node))
            extra += count
        self._zeros |= {node} if parts[0] in self._zeros else set()
        return whole

    def _arange_rule(self, node: Any, start: Any, end: Any, step: Any = 1) -> Any:
        (count,), first = _shape(node), _size(start)
        if step != 1 or _dtype(node) != torch.int64:
            raise PaddingReaches("arange")
        if isinstance(first, Length) and isinstance(count, int):
            return self._places(first, count)
        if isinstance(first, Length):
            raise PaddingReaches("arange")
        return self._plain(node, [first, first + self._capacity])

    def _slice_rule(
        self, node: Any, x: Any, axis: int = 0, start: Any = 0, end: Any = None, step: Any = 1
    ) -> Any:
        before, after, first = _shape(x)[axis], _shape(node)[axis], _size(start or 0)
        if isinstance(before, int) and not any(map(_is_length, (start, end, step))):
            return self._plain(node)
        if step == 1 and isinstance(first, Length) and isinstance(after, int):
            return self._taken(x, axis, first, after)
        if step != 1 or first != 0:
            raise PaddingReaches("slice")
        self._zeros |= {node} if before == after and x in self._zeros else set()
        have, wanted = self._shape(x)[axis], self._shape(node)[axis]
        widths = [0, 0] * (len(_shape(x)) - 1 - axis % len(_shape(x))) + [0, wanted - have]
        args = self._new[x], widths
        return self._emit(aten.constant_pad_nd.default, args, self._shape(node), _dtype(x))

    def _index_rule(self, node: Any, x: Any, indices: Sequence[Any]) -> Any:
        """Padding in an index must stay in range, and no index may count from a padded end."""
        for size, index in zip(_shape(x), indices, strict=False):
            grows = isinstance(size, Length)
            matters = index is not None and (grows or _grows_itself(index))
            if matters and not (grows and index in self._counting):
                raise PaddingReaches("index")
        return self._plain(node)

    def _taken(self, x: Any, axis: int, first: Any, count: int) -> Any:
        shape = list(self._shape(x))
        shape[axis] = count
        args = self._new[x], axis, self._places(first, count)
        return self._emit(aten.index_select.default, args, shape, _dtype(x))

    def _masked(self, x: Any, axis: int, length: Any, fill: Any) -> Any:
        val = x.meta["val"]
        shape = (self._capacity, *[1] * (val.ndim - 1 - axis % val.ndim))
        places = self._shared(aten.arange.start_step, (0, self._capacity), shape[:1])
        real = self._shared(aten.lt.Tensor, (places, self._number(length)), shape[:1], torch.bool)
        real = self._shared(aten.view.default, (real, shape), shape, torch.bool)
        if fill and not val.dtype.is_floating_point and val.dtype != torch.bool:
            raise PaddingReaches("a maximum of integers")
        fill = fill if val.dtype.is_floating_point else 0
        other = self._shared(aten.full.default, ((), fill), (), val.dtype, dtype=val.dtype)
        return self._shared(aten.where.self, (real, x, other), val.shape, val.dtype)

    def _places(self, first: Length, count: int) -> Any:
        places = self._shared(aten.arange.start_step, (0, count), (count,))
        return self._shared(aten.add.Tensor, (places, self._number(first)), (count,))

    def _number(self, length: Length) -> Any:
        """The clamp changes nothing, but shows that no sum can overflow."""
        known = self._shared(aten.clamp.default, (self._length, 0, self._capacity), ())
        return self._shared(aten.add.Tensor, (known, length.extra), ()) if length.extra else known

    def _value(self, x: Any) -> Any:
        return (
            self._number(size)
            if _is_length(x) and isinstance(size := _size(x), Length)
            else self._argument(x)
        )

    def _argument(self, x: Any) -> Any:
        def new(node: Any) -> Any:
            return self._new[node] if node in self._new else self._fixed(_size(node))

        return torch.fx.map_arg(x, new)

    def _plain(self, node: Any, args: Sequence[Any] | None = None) -> Any:
        if any(map(_is_length, tree_leaves(node.kwargs))):
            raise PaddingReaches(aten_name(node))
        args = self._argument(node.args) if args is None else tuple(args)
        new = self._graph.create_node(
            node.op, node.target, args, self._argument(node.kwargs), node.name
        )
        val = tree_map_only(torch.Tensor, self._like, node.meta.get("val"))
        new.meta = {**node.meta, "val": val}
        return new

    def _shared(
        self, op: Any, args: Any, shape: Any, kind: Any = torch.int64, **kwargs: Any
    ) -> Any:
        if (key := (op, args, kind)) not in self._made:
            self._made[key] = self._emit(op, args, shape, kind, **kwargs)
        return self._made[key]

    def _emit(self, op: Any, args: Any, shape: Any, kind: Any, **kwargs: Any) -> Any:
        new = self._graph.call_function(op, tuple(args), kwargs)
        new.meta = {**self._meta, "val": _blank(shape, kind)}
        return new

    def _like(self, x: Any) -> Any:
        return _blank([self._fixed(size_of(size)) for size in x.shape], x.dtype)

    def _shape(self, node: Any) -> tuple[int, ...]:
        return tuple(map(self._fixed, _shape(node)))

    def _fixed(self, size: int | Length) -> int:
        return self._capacity if isinstance(size, Length) else size


def _blank(shape: Sequence[int], dtype: Any) -> Any:
    return torch.empty(tuple(shape), dtype=dtype, device="meta")


def _dtype(node: Any) -> Any:
    return node.meta["val"].dtype


def _shape(node: Any) -> tuple[int | Length, ...]:
    return tuple(map(size_of, node.meta["val"].shape))


def _size(x: Any) -> int | Length:
    return size_of(x.meta["val"] if isinstance(x, torch.fx.Node) else x)


def _is_length(x: Any) -> bool:
    is_number = isinstance(x, torch.fx.Node) and isinstance(x.meta.get("val"), _SYMBOLIC)
    return is_number and isinstance(_size(x), Length)


def _grows_itself(x: Any) -> bool:
    values = tree_leaves(x.meta.get("val")) if isinstance(x, torch.fx.Node) else []
    sizes = (size for y in values if isinstance(y, torch.Tensor) for size in y.shape)
    return _is_length(x) or any(isinstance(size_of(size), Length) for size in sizes)


def _grows(node: Any) -> bool:
    return any(map(_grows_itself, [node, *node.all_input_nodes]))


def _between(shape: Sequence[int | Length]) -> list[int | Length]:
    """The axes that grow, and the items in all those between. A view must keep these."""
    runs, items = list[int | Length](), 1
    for size in shape:
        if isinstance(size, Length):
            runs, items = [*runs, items, size], 1
        else:
            items *= size
    return [*runs, items]
