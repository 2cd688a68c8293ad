"""A graph's forward and backward passes, as two programs that PyTorch's autograd calls."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._functorch.aot_autograd import aot_module_simplified, make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.checkpoint import CheckpointPolicy

from mxu.frontends.torch import resident
from mxu.frontends.torch.decompositions import decompositions
from mxu.frontends.torch.gradients import training_decompositions
from mxu.frontends.torch.graph import DeviceGraph, mark_staying
from mxu.frontends.torch.introspection import ORIGIN_KEYS
from mxu.frontends.torch.randomness import is_random
from mxu.frontends.torch.withholding import is_resident

_aten = torch.ops.aten


class Passes:
    """For tensors like the `examples`, which are all that `module` takes.

    What the forward pass saves stays on the device, and so do the parameters' gradients.

    Args:
        lasting: The positions of the parameters and buffers, whose copies stay on the device.
    """

    def __init__(
        self,
        module: Any,
        examples: Sequence[Any],
        lasting: Collection[int],
        options: Mapping[str, Any],
    ) -> None:
        self._options, self._lasting = options, lasting
        self._parameters = [n for n, x in enumerate(examples) if isinstance(x, torch.nn.Parameter)]
        self._result_count: int | None = None
        self._images: set[int] = set()  # Among the saved tensors.
        stand_ins = [
            torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).requires_grad_(x.requires_grad)
            for x in examples
        ]
        with (
            sdpa_kernel(SDPBackend.MATH),  # The fused kernels have no decompositions.
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
            # Its search for common subexpressions would take two draws of noise for one.
            torch._functorch.config.patch(cse=False, donated_buffer=False),
        ):
            self._run = aot_module_simplified(
                module,
                [x if y.is_leaf else x.clone() for x, y in zip(stand_ins, examples, strict=True)],
                self._forward,
                self._backward,
                self._partition,
                decompositions() | training_decompositions(),
                keep_inference_input_mutations=True,
            )

    def __call__(self, *tensors: Any) -> list[Any]:
        return list(self._run(*tensors))

    def _partition(self, joint: Any, *inputs: Any, num_fwd_outputs: int, **settings: Any) -> Any:
        """Element-wise work is done again in the backward pass, if that means less is saved."""
        self._result_count = num_fwd_outputs
        for node in filter(is_random, joint.graph.nodes):  # Even within a checkpoint.
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        return min_cut_rematerialization_partition(
            joint, *inputs, num_fwd_outputs=num_fwd_outputs, **settings
        )

    def _forward(self, module: Any, _: object) -> Callable[..., Any]:
        graph = _for_any_strides(module.graph)
        inputs, outputs = graph.find_nodes(op="placeholder"), list(graph.output_node().args[0])
        first = len(outputs) if self._result_count is None else self._result_count
        passed = {n: inputs.index(y) for n, y in enumerate(outputs) if n >= first and y in inputs}
        convolutions = graph.find_nodes(op="call_function", target=_aten.convolution.default)
        ranks = {node.meta["val"].ndim for node in convolutions}
        for n, y in enumerate(outputs[first:], first):
            if n in passed:
                outputs[n] = None
            elif y.meta["val"].ndim in ranks:  # Convolutions have the channels last in memory.
                self._images.add(n - first)
                with graph.inserting_after(y):
                    outputs[n] = graph.call_function(torch.movedim, (y, 1, -1))
        graph.output_node().args = (outputs,)
        for n in *self._lasting, *passed.values():
            mark_staying(inputs[n])
        run = self._on_device(module, graph, range(first, len(outputs)))
        return _boxed(partial(self._run_forward, run, passed))

    def _run_forward(self, run: DeviceGraph, passed: Mapping[int, int], *given: Any) -> list[Any]:
        """The device's copy of a batch is that of an alias, so it goes when autograd drops that."""
        args = list(given)
        for n in {*passed.values()} - {*self._lasting}:
            args[n] = args[n] if is_resident(args[n]) else args[n].detach()
        with _disable_current_modes():  # A first call is watched by one that takes no subclasses.
            results = run(*args)
        return [args[passed[n]] if n in passed else y for n, y in enumerate(results)]

    def _backward(self, module: Any, _: object) -> Callable[..., Any]:
        graph = _for_any_strides(module.graph)
        for node in graph.nodes:  # Which layer it belongs to, and whether a user wrote its product.
            node.meta |= {key: x for key in ORIGIN_KEYS if (x := node.meta.get(f"fwd_{key}"))}
        inputs = graph.find_nodes(op="placeholder")
        for n, x in enumerate(inputs):
            if not x.name.startswith("tangents"):
                mark_staying(x)
            if n in self._images:
                with graph.inserting_after(inputs[-1]):
                    image = graph.call_function(torch.movedim, (x, -1, 1))
                x.replace_all_uses_with(image, lambda user, image=image: user is not image)
        run = self._on_device(module, graph, self._parameters)
        return _boxed(torch.compiler.disable(lambda *x: [*map(resident.gradient, run(*x))]))

    def _on_device(self, module: Any, graph: Any, kept: Collection[int]) -> DeviceGraph:
        rewritten = torch.fx.GraphModule(module, graph)
        return DeviceGraph(rewritten, self._options, kept=kept, constants=False)


def specialized(module: Any, sources: Sequence[Any], args: Sequence[Any]) -> Any:
    """A copy of dynamo's graph that takes just those `args` that are tensors, for its `sources`."""
    graph, values = torch.fx.Graph(), {}
    for node, x in zip(sources, args, strict=True):
        values[node] = graph.placeholder(node.name) if isinstance(x, torch.Tensor) else x
    for node in module.graph.nodes:
        if node.target == "item" and isinstance(values[node.args[0]], int | float):
            values[node] = values[node.args[0]]
        elif node not in values:
            values[node] = graph.node_copy(node, values.get)
            values[node].meta = {key: node.meta[key] for key in ORIGIN_KEYS if key in node.meta}
    return torch.fx.GraphModule(module, graph)


def _for_any_strides(graph: Any) -> Any:
    """A copy. Tensors come from the device row-major, and not with the strides of the trace."""
    graph = copy.deepcopy(graph)
    for node in graph.nodes:
        if node.target in (_aten.view.default, _aten._unsafe_view.default):
            node.target = _aten.reshape.default
    return graph


def _boxed(function: Callable[..., Any]) -> Callable[..., Any]:
    boxed: Callable[..., Any] = make_boxed_func(function)
    return boxed
