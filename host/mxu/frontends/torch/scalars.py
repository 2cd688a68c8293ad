"""Python floats that change from call to call, as a scheduled learning rate does.

Dynamo passes each as a tensor whose `item` the graph takes, and so each value would be compiled in.
Where a tensor can stand in its place, the float is sent as one.
"""

import copy
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from mxu.frontends.torch.introspection import target_name

_ARITHMETIC = operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, operator.pow
_TAKE_TENSORS = frozenset(
    {"add", "sub", "mul", "div", "truediv", "iadd", "isub", "imul", "itruediv", "lerp", "fma"}
    | {"foreach_mul", "foreach_div"}
)

Floats = Callable[[Sequence[Any]], list[Any]]


def with_floats_as_inputs(module: Any) -> tuple[Any, Floats]:
    """Dynamo's graph with more arguments, and a function that gives those from the others."""
    if not module.graph.find_nodes(op="call_method", target="item"):
        return module, lambda _: []
    graph = copy.deepcopy(module.graph)
    arguments = graph.find_nodes(op="placeholder")
    formulas: list[Callable[[Sequence[Any]], float]] = []
    for item in graph.find_nodes(op="call_method", target="item"):
        is_float = isinstance(item.meta.get("example_value"), torch.SymFloat)
        if not is_float or (source := item.args[0]) not in arguments or len(source.users) > 1:
            continue
        numbers = _following(item, arguments.index(source))
        uses = [(x, user) for x in numbers for user in x.users if user not in numbers]
        if not all(_takes_a_tensor(user, x) for x, user in uses):
            continue
        for x in dict.fromkeys(x for x, _ in uses):
            with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
                tensor = graph.placeholder(f"{source.name}_{x.name}")
            tensor.meta["example_value"] = source.meta["example_value"]
            formulas.append(numbers[x])
            for user in [user for user in x.users if user not in numbers]:
                _without_alpha(user, x).replace_input_with(x, tensor)
        for x in reversed(numbers):
            graph.erase_node(x)

    def floats(given: Sequence[Any]) -> list[Any]:
        return [torch.tensor(formula(given), dtype=torch.float32) for formula in formulas]

    return torch.fx.GraphModule(module, graph), floats


def _following(item: Any, position: int) -> Mapping[Any, Callable[[Sequence[Any]], float]]:
    """The nodes that Python computes from `item` and constants, each with a function for that."""
    numbers: dict[Any, Any] = {item: lambda given: given[position].item()}

    def formula(node: Any) -> Callable[[Sequence[Any]], float]:
        terms = [numbers.get(x, lambda _, x=x: x) for x in node.args]
        return lambda given: float(node.target(*(term(given) for term in terms)))

    for node in item.graph.nodes:
        sources = node.all_input_nodes
        if node.target in _ARITHMETIC and sources and all(x in numbers for x in sources):
            numbers[node] = formula(node)
    return numbers


def _takes_a_tensor(user: Any, x: Any) -> bool:
    """With one of fp32 and no axes for `x`, it gives the same dtype, and so the same numbers."""
    name = target_name(user).partition(".")[0].strip("_")
    examples = [each.meta.get("example_value") for each in user.all_input_nodes]
    tensors = [y for y in examples if isinstance(y, torch.Tensor)]
    is_fp32 = bool(tensors) and all(y.dtype == torch.float32 for y in tensors)
    if user.kwargs.get("alpha") is x:
        return name in ("add", "sub") and is_fp32 and len(tensors) == len(user.args) == 2
    return name in _TAKE_TENSORS and is_fp32 and x in user.args


def _without_alpha(user: Any, x: Any) -> Any:
    """The node that now takes `x`. An `alpha` must be a number, so it becomes a product."""
    if user.kwargs.get("alpha") is not x:
        return user
    with user.graph.inserting_before(user):
        product = user.graph.call_function(operator.mul, (user.args[1], x))
    product.meta = dict(user.args[1].meta)
    user.update_arg(1, product)
    user.kwargs = {name: value for name, value in user.kwargs.items() if name != "alpha"}
    return product
