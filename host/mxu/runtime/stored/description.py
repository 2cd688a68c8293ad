"""The description, to and from a `Saved`.

Every key is spelt out in this package, so that renaming a field cannot change the format.
"""

import json
from dataclasses import asdict
from typing import Any, NamedTuple

from mxu.ir.tensor import Kind
from mxu.ir.verify import verify
from mxu.runtime.interface import DTYPES, Interface, Port, listed, resized
from mxu.runtime.specialization import Graph, Precompiled, Specialization
from mxu.runtime.stored import version_1
from mxu.runtime.stored.fields import Json, Tensors, names, require, typed, whole
from mxu.runtime.stored.nodes import NodeReader, NodeWriter
from mxu.spec.config import Config
from mxu.spec.controllers import Controller
from mxu.spec.memory import HalfDuplexMemory, Memory, settled
from mxu.spec.operands import check_size
from mxu.support.errors import InputError

_CONFIG = "rows", "cols", "arithmetic", "accumulator_depth", "lanes", "bus_bits", "scratchpad_kib"
_MEMORY = "bytes_per_cycle", "latency", "size"
_COSTS = "turn", "turnaround", "gap", "change", "ragged", "burst", "opening", "page", "posted"
_CONTROLLER = "page_bytes", "access_bytes", "gathers", *(f"{cost}_cycles" for cost in _COSTS)


class Saved(NamedTuple):
    """A model, and what it was saved for. With no `memory`, it is the core's usual one."""

    source: Specialization
    config: Config
    memory: Memory | None

    @property
    def hardware(self) -> dict[str, Any]:
        """Arguments for `Config`, less those that merely suit the array, and so may change."""
        config = self.config
        if isinstance(self.source.body, Precompiled):
            return asdict(config)
        usual = asdict(Config(config.rows, config.cols))
        chosen = {name: value for name, value in asdict(config).items() if value != usual[name]}
        hardware = {"rows": config.rows, "cols": config.cols, **chosen}
        return hardware if Config(**hardware) == config else asdict(config)

    def require_suited(self, config: Config) -> None:
        """A file of version 1 has programs for one core, but for its bus and its ports."""
        saved, actual = asdict(self.config), asdict(config)
        del saved["bus_bits"], saved["ports"]
        differing = [name for name in saved if saved[name] != actual[name]]
        if differing and isinstance(self.source.body, Precompiled):
            was, now = (", ".join(f"{n}={each[n]}" for n in differing) for each in (saved, actual))
            raise InputError(
                f"compiled for {was}, but the device has {now}; "
                "compile it again, or open the device with that Config"
            )


def describe(saved: Saved, graph: Graph) -> tuple[Json, Tensors]:
    source, config, memory = saved
    interface, writer = source.interface, NodeWriter([*graph.inputs, *graph.outputs])
    if odd := [x.name for x in interface.inputs + interface.outputs if x.dtype.name not in DTYPES]:
        raise InputError(f"the model cannot be saved, as a file has no type for {listed(odd)}")
    pinned = {name: writer.kept(values) for name, values in source.pinned.items()}
    inputs, outputs = (list(map(writer.view, end)) for end in (graph.inputs, graph.outputs))
    own_memory = None
    if memory not in (None, settled(None, config)):
        own_memory = {name: getattr(memory, name) for name in _MEMORY}
        own_memory["controller"] = None
        if isinstance(memory, HalfDuplexMemory):
            own_memory["controller"] = {x: getattr(memory.controller, x) for x in _CONTROLLER}
    return {
        "config": {name: getattr(config, name) for name in _CONFIG},
        "memory": own_memory,
        "inputs": [
            _port_json(port) | {"view": view, "value": pinned.get(port.name)}
            for port, view in zip(interface.inputs, inputs, strict=False)
        ],
        "outputs": [
            _port_json(port) | {"view": outputs[n], "echoed": n in graph.echoed}
            for n, port in enumerate(interface.outputs)
        ],
        "buckets": {name: size for name, (size,) in interface.buckets.items()},
        "lengths": dict(zip(source.lengths, inputs[len(interface.inputs) :], strict=True)),
        "guard": {"operators": source.guarded, "view": outputs[-1]} if source.guarded else None,
        "nodes": writer.nodes,
    }, writer.tensors


