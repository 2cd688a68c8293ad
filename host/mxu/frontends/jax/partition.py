"""One core's part of a sharded JAX program: `shard_map`'s own, or else what XLA makes of it."""

import inspect
import json
import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy

from mxu.frontends.jax import xla_partitioner as child
from mxu.frontends.jax.bookkeeping import is_bits
from mxu.frontends.jax.collectives import axes_counting
from mxu.frontends.jax.reader import ModuleReader
from mxu.frontends.jax.stablehlo import Block
from mxu.runtime.pod.sharded import Mesh, Split, checked_mesh
from mxu.support.cache import cached, digest, keep_recent
from mxu.support.errors import InputError
from mxu.support.process import run_tool

_TIMEOUT_SECONDS = 1800
_KEPT = 64


class Part(NamedTuple):
    """What each core runs, and how the function's arguments and results are cut up for it."""

    reader: ModuleReader
    main: Block
    inputs: list[Split]
    outputs: list[Split]


def partitioned(module: Any, given: Sequence[Split | None], cores: int) -> Part:
    """`given` has the split of each argument that is on the pod already, and None for the rest."""
    reader = ModuleReader(module)
    meshes = {name: _mesh(op) for name, op in reader.symbols.items() if op.name == "sdy.mesh"}
    meshes = {name: checked_mesh(mesh, cores) for name, mesh in meshes.items() if mesh}
    main = reader.function("main")
    if not meshes or (cores == 1 and not any(op.needs_pod for op in main.ops)):
        return Part(reader, main, [Split()] * len(main.arguments), [Split()] * len(main.results))
    part = _mapped(reader, main, meshes)
    if part and all(x in (None, wanted) for x, wanted in zip(given, part.inputs, strict=True)):
        return part
    return _by_xla(module, given, next(iter(meshes.values())))


def _mesh(op: Any) -> Mesh:
    axes = map(sdy.MeshAxisAttr, sdy.MeshAttr(op.attributes["mesh"]).axes)
    return tuple((axis.name, axis.size) for axis in axes)


def _mapped(reader: ModuleReader, main: Block, meshes: dict[str, Mesh]) -> Part | None:
    """If the function is one `shard_map`, over all axes of its mesh, and nothing else."""
    # JAX constrains each random key's sharding, only to keep its words together.
    marks = [x for x in main.ops if x.name == "sharding_constraint" and is_bits(x.result)]
    same = {op.result: op.operands[0] for op in marks}
    constants = [op for op in main.ops if op.name == "constant"]
    rest = [op for op in main.ops if op not in (*marks, *constants)]
    if [op.name for op in rest] != ["manual_computation"] or len(meshes) > 1:
        return None
    (whole,), (mesh,) = rest, meshes.values()
    body = whole.regions[0]
    operands, results = ([same.get(x, x) for x in each] for each in (whole.operands, main.results))
    inputs, outputs = (_splits(whole.source, f"{side}_shardings", mesh) for side in ("in", "out"))
    taken = dict(zip(operands, inputs, strict=True))
    if (
        len(sdy.ManualAxesAttr(whole.source.attributes["manual_axes"])) < len(mesh)
        or len(taken) < len(operands)
        or any(y not in whole.results for y in results)
        or any(split.dims for x, split in taken.items() if x not in main.arguments)
    ):
        return None
    local = {x: own for x, own in zip(operands, body.arguments, strict=True) if x in main.arguments}
    passed = tuple(local.get(x, x) for x in operands)
    call = replace(whole, name="composite", operands=passed, results=body.results)
    places = [whole.results.index(y) for y in results]
    arguments = tuple(local.get(x, x) for x in main.arguments)
    return Part(
        reader,
        Block(arguments, (*constants, call), tuple(body.results[n] for n in places)),
        [taken.get(x, Split()) for x in main.arguments],
        [outputs[n] for n in places],
    )


def _splits(op: Any, name: str, mesh: Mesh) -> list[Split]:
    splits = []
    for sharding in sdy.TensorShardingPerValueAttr(op.attributes[name]).shardings:
        dims = map(sdy.DimensionShardingAttr, sdy.TensorShardingAttr(sharding).dimension_shardings)
        splits.append(Split.of(mesh, [[sdy.AxisRefAttr(x).name for x in dim.axes] for dim in dims]))
    return splits


def _by_xla(module: Any, given: Sequence[Split | None], mesh: Mesh) -> Part:
    text = module.operation.get_asm(enable_debug_info=True)
    options = json.dumps([math.prod(size for _, size in mesh), [x is None for x in given]])

    def build(folder: Path) -> None:
        (folder / child.WHOLE).write_text(text)
        command = [sys.executable, "-P", child.__file__, str(folder), options]
        run_tool(command, doing="partitioning", log=folder / "log", timeout=_TIMEOUT_SECONDS)
        (folder / child.WHOLE).unlink()

    folder = cached(
        "partitions", digest([text, options, jax.__version__, inspect.getsource(child)]), build
    )
    keep_recent("partitions", folder, _KEPT)
    with mlir.make_ir_context():
        reader = ModuleReader(ir.Module.parse((folder / child.PART).read_bytes()))
    inputs, outputs = json.loads((folder / child.SHARDINGS).read_text())
    splits = ([_split(np.array(blocks), mesh) for blocks in side] for side in (inputs, outputs))
    return Part(reader, reader.function("main"), *splits)


def _split(blocks: Any, mesh: Mesh) -> Split:
    """From the number of each core's block along each dimension."""
    dims = [axes_counting(numbers, [size for _, size in mesh]) for numbers in blocks]
    if None in dims:
        raise InputError("XLA cuts an array along part of a mesh's axis; give it a sharding")
    return Split.of(mesh, [[mesh[axis][0] for axis in axes or ()] for axes in dims])
