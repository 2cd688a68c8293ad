"""Finding attention's caches in one of dynamo's graphs, by what the graph does with them."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from mxu.frontends.torch.introspection import target_name
from mxu.support.integers import ceil_div

_JOINING = torch.cat, torch.concat, torch.concatenate
_BLANK = {"empty", "full", "zeros"}
_LEAST_CAPACITY, _CAPACITY_STEP = 1024, 32
_SHARE_OF_MEMORY = 1 / 4


class Length(NamedTuple):
    """A size that grows with the caches: as many items as they have so far, and `extra` more."""

    extra: int


class Append(NamedTuple):
    """A result that is the argument numbered `source`, or else nothing, with some items more."""

    axis: int
    source: int | None


class Caches(NamedTuple):
    """By their positions among the results. Those that are `filled` start blank, at full size."""

    appended: Mapping[int, Append] = {}
    filled: frozenset[int] = frozenset()


def caches_in(graph: Any, arguments: Sequence[Any]) -> Caches:
    """A cache is a result that a graph with a softmax also uses, after it has written to it."""
    names = {target_name(node).lower() for node in graph.nodes if node.op.startswith("call")}
    if not any("softmax" in name or "attention" in name for name in names):
        return Caches()
    appended, filled = {}, set()
    for position, node in enumerate(graph.output_node().args[0]):
        if getattr(_example(node), "ndim", 0) < 3 or len(node.users) < 2:
            continue
        if node.target in _JOINING:
            first, axis = node.args[0][0], (*node.args[1:], node.kwargs.get("dim", 0))[0]
            source = arguments.index(first) if first in arguments else None
            is_empty = any(isinstance(n, int) and not n for n in _example(first).shape)
            if is_empty or source is not None:
                appended[position] = Append(
                    axis % _example(node).ndim, None if is_empty else source
                )
        elif _BLANK & {*target_name(node).split("_")} and any(_writes(x, node) for x in node.users):
            filled.add(position)
    return Caches(appended, frozenset(filled))


def growing_sizes(
    caches: Caches, graph: Any, arguments: Sequence[Any], args: Sequence[Any]
) -> tuple[int, dict[int, Any]] | None:
    """The caches' length; and by number, the shapes and integers in which a `Length` stands.

    None until dynamo has seen the length change. The sizes that grow are those that dynamo lets
    vary, and that are from the caches' length to what it will be after this call.
    """
    sources = {x.source: x.axis for x in caches.appended.values() if x.source is not None}
    if not sources or len(sources) < len(caches.appended):
        return None
    seen = [_example(node) for node in arguments]
    lengths = {args[n].shape[axis] for n, axis in sources.items()}
    if len(lengths) > 1 or any(isinstance(seen[n].shape[axis], int) for n, axis in sources.items()):
        return None
    (length,) = lengths
    others = {
        str(size)
        for n, axis in sources.items()
        for at, size in enumerate(seen[n].shape)
        if at != axis
    }
    values = {
        str(x): given for x, given in zip(seen, args, strict=True) if isinstance(x, torch.SymInt)
    }
    position, (axis, _) = next(iter(caches.appended.items()))
    grown = _example(graph.output_node().args[0][position]).shape[axis].node.expr
    end = grown.subs({symbol: values.get(symbol.name, symbol) for symbol in grown.free_symbols})
    end = int(end) if end.is_Integer else length + 1

    def size(symbol: Any, real: int) -> Any:
        varies = isinstance(symbol, torch.SymInt) and str(symbol) not in others
        return Length(real - length) if varies and length <= real <= end else real

    sizes: dict[int, Any] = {}
    for n, (symbols, x) in enumerate(zip(seen, args, strict=True)):
        if isinstance(symbols, torch.SymInt) and isinstance(found := size(symbols, x), Length):
            sizes[n] = found
        elif isinstance(x, torch.Tensor) and symbols is not None:
            shape = tuple(map(size, symbols.shape, x.shape))
            sizes |= {n: shape} if any(isinstance(each, Length) for each in shape) else {}
    return (length, sizes) if sources.keys() <= sizes.keys() else None


def capacity_for(length: int, bytes_each: int, memory_bytes: int) -> int:
    """How many items to make room for, which is more than `length`."""
    ample = max(_LEAST_CAPACITY, 1 << length.bit_length())
    affordable = int(_SHARE_OF_MEMORY * memory_bytes) // bytes_each // _CAPACITY_STEP
    least = ceil_div(length + 1, _CAPACITY_STEP)
    return min(ample, _CAPACITY_STEP * max(affordable, least))


def _example(node: Any) -> Any:
    return getattr(node, "meta", {}).get("example_value")


def _writes(user: Any, node: Any) -> bool:
    in_place = user.target is operator.setitem or target_name(user).endswith("_")
    return bool(in_place and user.args and user.args[0] is node)
