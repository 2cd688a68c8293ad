"""Making a node that the device lacks into a call to onnxruntime."""

from collections.abc import Mapping

import numpy as np
from onnx import NodeProto

from mxu.frontends.onnx.context import SMALL, Context, Inferred, Operands, split_operands
from mxu.frontends.onnx.pinning import needed
from mxu.frontends.onnx.values import Traced, peek
from mxu.frontends.refusals import Unsupported
from mxu.runtime.onnx import protos
from mxu.runtime.onnx.fallback import Fallback
from mxu.support.errors import InputError

_SHAPED_BY_DATA = {"Compress", "NonMaxSuppression", "NonZero", "Unique"}
_DATA_SETS_SHAPE = "its result's shape depends on the data"


def prepared(
    node: NodeProto, operands: Operands, context: Context, inputs: Mapping[str, Traced]
) -> tuple[Fallback, list[Inferred]]:
    """The call and its results' types. It raises `Unsupported` if the host cannot run it either."""
    if obstacle := beyond_the_host(node, context):
        raise Unsupported(obstacle)
    (traced, constants), inferred = split_operands(operands), context.infer(node, operands)
    types = [inferred[name] for name in node.output if name in inferred]
    try:
        if len(types) < sum(map(bool, node.output)) or any(x.shape is None for x in types):
            types = _by_trial(node, operands, context, inputs)
        model = context.alone(node, traced, constants).SerializeToString()
        call = Fallback(node.op_type, model, tuple(each.shape or () for each in types))
        call.check(len(traced))
    except Unsupported:
        raise Unsupported(_DATA_SETS_SHAPE) from None
    except InputError as error:
        raise Unsupported(str(error)) from None
    return call, types


def beyond_the_host(node: NodeProto, context: Context) -> str:
    """Why allowing the host would not help, if it would not."""
    if context.schema(node) is None:
        return "ONNX does not define it"
    if node.op_type.startswith(("Sequence", "Optional")) or node.op_type == "SplitToSequence":
        return "only tensors can pass between stages"
    return _DATA_SETS_SHAPE if node.op_type in _SHAPED_BY_DATA else ""


def _by_trial(
    node: NodeProto, operands: Operands, context: Context, inputs: Mapping[str, Traced]
) -> list[Inferred]:
    """Where ONNX cannot infer the types, a run on zeros shows them, and each run is held to it."""
    trial = {}
    for name, x in operands.items():
        if x.dtype.kind == "i" and len(x.shape) < 2 and x.size <= SMALL:
            try:
                needed(x, inputs)  # It may well be a shape or an axis, so ask for its values.
            except Unsupported:
                if not any(protos.subgraphs(node)):  # A subgraph may take it as mere data.
                    raise
        trial[name] = np.zeros(x.shape, x.dtype) if (values := peek(x)) is None else values
    return [Inferred(y.dtype, y.shape) for y in context.evaluate(node, trial)]
