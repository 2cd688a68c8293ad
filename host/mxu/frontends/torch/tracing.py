"""From one of dynamo's graphs, or a whole module, to core ATen operators for some shapes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._pytree import tree_leaves

from mxu.frontends.torch.aten import Interpreter, spliced, traced
from mxu.frontends.torch.caches import Length
from mxu.frontends.torch.padding import size_of
from mxu.frontends.torch.withholding import is_resident
from mxu.runtime.compiled import PaddingReaches

_aten = torch.ops.aten


class Same(NamedTuple):
    """A result that is one of the arguments itself."""

    argument: int


class Computed(NamedTuple):
    """A result that is a tensor."""

    dtype: Any
    shape: tuple[int | Length, ...]


class Write(NamedTuple):
    """So many `items` go into an axis of `size`, from the place that an argument gives."""

    argument: int
    items: int
    size: int


@dataclass(frozen=True)
class Trace:
    """A graph of core ATen operators, for some shapes.

    Attributes:
        aten: It takes the caches' length if any size grows with that, and then the arguments that
            are tensors. It gives the `Computed` results, and then the `mutated` arguments.
        guards: What must hold of that length, as sympy's expressions.
    """

    aten: Any
    results: Sequence[Any]
    mutated: Sequence[int]
    writes: Sequence[Write]
    grows: bool
    guards: Sequence[Any]

    def holds_at(self, length: int) -> bool:
        return all(x.xreplace(dict.fromkeys(x.free_symbols, length)) for x in self.guards)


def trace(
    module: Any,
    attributes: Sequence[Any],
    args: Sequence[Any],
    length: int,
    sizes: Mapping[int, Any],
) -> Trace:
    """The last `args` stand for the nodes in `attributes`. `sizes` are as `growing_sizes` gave."""
    numbers = [n for n, x in enumerate(args) if isinstance(x, torch.Tensor)]
    mode, inputs = _fakes([_blank(args[n]) for n in numbers], [*map(sizes.get, numbers)], length)
    aten, results = _in_pieces(module, attributes, args, sizes, inputs, mode) or _as_a_whole(
        module, attributes, args, sizes, inputs, mode
    )
    holders = aten.graph.find_nodes(op="placeholder")[bool(sizes) :]
    arguments = dict(zip(holders, numbers, strict=True))
    mutated = [arguments[x] for x in _returning_changes(aten.graph)]
    guards = [guard.expr for guard in mode.shape_env.guards] if sizes else []
    if sizes and not inputs[0].node.expr.is_Symbol:
        raise PaddingReaches("an operator that needs to know the length")
    return Trace(aten, results, mutated, _writes(aten.graph, arguments), bool(sizes), guards)


def _blank(x: Any) -> Any:
    """To `detach` a tensor that is on the device would read it back."""
    if is_resident(x):
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype)
    return x.detach()


def _fakes(tensors: Sequence[Any], shapes: Sequence[Any], length: int) -> tuple[Any, list[Any]]:
    """Stand-ins with no numbers. If any has a shape that grows, the length comes before them."""
    sizes = ShapeEnv()
    mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=sizes, static_shapes=True)
    if not any(shapes):
        return mode, [mode.from_tensor(x) for x in tensors]
    symbol = sizes.create_symbol(length, ConstantSource("length"), DimDynamic.DYNAMIC)
    items = sizes.create_symintnode(symbol, hint=length)

    def fake(x: Any, shape: Any) -> Any:
        if not shape:
            return mode.from_tensor(x)
        with mode:
            return torch.empty(
                [items + n.extra if isinstance(n, Length) else n for n in shape], dtype=x.dtype
            )

    return mode, [items, *map(fake, tensors, shapes)]


def _as_a_whole(
    module: Any,
    attributes: Sequence[Any],
    args: Sequence[Any],
    sizes: Mapping[int, Any],
    inputs: Sequence[Any],
    mode: Any,
) -> tuple[Any, list[Any]]:
    results: list[Any] = []

    def run(*fakes: Any) -> list[Any]:
        given = _standing_in(args, sizes, fakes, lambda extra: fakes[0] + extra)
        lifted = dict(zip(attributes, given[len(given) - len(attributes) :], strict=True))
        values = Interpreter(module).run(*given, initial_env=lifted)
        changed = {id(x): n for n, x in enumerate(given) if _is_changed(x)}
        results[:] = [Same(changed[id(y)]) if id(y) in changed else _described(y) for y in values]
        return [y for y, x in zip(values, results, strict=True) if isinstance(x, Computed)]

    return traced(run, inputs, mode), results


def _in_pieces(
    module: Any,
    attributes: Sequence[Any],
    args: Sequence[Any],
    sizes: Mapping[int, Any],
    inputs: Sequence[Any],
    mode: Any,
) -> tuple[Any, list[Any]] | None:
    aten = torch.nn.Module()
    aten.graph = graph = torch.fx.Graph()

    def holding(value: Any) -> Any:
        node = (
            graph.placeholder("x") if any(value is x for x in inputs) else graph.call_function(int)
        )
        node.meta["val"] = value
        return node

    holders = list(map(holding, inputs))
    given = _standing_in(
        args, sizes, holders, lambda extra: holding(inputs[0] + extra) if extra else holders[0]
    )
    sources = [*module.graph.find_nodes(op="placeholder"), *attributes]
    if (values := spliced(module, dict(zip(sources, given, strict=True)), aten, mode)) is None:
        return None
    results = [_described(y.meta["val"]) if isinstance(y, torch.fx.Node) else y for y in values]
    graph.output([y for y, x in zip(values, results, strict=True) if isinstance(x, Computed)])
    graph.eliminate_dead_code()
    return aten, results


def _standing_in(
    args: Sequence[Any],
    sizes: Mapping[int, Any],
    inputs: Sequence[Any],
    longer: Callable[[int], Any],
) -> list[Any]:
    """The arguments, with the trace's `inputs` for tensors, and `longer` for each `Length`."""
    tensors = iter(inputs[bool(sizes) :])
    return [
        next(tensors)
        if isinstance(x, torch.Tensor)
        else longer(sizes[n].extra)
        if n in sizes
        else x
        for n, x in enumerate(args)
    ]