def rebuild(text: str, tensors: Tensors, version: int) -> Saved:
    """Nothing that it describes can then reach outside an array, on the host or the device."""
    model = json.loads(text)
    config = Config(**{name: model["config"][name] for name in _CONFIG})
    interface = Interface(
        tuple(map(_port, model["inputs"])),
        tuple(map(_port, model["outputs"])),
        {name: (whole(size),) for name, size in model["buckets"].items()},
    )
    pinned = {x["name"]: tensors[x["value"]] for x in model["inputs"] if x["value"] is not None}
    guards = [] if model["guard"] is None else [model["guard"]]
    guarded = [name for guard in guards for name in names(guard["operators"])]
    require(bool(guards) == bool(guarded), "the guard has no operators")
    views = [output["view"] for output in (*model["outputs"], *guards)]
    if version == 1:
        body = Precompiled(version_1.executable(model, tensors, config, views), text, tensors)
        saved = Saved(Specialization(interface, body, guarded, pinned), config, None)
    else:
        graph, lengths = _graph(model, tensors, views), list(model["lengths"])
        source = Specialization(interface, graph, guarded, pinned, lengths)
        saved = Saved(source, config, _memory(model["memory"]))
    require(all(guard["view"]["axes"] == [] for guard in guards), "the guard is not one number")
    _check_inputs(saved.source)
    return saved


def _graph(model: Json, tensors: Tensors, views: list[Json]) -> Graph:
    reader = NodeReader(typed(list, model["nodes"]), tensors)
    lengths = list(map(reader.view, model["lengths"].values()))
    inputs = [*(reader.view(x["view"]) for x in model["inputs"]), *lengths]
    outputs = list(map(reader.view, views))
    echoed = {n for n, y in enumerate(model["outputs"]) if typed(bool, y["echoed"])}
    verify(inputs, outputs)
    require(all(x.shape == () for x in lengths), "a length is not one number")
    for n in echoed:
        require(outputs[n].node.op is Kind.INPUT, "an output echoes no input")
        check_size(outputs[n].size, "an output")
    return Graph(inputs, outputs, echoed)


def _check_inputs(source: Specialization) -> None:
    interface, shapes = source.interface, source.shapes
    require(len(shapes) == len(interface.inputs), "two inputs have one name")
    sizes = {name: size for name, (size,) in interface.buckets.items()}
    padded = sizes.keys() & interface.dimensions
    require(padded.issuperset(source.lengths), "a length is of no dimension that has a bucket")
    for port in interface.inputs:
        shape = shapes[port.name]
        fixed = tuple(sizes.get(d) if isinstance(d, str) else d for d in port.shape or ())
        agrees = port.shape is not None and fixed == shape == resized(port, shape, sizes)
        require(agrees, "an input's two shapes differ")


def _memory(memory: Json | None) -> Memory | None:
    if memory is None:
        return None
    fields = {name: memory[name] for name in _MEMORY}
    if memory["controller"] is None:
        return Memory(**fields)
    controller = Controller(**{name: memory["controller"][name] for name in _CONTROLLER})
    return HalfDuplexMemory(**fields, controller=controller)


def _port_json(port: Port) -> Json:
    return {"name": port.name, "dtype": port.dtype.name, "shape": port.shape}


def _port(port: Json) -> Port:
    shape = port["shape"]
    if shape is not None:
        shape = tuple(
            d if d is None or isinstance(d, str) else whole(d) for d in typed(list, shape)
        )
    return Port(typed(str, port["name"]), DTYPES[port["dtype"]], shape)
