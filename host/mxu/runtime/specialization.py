"""A model for one set of shapes, and for no core yet: what a front end makes, and a file holds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxu.compiler.program import Argument, interned
from mxu.compiler.stages import Executable, View, compile_graph
from mxu.compiler.tables import Tables
from mxu.ir.folding import with_rounded_inputs
from mxu.ir.tensor import Kind, Tensor, in_order
from mxu.runtime.interface import Interface, Shape
from mxu.spec.config import Config
from mxu.spec.formats import to_fp32
from mxu.spec.memory import Memory


class Graph(NamedTuple):
    """The outputs numbered in `echoed` are views of inputs, which the host hands straight back.

    The inputs numbered in `donated` may be written over. Unless inputs are apt to be `resident` on
    the device, the host may round them as it sends them.
    """

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    echoed: Collection[int] = ()
    donated: Collection[int] = ()
    resident: bool = False

    def compiled(self, config: Config, memory: Memory, tables: Tables) -> Executable:
        computed = [y for n, y in enumerate(self.outputs) if n not in self.echoed]
        inputs = self.inputs
        if not self.resident:
            inputs, computed = with_rounded_inputs(inputs, computed)
        slots = {x.node: n for n, x in enumerate(self.inputs)}
        donated = set(self.donated) - {slots[self.outputs[n].node] for n in self.echoed}
        tables = tables._replace(results_stay=self.resident)
        executable = compile_graph(inputs, computed, config, memory, donated, tables)
        views = iter(executable.outputs)
        outputs = (
            View(slots[y.node], y.offset, y.axes) if n in self.echoed else next(views)
            for n, y in enumerate(self.outputs)
        )
        return replace(executable, outputs=tuple(outputs))


class Precompiled(NamedTuple):
    """What a file of version 1 has in place of a graph, and that file, to be saved as it was."""

    executable: Executable
    description: str
    tensors: dict[str, NDArray[Any]]

    @property
    def inputs(self) -> Sequence[Argument]:
        return self.executable.inputs

    def compiled(self, config: Config, memory: Memory, tables: Tables) -> Executable:
        return self.executable


@dataclass(frozen=True, eq=False)
class Specialization:
    """A model's graph for one set of shapes, with what it takes to call it.

    Attributes:
        interface: Its inputs' shapes are fixed, but for the dimensions that have a bucket.
        guarded: Operators on integers. If there are any, one more output says they were exact.
        pinned: The inputs whose values it was made for.
        lengths: The dimensions whose real sizes the body takes, after the model's inputs.
        convention: What its front end needs to pass the framework's own values. It is not saved.
    """

    interface: Interface
    body: Graph | Precompiled
    guarded: Sequence[str] = ()
    pinned: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    lengths: Sequence[str] = ()
    convention: Any = None

    @property
    def shapes(self) -> dict[str, Shape]:
        return {x.name: self.body.inputs[n].shape for n, x in enumerate(self.interface.inputs)}


def graph_of(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], echoed: Collection[int] = ()
) -> Graph:
    """A finished graph, which shares its constants with all other graphs that have them."""
    nodes = in_order([*inputs, *outputs])
    on_host = {x.node for node in nodes if node.op is Kind.HOST for x in node.operands}
    on_host |= {y.node for y in outputs}
    for node in nodes:
        node.users.clear()  # These lead to what was folded away, such as the weights in fp32.
        node.source = None
        if node.op is Kind.CONSTANT:
            narrows = node.value.dtype == np.float64 and node not in on_host
            _, node.value = interned(to_fp32(node.value) if narrows else node.value)
    return Graph(inputs, outputs, echoed)
