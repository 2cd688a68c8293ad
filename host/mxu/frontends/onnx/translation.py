"""From an ONNX graph to ours, a node at a time: what is folded, built, inlined or refused."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import FunctionProto, NodeProto

from mxu.frontends.importer import Importer, fits, typed
from mxu.frontends.onnx import fallback
from mxu.frontends.onnx.context import Context, Inferred, Operands, split_operands
from mxu.frontends.onnx.errors import BadNode, name_of
from mxu.frontends.onnx.layers import LayerNames
from mxu.frontends.onnx.operators import OPERATORS, OnnxOp, Operator
from mxu.frontends.onnx.padding import Padding
from mxu.frontends.onnx.pinning import needed, with_pinned
from mxu.frontends.onnx.values import Scope, Traced, Value, value_of, would_round_integers
from mxu.frontends.refusals import Refusal, Unsupported
from mxu.ir.functions import quick_gelu
from mxu.ir.primitives import constant, known
from mxu.ir.tensor import Tensor, layer
from mxu.runtime.compiled import NeedsValues, PaddingReaches
from mxu.runtime.interface import DTYPES
from mxu.runtime.onnx import protos
from mxu.spec.formats import BFLOAT16
from mxu.support.errors import InputError, ToolError

Results = Mapping[str, Value | None]

_RANDOM = {
    *("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"),
    *("RandomUniform", "RandomUniformLike"),
}
_DEEPEST_CALL = 64


class Options(NamedTuple):
    """As for `load_onnx`."""

    allow_host: bool
    narrow_float64: bool
    precision: str
    int8: bool


class Translation(Importer):
    def __init__(self, inputs: Mapping[str, Traced], options: Options, padding: Padding) -> None:
        super().__init__(options.allow_host, options.int8, quick_gelu)
        self._inputs, self._options, self._padding = inputs, options, padding
        self._layers = LayerNames()
        self._constants: dict[int, tuple[NDArray[Any], Tensor]] = {}
        self._callers: list[NodeProto] = []
        self._layer = ""

    def run(self, nodes: Iterable[NodeProto], scope: Scope, context: Context) -> None:
        for node in nodes:
            try:
                scope.update(self._following_padding(node, scope, context))
            except PaddingReaches as error:
                raise PaddingReaches(
                    str(error) or f"the {node.op_type} node {name_of(node)}"
                ) from None
            except (NeedsValues, ToolError, BadNode):
                raise
            except Exception as error:  # A damaged node can fail anywhere in onnx or numpy.
                raise BadNode(node, scope, error) from error

    def tensor(self, value: Value) -> Tensor:
        if isinstance(value, Traced):
            return value.tensor
        if id(value) not in self._constants:
            self._constants[id(value)] = value, constant(value, shared=True)
        return self._constants[id(value)][1]

    def would_narrow(self, values: Iterable[Value | Inferred]) -> bool:
        return not self._options.narrow_float64 and any(x.dtype == np.float64 for x in values)

    def _following_padding(self, node: NodeProto, scope: Scope, context: Context) -> Results:
        """An operator that is made of other nodes leaves this to them."""
        used = [scope[name] for name in protos.names_used(node)]
        is_call = (node.domain, node.op_type, node.overload) in context.functions
        if is_call or not self._padding.touches(used) or any(x is None for x in used):
            return self._node(node, scope, context)
        operands = [scope[name] if name else None for name in node.input]
        operator = None if protos.domain_of(node.domain) else OPERATORS.get(node.op_type)
        if operator and not operator.translate:
            if node.op_type == "If" and self._padding.touches(operands):
                raise PaddingReaches
            return self._node(node, scope, context, may_fold=False)
        masked = self._padding.masked(node, operands, context.opsets[""])
        apart = protos.bound(node, {})  # One value may be two operands, each with its own mask.
        apart.input[:] = [name and f"{name} {n}" for n, name in enumerate(node.input)]
        inner = ChainMap(dict(zip(apart.input, masked, strict=True)), scope)
        results = self._node(apart, inner, context)
        found = [y for y in results.values() if y is not None]
        self._padding.follow(apart, operands, found, context)
        return {
            name: self._padding.unwatched(y) if isinstance(y, Traced) else y
            for name, y in results.items()
        }

    def _node(
        self, node: NodeProto, scope: Scope, context: Context, may_fold: bool = True
    ) -> Results:
        if function := context.functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, node, scope, context)
        name = f"{protos.domain_of(node.domain)}.{node.op_type}".lstrip(".")
        operator, outputs = OPERATORS.get(name), list(filter(None, node.output))
        used = {each: scope[each] for each in protos.names_used(node)}
        operands = {each: x for each, x in used.items() if x is not None}
        traced, constants = split_operands(operands)

        if name == "Constant" and node.attribute[0].name == "value":
            return {outputs[0]: protos.attribute_value(node.attribute[0])}
        folds = not operator or operator.folds or any(map(_is_exotic, constants.values()))
        if len(constants) == len(used) and folds and may_fold and name not in _RANDOM:
            try:
                return dict(zip(outputs, context.evaluate(node, constants), strict=True))
            except InputError:  # onnxruntime lacks some types, for which the device's code serves.
                integers = (x for x in constants.values() if x.dtype.kind in "iu")
                if operator and not all(map(fits, integers)):
                    raise
        try:
            if operator is None:
                raise Unsupported
            attributes = {each.name: protos.attribute_value(each) for each in node.attribute}
            operator.check(attributes)
            if len(operands) < len(used):
                return dict.fromkeys(outputs)
            if name == "If":
                return self._branch(node, attributes, scope, context)
            with self._in_layer(node, traced):
                return self._translate(operator, node, attributes, operands, context)
        except Unsupported as why:
            use = f"{name} with {why}" if str(why) else name
        if len(operands) == len(used):
            return self._on_host(use, node, operands, context)
        if (obstacle := fallback.beyond_the_host(node, context)) or not self.allow_host:
            self.refused[object()] = self._refusal(use, node, obstacle)
        return dict.fromkeys(outputs)

    def _refusal(self, use: str, node: NodeProto, obstacle: str = "") -> Refusal:
        return Refusal(use, f"node {name_of((*self._callers, node)[0])}", obstacle)

    def _translate(
        self,
        operator: Operator,
        node: NodeProto,
        attributes: Mapping[str, Any],
        operands: Operands,
        context: Context,
    ) -> Results:
        inputs = [operands[name] if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        static = {
            n: needed(x, self._inputs)
            for n, x in enumerate(inputs)
            if n in operator.static and x is not None
        }
        inferred = context.infer(node, operands)
        if exotic := [x.dtype for x in (*operands.values(), *inferred.values()) if _is_exotic(x)]:
            raise Unsupported("strings" if exotic[0].kind in "OSU" else exotic[0].name)
        if operator.translate is None:
            definition = context.definition(node, [operands.get(name) for name in node.input])
            return self._call(definition, node, dict(operands), context)

        source = next(iter(operands.values())).dtype
        dtypes = [inferred[name].dtype if name in inferred else source for name in node.output]
        # A cast that widens loses nothing, and one to float32 is the model's own narrowing.
        is_exact = node.op_type == "Cast" and (source != np.float64 or dtypes[0] == np.float32)
        if operator.folds and not is_exact and self.would_narrow(operands.values()):
            raise Unsupported("float64")
        computed = [x for n, x in enumerate(inputs) if n not in static and x is not None]
        if operator.exact_integers and would_round_integers(computed):
            raise Unsupported("integers past 2**24")
        count = max(n for n, name in enumerate(node.output) if name) + 1
        arguments = [
            static[n].tolist() if n in static else None if x is None else self.tensor(x)
            for n, x in enumerate(inputs)
        ]
        precision = "default" if source == BFLOAT16 else self._options.precision
        quantized = {
            n: x.quantized for n, x in enumerate(inputs) if isinstance(x, Traced) and x.quantized
        }
        op = OnnxOp(context.opsets[""], source, dtypes[0], count, precision, quantized)
        results = operator.translate(op, *arguments, **attributes)
        results = results if isinstance(results, list) else [results]
        found = {}
        for name, result, dtype in zip(node.output[:count], results[:count], dtypes, strict=False):
            if context.schema(node) is None:  # Only the result can say whether it is quantized.
                dtype = result.node.dtype
            if isinstance(result, Tensor) and dtype.kind in "iuf" and known(result) is None:
                result = typed(result, dtype, node.op_type)
            found[name] = value_of(result, dtype, operands.values())
        return with_pinned(found, node, operands, context)

    @contextmanager
    def _in_layer(self, node: NodeProto, operands: Mapping[str, Traced]) -> Iterator[None]:
        """The nodes that define one operator are all in its layer."""
        outer = self._layer
        self._layer = outer or self._layers.of(node, operands)
        try:
            with layer(self._layer):
                yield
        finally:
            self._layer = outer

    def _call(
        self, function: FunctionProto, node: NodeProto, scope: Scope, context: Context
    ) -> Results:
        if len(self._callers) == _DEEPEST_CALL:
            raise InputError("its function calls itself")
        pairs = list(zip(function.input, node.input, strict=False))
        inner: Scope = {formal: scope[actual] for formal, actual in pairs if actual}
        absent = set(function.input) - inner.keys()
        attributes = {each.name: each for each in (*function.attribute_proto, *node.attribute)}
        body = [protos.bound(each, attributes) for each in function.node]
        for each in body:
            each.input[:] = ["" if name in absent else name for name in each.input]
            each.name = f"{node.name}/{each.name.strip('/')}" if node.name else each.name
        self._callers.append(node)
        opsets = {**context.opsets, **protos.opsets_of(function)}
        self.run(body, inner, context._replace(opsets=opsets))
        self._callers.pop()
        pairs = list(zip(function.output, node.output, strict=False))
        return {actual: inner[formal] for formal, actual in pairs if actual}

    def _branch(
        self, node: NodeProto, attributes: Mapping[str, Any], scope: Scope, context: Context
    ) -> Results:
        condition = scope[node.input[0]]
        assert condition is not None
        taken = needed(condition, self._inputs, "a condition").item()
        graph = attributes["then_branch" if taken else "else_branch"]
        inner: Scope = ChainMap(dict(protos.constants_of(graph)), scope)
        self.run(graph.node, inner, context)
        return {name: inner[x.name] for name, x in zip(node.output, graph.output, strict=True)}

    def _on_host(self, use: str, node: NodeProto, operands: Operands, context: Context) -> Results:
        outputs = list(filter(None, node.output))
        try:
            call, types = fallback.prepared(node, operands, context, self._inputs)
        except Unsupported as obstacle:
            self.refused[object()] = self._refusal(use, node, str(obstacle))
            return dict.fromkeys(outputs)
        given = [x.tensor for x in operands.values() if isinstance(x, Traced)]
        wanted, refusal = [(x.shape or (), x.dtype) for x in types], self._refusal(use, node)
        results = self.elsewhere(object(), refusal, lambda: call, given, wanted, folds=False)
        found = {
            name: value_of(result, each.dtype, operands.values())
            for name, result, each in zip(outputs, results, types, strict=True)
        }
        return found if node.op_type in _RANDOM else with_pinned(found, node, operands, context)


def _is_exotic(x: Value | Inferred) -> bool:
    return x.dtype not in DTYPES.values()
