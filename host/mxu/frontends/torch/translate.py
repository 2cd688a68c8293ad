"""Walking a graph of core ATen operators, and deciding what runs where."""

import functools
import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import tree_leaves, tree_map_only

from mxu.frontends.importer import HostOperator, Importer, require_exact, typed
from mxu.frontends.refusals import Refusal, Unsupported, refuse, users_line
from mxu.frontends.torch import layers, operators, randomness
from mxu.frontends.torch.introspection import aten_name
from mxu.frontends.torch.selections import without_selections
from mxu.ir import composites
from mxu.ir.primitives import constant
from mxu.ir.tensor import DType, Tensor, layer
from mxu.spec.formats import BFLOAT16
from mxu.support.errors import InputError

_INTEGERS = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
DEVICE_TYPES = torch.float32, torch.float16, torch.bfloat16, torch.bool, *_INTEGERS
_WRITTEN_PRODUCTS = re.compile(
    r"(linalg_)?([ir]?matmul|chain_matmul|(add|b|addb|badd)?mm|einsum|tensordot|inner|multi_dot"
    r"|matrix_power)|(bi)?linear|conv(olution|(_?transpose)?[123]d)|.*attention.*|transformer.*"
    r"|(lstm|gru|rnn(_tanh|_relu)?)(_?cell)?"
)
"""The functions, methods and modules by which a user asks for a product."""


def to_numpy(x: Any) -> NDArray[Any]:
    """`Tensor.numpy` would mark the storage as numpy's for good, which `withholding` heeds."""
    x = x.detach().cpu().resolve_conj().resolve_neg()
    if x.dtype == torch.bfloat16:
        return np.asarray(np.from_dlpack(x.view(torch.int16)).view(BFLOAT16))
    return np.from_dlpack(x)


def to_torch(x: Any, dtype: Any) -> Any:
    values = np.asarray(x)
    wide = np.float32 if values.dtype == BFLOAT16 else None
    return torch.from_numpy(np.array(values, wide, order="C")).to(dtype)


def _run_on_host(node: Any, *arguments: NDArray[Any]) -> list[NDArray[Any]]:
    given = iter(arguments)
    args, kwargs = tree_map_only(
        torch.fx.Node,
        lambda x: to_torch(next(given), x.meta["val"].dtype),
        (node.args, node.kwargs),
    )
    results = tree_leaves(node.target(*args, **kwargs))
    # What only a gradient would need, such as an LSTM's workspace, may be left out.
    return [np.zeros(0, np.float32) if y is None else to_numpy(y) for y in results]


class Options(NamedTuple):
    """As for `load_torch`."""

    allow_host: bool
    precision: str
    int8: bool


