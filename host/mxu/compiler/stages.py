"""Splitting a graph where it must visit the host. Most graphs are one program and nothing else."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from mxu.compiler.lowering import lower
from mxu.compiler.program import Argument, Program, Weights, aligned
from mxu.compiler.tables import Tables, on_core, worthwhile
from mxu.ir.collectives import rounded_before_sending
from mxu.ir.folding import folded
from mxu.ir.layout import Axis, row_major
from mxu.ir.scopes import pieces_of, scopes_of
from mxu.ir.tensor import HostCall, Kind, Node, Tensor, in_order
from mxu.ir.verify import verify
from mxu.spec.config import Config
from mxu.spec.memory import Memory
from mxu.support.errors import InputError

_GIVEN = Kind.INPUT, Kind.HOST
_ON_HOST = Kind.CONSTANT, *_GIVEN
_WHEREVER_THEY_FIT = Tables()


class View(NamedTuple):
    """A `Tensor` of the value in a slot."""

    slot: int
    offset: int
    axes: tuple[Axis, ...]


class HostStage(NamedTuple):
    call: HostCall
    arguments: tuple[View, ...]
    results: dict[int, int]
    """The slot for each of the call's results that is used, by its position."""
    layer: str = ""


class DeviceStage(NamedTuple):
    program: Program
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Executable:
    """Stages that pass values through numbered slots. The inputs are in the first slots.

    Attributes:
        constants: The flat values of those slots that only the host reads.
        has_tables: It would need less memory if some look-up were left to the host.
    """

    config: Config
    inputs: tuple[Argument, ...]
    constants: dict[int, NDArray[Any]]
    stages: tuple[HostStage | DeviceStage, ...]
    outputs: tuple[View, ...]
    has_tables: bool = False

    @property
    def device_stages(self) -> list[DeviceStage]:
        return [stage for stage in self.stages if isinstance(stage, DeviceStage)]

    @property
    def weights(self) -> list[Weights]:
        """Of all its programs, and each once."""
        found = (x for stage in self.device_stages for x in stage.program.weights)
        return list({x.digest: x for x in found}.values())

    @property
    def weight_bytes(self) -> dict[str, int]:
        """What the device's constants take: those of "int8", or uint8, and those of "floats"."""
        return {
            name: sum(x.words.nbytes for x in self.weights if x.in_bytes == in_bytes)
            for name, in_bytes in (("int8", True), ("floats", False))
        }

    @property
    def on_host(self) -> list[str]:
        return list(dict.fromkeys(x.call.name for x in self.stages if isinstance(x, HostStage)))

    @property
    def needed_bytes(self) -> int:
        return 2 * sum(map(aligned, [*(len(x.words) for x in self.weights), *self.room()]))

    def room(self, present: Collection[int] = ()) -> list[int]:
        """The words in each buffer of the largest program, less the slots that are `present`."""

        def buffers(stage: DeviceStage) -> list[int]:
            program = stage.program
            workspace, *rest = program.segment_words[len(program.weights) :]
            there = {n for n, slot in enumerate(stage.inputs) if slot in present}
            arguments = (words for n, words in enumerate(rest) if n not in there)
            return [workspace, *arguments, len(program.code) // 2]

        return max(map(buffers, self.device_stages), key=sum, default=[])


def compile_graph(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    config: Config,
    memory: Memory,
    donated: Collection[int] = (),
    tables: Tables = _WHEREVER_THEY_FIT,
) -> Executable:
    """`inputs` are as `placeholder` made them. Those numbered in `donated` may be written over."""
    verify(inputs, outputs)
    outputs = rounded_before_sending(folded(outputs))
    look_ups = worthwhile(inputs, outputs, tables, memory.size)
    while look_ups:  # Only placement can tell whether the activations fit as well.
        with suppress(InputError):
            executable = _staged(inputs, on_core(outputs, look_ups), config, memory, donated)
            if executable.needed_bytes <= memory.size:
                return replace(executable, has_tables=any(x.added_bytes for x in look_ups))
        look_ups.pop()
    return _staged(inputs, outputs, config, memory, donated)


def _staged(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    config: Config,
    memory: Memory,
    donated: Collection[int],
) -> Executable:
    nodes = in_order(outputs)
    stage = _stages(nodes)
    slots: dict[object, int] = {x.node: n for n, x in enumerate(inputs)}

    def slot(key: object) -> int:
        return slots.setdefault(key, len(slots))

    def view(x: Tensor) -> View:
        return View(slot(x.node), x.offset, x.axes)

    made: dict[int, dict[object, Tensor]] = defaultdict(dict)  # What each program must leave.
    calls: dict[int, dict[int, HostStage]] = defaultdict(dict)
    for node in nodes:
        for x in node.operands:
            if x.node.op not in _ON_HOST and stage[x.node] < stage[node]:
                made[stage[x.node]][x.node] = x.node.flat
        if node.op is Kind.HOST:
            call, position = node.value
            fresh = HostStage(call, tuple(map(view, node.operands)), {}, node.layer)
            calls[stage[node]].setdefault(id(call), fresh).results[position] = slot(node)
    results = []
    for x in outputs:
        if x.node.op in (Kind.CONSTANT, Kind.HOST):
            results.append(view(x))
        else:
            made[stage[x.node]][x] = x
            results.append(View(slot(x), 0, row_major(x.shape)))

    stages: list[HostStage | DeviceStage] = []
    for number in sorted(made.keys() | calls.keys()):
        stages += calls[number].values()
        if wanted := made[number]:
            older = {n for n in nodes if n.op is not Kind.CONSTANT and stage[n] < number}
            given = older | {node for node in nodes if node.op in _GIVEN}
            used = [node for node in in_order(wanted.values(), given) if node in given]
            later = {x.node for node in nodes if stage[node] > number for x in node.operands}
            later |= {x.node for x in outputs if stage[x.node] != number}
            dead = {inputs[n].node for n in donated} - later
            program = lower(used, list(wanted.values()), config, memory, dead)
            stages.append(DeviceStage(program, tuple(map(slot, used)), tuple(map(slot, wanted))))

    return Executable(
        config,
        tuple(Argument(x.shape, x.node.memory_dtype) for x in inputs),
        {slots[n]: n.value for n in nodes if n.op is Kind.CONSTANT and n in slots},
        tuple(stages),
        tuple(results),
    )


def _stages(nodes: Sequence[Node]) -> dict[Node, int]:
    """A stage's host calls come before its program."""
    stage: dict[Node, int] = {}
    for node in nodes:
        calls = node.op is Kind.HOST
        ready = (stage[x.node] + (calls and x.node.op not in _ON_HOST) for x in node.operands)
        stage[node] = max(ready, default=0)
        stage |= {piece.node: stage[node] for piece, *_ in pieces_of(node)}
    scopes, loops = scopes_of(nodes), dict[Node, Node]()
    for node in reversed(nodes):  # All of a loop is in one program.
        if counter := scopes[node]:
            stage[node] = stage[loops[counter]]
        if node.op is Kind.LOOP:
            loops[node.operands[0].node] = node
    return stage
