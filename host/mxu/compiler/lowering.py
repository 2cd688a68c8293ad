"""The passes, in order: legalize, generate loops, place in memory, give registers, set waits."""

from collections.abc import Collection, Sequence

import numpy as np

from mxu.compiler.buffers import Buffers
from mxu.compiler.cache import Generated, remembered
from mxu.compiler.code import Op, RingIndex
from mxu.compiler.emit import emit
from mxu.compiler.generation import generate
from mxu.compiler.legalize import dense_copy, legalized
from mxu.compiler.placement import place
from mxu.compiler.pooling import with_pools_on_chip
from mxu.compiler.program import Argument, Program, Rotation, Weights
from mxu.compiler.registers import with_registers
from mxu.compiler.waits import set_waits
from mxu.ir.affine import terms_of
from mxu.ir.tensor import Kind, Node, Tensor, in_order, layer
from mxu.spec.config import Config
from mxu.spec.formats import to_words
from mxu.spec.memory import Memory
from mxu.spec.timing.costs import Timing
from mxu.support.errors import InputError


def lower(
    inputs: Sequence[Node],
    outputs: Sequence[Tensor],
    config: Config,
    memory: Memory,
    donated: Collection[Node] = (),
) -> Program:
    """One program that computes `outputs` from `inputs`, which are in memory, whatever their kind.

    The results equal `evaluate`'s in every bit. `memory` decides only the speed. The program may
    write over the inputs that are `donated`.
    """
    given, timing = set(inputs), Timing(config, memory)
    results = legalized(_in_own_nodes(outputs, given), given, config)
    results = with_pools_on_chip(results, given, timing)
    wanted = [x.node for x in results]
    nodes = [*inputs, *(node for node in in_order(results, given) if node not in given)]
    names = dict.fromkeys(node.layer for node in nodes if node.op is not Kind.CONSTANT)
    layers = {name: n for n, name in enumerate(names)}

    def generated() -> Generated:
        buffers = Buffers(nodes, set(wanted), given, donated)
        code = generate(nodes[len(inputs) :], buffers, timing)
        homes = [buffers.locate(node)[0] for node in wanted]
        own = (node for node in homes if node not in given)
        places, constants, workspace, words = place(code, [*inputs, *own])
        if 2 * words > memory.size:
            raise InputError(
                f"this needs {2 * words:,} bytes, and the device's memory has {memory.size:,}; "
                "use a smaller model or batch"
            )
        lines = with_registers(code)
        set_waits(lines, places, config)
        binary, written = emit(lines, places)

        number = {node: n for n, node in enumerate(nodes)}
        buffers_of = (x.buffer if isinstance(x, Op) else None for x in written)
        return Generated(
            binary.hex(),
            [number[node] for node in constants],
            workspace,
            sorted(number[node] for node in buffers.overwritten & given),
            [number[node] if node in given else None for node in homes],
            [layers[source.layer] if source else -1 for source in written],
            [places[buffer].segment if buffer else -1 for buffer in buffers_of],
            _rotations(written),
        )

    found = remembered(nodes, len(inputs), wanted, donated, timing, generated)
    return Program(
        config,
        bytes.fromhex(found.code),
        tuple(_weights(nodes[n]) for n in found.constants),
        found.workspace_words,
        tuple(Argument((node.size,), node.memory_dtype) for node in inputs),
        tuple(Argument(x.shape, x.node.memory_dtype) for x in results),
        tuple(layers),
        np.array(found.layer_of, np.int32),
        np.array(found.segment_of, np.int32),
        frozenset(found.overwritten),
        {output: n for output, n in enumerate(found.replaced) if n is not None},
        tuple(Rotation(*each) for each in found.rotations),
    )


def _rotations(written: Sequence[object]) -> list[list[int]]:
    addresses = (x.offsets.get("memory", 0) if isinstance(x, Op) else 0 for x in written)
    return [
        [pc, index.axis, index.turn, index.count, step]
        for pc, address in enumerate(addresses)
        for index, step in terms_of(address)
        if isinstance(index, RingIndex)
    ]


def _weights(constant: Node) -> Weights:
    return Weights(to_words(constant.value, constant.memory_dtype), constant.in_bytes)


def _in_own_nodes(outputs: Sequence[Tensor], given: Collection[Node]) -> list[Tensor]:
    """Each output as all of a row-major node that the program computes, and that is no other's."""
    results: dict[Node, Tensor] = {}
    for x in outputs:
        borrowed = x.node in given or x.node.op is Kind.CONSTANT
        if borrowed or not x.is_buffer or x.node in results:
            with layer(x.node.layer):
                x = dense_copy(x)
        results[x.node] = x
    return list(results.values())