class Translator(Importer):
    def __init__(self, options: Options) -> None:
        super().__init__(options.allow_host, options.int8)
        self._precision = options.precision
        self._values: dict[Any, Any] = {}

    def translate(self, module: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
        without_selections(module.graph)
        *nodes, output = module.graph.nodes
        given = iter(inputs)
        for node in nodes:
            if node.op == "placeholder":
                self._values[node] = next(given)
            elif node.op == "get_attr":
                self._values[node] = constant(to_numpy(getattr(module, node.target)))
            elif node.target is operator.getitem:
                self._values[node] = self._values[node.args[0]][node.args[1]]
            else:
                with layer(_layer(node)):
                    results = self._results(node)
                several = isinstance(node.meta["val"], list | tuple)
                self._values[node] = results if several else results[0]
        return self.finish([self._values[node] for node in tree_leaves(output.args)])

    def _results(self, node: Any) -> Sequence[Tensor | None]:
        name, wanted = aten_name(node), tree_leaves(node.meta.get("val"))
        if name == "native_batch_norm" and node.args[3] and node.args[5]:
            raise InputError(
                "this norm's running statistics cannot change under torch.no_grad(); "
                "call model.eval()"
            )
        if randomness.is_blind_draw(node):
            return [randomness.drawn(node, _numpy_type(wanted[0].dtype))]
        if name == "as_strided" or not all(map(_has_fixed_shape, wanted)):
            self.refused[node] = Refusal(name, _line(node), "strides or data set its size")
            refuse(self.refused.values())
        try:
            return self._on_device(node, name, wanted)
        except Unsupported as reason:
            return self.elsewhere(
                node,
                Refusal(f"{name} {reason}".strip(), _line(node)),
                lambda: HostOperator(name, functools.partial(_run_on_host, node)),
                [self._values[x] for x in _sources(node)],
                [(tuple(y.shape), _numpy_type(y.dtype)) for y in wanted],
                folds=torch.Tag.nondeterministic_seeded not in node.target.tags,
            )

    def _on_device(self, node: Any, name: str, wanted: list[Any]) -> list[Tensor | None]:
        if name not in operators.BUILDERS:
            raise Unsupported
        for x in *(source.meta["val"] for source in _sources(node)), *wanted:
            if x.dtype not in DEVICE_TYPES:
                raise Unsupported(f"of {x.dtype}")
        if name == "view" and node.args[0].meta["val"].dtype != wanted[0].dtype:
            raise Unsupported("as another dtype")
        if wanted[0].dtype in _INTEGERS and name not in operators.ON_INTEGERS:
            raise Unsupported("of integers")
        args, kwargs = tree_map_only(torch.fx.Node, self._values.get, (node.args, node.kwargs))
        if name not in ("slice", "slice_scatter"):
            given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor | int)]
            require_exact(x if isinstance(x, Tensor) else constant(x) for x in given)
        if name in layers.PRODUCTS:
            kwargs = {**kwargs, "precision": self._precision_of(node)}
        if name in operators.TOLD_IF_WHOLE:
            kwargs = {**kwargs, "whole": wanted[0].dtype in _INTEGERS}
        if name == "index_put":
            kinds = {x.meta["val"].dtype for x in node.args[1] if x is not None}
            kwargs = {**kwargs, "masked": not kinds.isdisjoint([torch.bool, torch.uint8])}
        built = operators.BUILDERS[name](*args, **kwargs)
        results = built if isinstance(built, list) else [built]
        used = (user.args[1] for user in node.users if user.target is operator.getitem)
        if any(results[n] is None for n in used):
            raise Unsupported("with all its results")
        pairs = zip(results, wanted, strict=True)
        return [y and _typed(name, y.reshape(tuple(x.shape)), x.dtype) for y, x in pairs]

    def _precision_of(self, node: Any) -> str:
        """A product that a decomposition made is no place where the user expects bf16."""
        if tree_leaves(node.meta["val"])[0].dtype == torch.bfloat16:
            return "default"
        _, written = (node.meta.get("source_fn_stack") or [("", "")])[-1]
        name = str(getattr(written, "__name__", written)).partition(".")[0].strip("_")
        return self._precision if _WRITTEN_PRODUCTS.fullmatch(name.lower()) else "highest"


def _typed(name: str, y: Tensor, dtype: Any) -> Tensor:
    converts = name in ("_to_copy", "copy", "full_like")
    if dtype == torch.bool and (converts or name in ("add", "any")):
        return composites.not_equal(y, 0.0)
    if converts and dtype in _INTEGERS and y.node.dtype.kind not in "biu":
        y = composites.truncate(y)
    if converts and dtype == torch.float16:
        y = composites.to_float16(y)
    return typed(y, _numpy_type(dtype), name)


def _numpy_type(dtype: Any) -> DType:
    return to_numpy(torch.zeros(0, dtype=dtype)).dtype


def _has_fixed_shape(y: Any) -> bool:
    return isinstance(y, torch.Tensor) and all(isinstance(size, int) for size in y.shape)


def _sources(node: Any) -> list[Any]:
    return [x for x in tree_leaves((node.args, node.kwargs)) if isinstance(x, torch.fx.Node)]


def _line(node: Any) -> str:
    frames = re.findall(r'File "(.+)", line (\d+)', node.meta.get("stack_trace") or "")
    return users_line(frames[::-1], torch)


def _layer(node: Any) -> str:
    """The module's name as in `named_modules`. Outside any, the operator's."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    words = re.findall(r"\w+", paths[-1])[2:] if paths else []
    return ".".join(word for word in words if word != "_modules") or aten_name(node)
