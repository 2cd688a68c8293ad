"""An ONNX model as one graph, for one set of shapes."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from mxu.files.messages import quote
from mxu.frontends.onnx.context import Context
from mxu.frontends.onnx.padding import Padding
from mxu.frontends.onnx.reading import Source
from mxu.frontends.onnx.translation import Options, Translation
from mxu.frontends.onnx.values import Scope, Traced
from mxu.frontends.refusals import refuse
from mxu.ir.primitives import placeholder
from mxu.runtime.interface import Interface, Port, Shape
from mxu.runtime.specialization import Specialization, graph_of
from mxu.spec.operands import check_size
from mxu.support.errors import InputError

_NARROWING = "narrow_float64=True or --narrow-float64 computes float64 in fp32"


def specialize(
    source: Source,
    options: Options,
    shapes: Mapping[str, Shape],
    pinned: Mapping[str, NDArray[Any]],
    buckets: Mapping[str, int],
) -> Specialization:
    """With `buckets`, it gives the unpadded answer for all sizes up to them, or this raises."""
    inputs = {
        name: Traced(
            placeholder(shapes[name], dtype),
            dtype,
            frozenset([name]),
            pinned.get(name),
        )
        for name, dtype, _ in source.interface.inputs
    }
    padding = Padding(buckets)
    for port in source.interface.inputs:
        padding.enter(port, inputs[port.name])
    translation = Translation(inputs, options, padding)
    functions = {(f.domain, f.name, f.overload): f for f in source.functions}
    scope: Scope = {**source.constants, **inputs}
    translation.run(source.nodes, scope, Context(source.opsets, functions))
    narrows = any(refusal.use.endswith("float64") for refusal in translation.refused.values())
    refuse(translation.refused.values(), _NARROWING if narrows else "")

    outputs, ports = [], []
    for port in source.interface.outputs:
        value, what = scope[port.name], f"the output {quote(port.name)}"
        assert value is not None
        check_size(value.size, what)
        if value is inputs.get(port.name) and translation.would_narrow([value]):
            raise InputError(f"{what} is a float64 input; {_NARROWING}")
        outputs.append(translation.tensor(value))
        ports.append(padding.output(port, value) if buckets else port)
    outputs = translation.finish(outputs) + translation.guards.flags
    given = [*(x.tensor for x in inputs.values()), *padding.lengths.values()]
    interface = Interface(
        tuple(_fixed(port, shapes[port.name], buckets) for port in source.interface.inputs),
        tuple(ports),
        {name: (size,) for name, size in buckets.items()},
    )
    graph, lengths = graph_of(given, outputs), list(padding.lengths)
    return Specialization(interface, graph, translation.guards.names, pinned, lengths)


def _fixed(port: Port, shape: Shape, buckets: Mapping[str, int]) -> Port:
    """What one compilation can take."""
    pairs = zip(port.shape or shape, shape, strict=True)
    return port._replace(shape=tuple(d if d in buckets else size for d, size in pairs))
