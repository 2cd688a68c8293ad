"""Saying which node of a model is at fault."""

from onnx import NodeProto

from mxu.files.messages import first_few, printable, quote
from mxu.frontends.onnx.values import Scope
from mxu.runtime.onnx import protos
from mxu.support.errors import InputError, MxuError

_SHAPES_SHOWN = 3


class BadNode(InputError):
    def __init__(self, node: NodeProto, scope: Scope, error: Exception) -> None:
        given = [x for name in node.input if (x := scope.get(name)) is not None]
        shapes = first_few([str(list(x.shape)) for x in given], _SHAPES_SHOWN)
        reason = protos.first_line(error)
        if not isinstance(error, MxuError):
            reason = f"it is invalid, or does not suit the inputs' shapes: {reason}"
        line = f"the {node.op_type} node {name_of(node)}, on {shapes or 'nothing'}: {reason}"
        super().__init__(printable(line))


def name_of(node: NodeProto) -> str:
    return quote(str(node.name or next(iter(node.output), "")))