def _is_changed(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and bool(torch._functionalize_has_data_mutation(x))


def _described(y: Any) -> Any:
    if isinstance(y, torch.Tensor):
        return Computed(y.dtype, tuple(n if isinstance(n, int) else _size(n) for n in y.shape))
    return size_of(y) if isinstance(y, torch.SymInt | torch.SymFloat | torch.SymBool) else y


def _size(size: Any) -> Any:
    """One that data sets is left, for the translator to refuse by its operator's name."""
    return size_of(size) if size.node.has_hint() else size


def _returning_changes(graph: Any) -> list[Any]:
    """Make outputs of the copies that end a functional graph. Returns the inputs that they set."""
    output, copies = (
        graph.output_node(),
        graph.find_nodes(op="call_function", target=_aten.copy_.default),
    )
    targets, values = ([node.args[n] for node in copies] for n in (0, 1))
    output.args = ([*tree_leaves(output.args), *values],)
    for node in copies:
        graph.erase_node(node)
    return targets


def _writes(graph: Any, arguments: Mapping[Any, int]) -> list[Write]:
    """One of each kind, as reading its argument may take a trip to the device."""
    found: dict[tuple[int, int], Write] = {}
    for node in graph.find_nodes(op="call_function", target=_aten.index_copy.default):
        x, axis, index, _ = node.args
        count, size = 1, x.meta["val"].shape[axis] if x.meta["val"].ndim else 1
        if index.target is _aten.add.Tensor and not index.kwargs:
            steps, first = sorted(index.args, key=lambda each: each in arguments)
            if getattr(steps, "target", None) is _aten.arange.start_step and steps.args[0] == 0:
                count, index = steps.args[1], first if len(steps.args) == 2 else None
        if index in arguments and isinstance(count, int) and isinstance(size, int):
            found.setdefault((count, size), Write(arguments[index], count, size))
    return list(found.values())
