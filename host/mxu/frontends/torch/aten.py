"""Making a graph of core ATen operators, none of which works in place, from any of PyTorch's."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from mxu.frontends.torch.attention import AS_OUR_ATTENTION
from mxu.frontends.torch.decompositions import decompositions
from mxu.frontends.torch.gradients import batch_norm
from mxu.frontends.torch.introspection import ORIGIN_KEYS, target_name
from mxu.frontends.torch.recurrent import AS_LOOPS

_STAND_INS = {**AS_LOOPS, **AS_OUR_ATTENTION, torch.nn.functional.batch_norm: batch_norm}
_FEWEST_REPEATS = 8  # Of a node, on average. Tracing one alone takes about as long as so many.
_WITHOUT_EFFECT = torch._C._set_grad_enabled, torch._C._log_api_usage_once


class Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    """Running node by node carries each module's name over to the trace."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        return super().call_function(_STAND_INS.get(target, target), args, kwargs)

    def call_method(self, target: str, args: Any, kwargs: Any) -> Any:
        if target == "item" and not isinstance(args[0], torch.Tensor):
            return args[0]
        return super().call_method(target, args, kwargs)


def traced(
    function: Callable[..., Any], inputs: Sequence[Any], mode: Any, table: Any = None
) -> Any:
    """It ends with a `copy_` to each of the fake `inputs` that the function changes."""
    table = table or decompositions()
    for _ in range(2):  # A decomposition may itself work in place.
        with torch.no_grad(), torch.fx.traceback.preserve_node_meta(), mode:
            functional = torch.func.functionalize(function)
            aten = make_fx(_variadic(functional), table)(*inputs)
        aten.graph.eliminate_dead_code()
        if not any(_is_in_place(x) and x.args[0].op != "placeholder" for x in aten.graph.nodes):
            break
        function = Interpreter(aten).run
    return aten


def spliced(module: Any, given: Mapping[Any, Any], target: Any, mode: Any) -> list[Any] | None:
    """Add the operators of `module` to the graph of `target`, tracing like nodes only once.

    So a model's layers cost little after the first. `given` has a number or a node of `target` for
    each input, as the result has for each output. None if it would be no quicker, or if some node
    does more than give a result.
    """
    *nodes, output = (node for node in module.graph.nodes if node not in given)
    nodes = [node for node in nodes if node.target not in _WITHOUT_EFFECT]
    kinds = {(node.target, getattr(node.meta.get("example_value"), "ndim", 0)) for node in nodes}
    if len(nodes) < _FEWEST_REPEATS * len(kinds) or not all(map(_only_gives_a_result, nodes)):
        return None
    values, pieces, table = dict(given), dict[Any, Any](), decompositions()
    interpreter = Interpreter(module)
    for node in nodes:
        arguments = map_arg((node.args, node.kwargs), values.get)
        sources = list[Any]()
        map_arg(arguments, sources.append)
        key = node.target, repr(map_arg(arguments, lambda x: _described(x.meta["val"])))
        if node.target is operator.getitem and isinstance(arguments[0][0], tuple | list):
            values[node] = operator.getitem(*arguments[0])
            continue
        if key not in pieces:

            def run(*inputs: Any, node: Any = node, arguments: Any = arguments) -> Any:
                following = iter(inputs)
                args, kwargs = map_arg(arguments, lambda _: next(following))
                return getattr(interpreter, node.op)(node.target, args, dict(kwargs))

            pieces[key] = traced(run, [_like(x.meta["val"], mode) for x in sources], mode, table)
            if not all(map(_is_plain, pieces[key].graph.nodes)):
                return None
        values[node] = _copied(pieces[key], sources, node, target)
    return list(map_arg(output.args[0], values.get))


def _variadic(function: Callable[..., Any]) -> Callable[..., Any]:
    """`make_fx` would take the names of a function's parameters for those of the inputs."""
    return lambda *args: function(*args)


def _copied(piece: Any, sources: Sequence[Any], source: Any, target: Any) -> Any:
    nodes = list(piece.graph.nodes)
    meta = {key: source.meta[key] for key in ORIGIN_KEYS if key in source.meta}
    new = dict(zip(nodes, sources, strict=False))
    for node in nodes[len(sources) : -1]:
        name = node.target
        if node.op == "get_attr":
            name = f"constant_{len(target.graph.nodes)}"
            setattr(target, name, getattr(piece, node.target))
        args, kwargs = map_arg((node.args, node.kwargs), new.get)
        new[node] = target.graph.create_node(node.op, name, args, kwargs, "x")
        new[node].meta = {**meta, "val": node.meta.get("val")}
    return map_arg(nodes[-1].args[0], new.get)


def _only_gives_a_result(node: Any) -> bool:
    """Named tuples would lose their names."""
    result = node.meta.get("example_value")
    is_sequence = type(result) in (tuple, list)
    is_value = is_sequence or isinstance(result, torch.Tensor | torch.SymInt | int)
    name = target_name(node)
    in_place = name.endswith("_") or name in ("iadd", "imul", "isub", "itruediv")
    return node.op in ("call_function", "call_method") and is_value and not in_place


def _is_plain(node: Any) -> bool:
    """It changes nothing, and no data sets its size."""
    values = tree_leaves(node.meta.get("val"))
    sizes = (n for x in values for n in (x.shape if isinstance(x, torch.Tensor) else [x]))
    symbols = (n for n in sizes if isinstance(n, torch.SymInt | torch.SymFloat | torch.SymBool))
    return not _is_in_place(node) and all(n.node.has_hint() for n in symbols)


def _is_in_place(node: Any) -> bool:
    return "_." in str(node.target)


def _described(x: Any) -> str:
    if isinstance(x, torch.Tensor):
        return f"{x.dtype}{x.shape}{x.stride()}"
    return type(x).__name__ if isinstance(x, tuple | list) else f"{type(x).__name__} {x}"


def _like(x: Any, mode: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return x
    with mode:
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype)
