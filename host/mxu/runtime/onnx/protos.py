"""Small things that ONNX's messages do not do for themselves."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper, numpy_helper

from mxu.files.messages import shorten


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(opset.domain): opset.version for opset in owner.opset_import}


def opset_imports(opsets: Mapping[str, int]) -> list[onnx.OperatorSetIdProto]:
    return [helper.make_opsetid(*opset) for opset in opsets.items()]


def type_of(dtype: np.dtype[Any], shape: Sequence[int]) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), list(shape))


def attribute_value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value


def constants_of(graph: GraphProto) -> dict[str, NDArray[Any]]:
    found = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for sparse in graph.sparse_initializer:
        values, places = map(numpy_helper.to_array, (sparse.values, sparse.indices))
        dense = found[sparse.values.name] = np.zeros(tuple(sparse.dims), values.dtype)
        if places.ndim > 1:
            places = np.ravel_multi_index(places.T, dense.shape)
        dense.flat[places] = values
    return found


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def names_used(node: NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from outside."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = {x.name for x in graph.input} | {x.name for x in graph.initializer}
        own |= {name for inner in graph.node for name in inner.output}
        wanted = [name for inner in graph.node for name in names_used(inner)]
        names += [name for name in (*wanted, *(x.name for x in graph.output)) if name not in own]
    return list(dict.fromkeys(filter(None, names)))


def bound(node: NodeProto, attributes: Mapping[str, AttributeProto]) -> NodeProto:
    """A node of a function's body, with the caller's `attributes` where it refers to them."""
    copy = NodeProto()
    copy.CopyFrom(node)
    del copy.attribute[:]
    for attribute in node.attribute:
        if not attribute.ref_attr_name or attribute.ref_attr_name in attributes:
            copy.attribute.append(attributes.get(attribute.ref_attr_name, attribute))
            copy.attribute[-1].name = attribute.name
    for inner in (inner for graph in subgraphs(copy) for inner in graph.node):
        inner.CopyFrom(bound(inner, attributes))
    return copy


def tensors_in(message: Any) -> Iterator[TensorProto]:
    """All of them, however deeply they are nested."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name != "ValueInfoProto":
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from tensors_in(inner)


def first_line(error: BaseException, most: int = 160) -> str:
    return shorten(str(error).strip().partition("\n")[0] or type(error).__name__, most)
