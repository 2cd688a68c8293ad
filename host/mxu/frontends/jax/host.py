"""Running StableHLO operations on the host, by JAX's own CPU compiler."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend import backend
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func
from numpy.typing import NDArray

from mxu.frontends.jax.reader import ModuleReader, callee_of
from mxu.frontends.jax.stablehlo import HostProgram


@dataclass
class HostExecutable:
    """Takes a `HostProgram`'s arguments, in any real dtypes."""

    executable: Any
    dtypes: list[np.dtype[Any]]

    def __call__(self, *arguments: NDArray[Any]) -> Sequence[NDArray[Any]]:
        cpu = self.executable.local_devices()[0]
        with jax.enable_x64(True):
            typed = (np.array(x, dtype) for x, dtype in zip(arguments, self.dtypes, strict=True))
            results = self.executable.execute([jax.device_put(x, cpu) for x in typed])
            return [np.asarray(y) for y in results]


def compile_program(reader: ModuleReader, program: HostProgram) -> HostExecutable:
    ops = [op for op, _ in program.steps]
    with ops[0].source.context, ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            meshes = [name for name, symbol in reader.symbols.items() if symbol.name != "func.func"]
            callees = (name for op in ops for name in _callees(reader, op.source))
            for name in dict.fromkeys([*meshes, *callees]):
                reader.symbols[name].clone()
            values = [*program.arguments, *(y for op in ops for y in op.results)]
            types = [reader.sources[value.number].type for value in values]
            signature = types[: len(program.arguments)], [types[n] for n in program.results]
            entry = func.FuncOp("main", signature).add_entry_block()
        with ir.InsertionPoint(entry):
            slots = list(entry.arguments)
            for op, operands in program.steps:
                sources = (reader.sources[value.number] for value in op.operands + op.captured)
                renamed = dict(zip(sources, (slots[n] for n in operands), strict=True))
                copy = op.source.clone().operation
                for inner in _within(copy):
                    for n, operand in enumerate(list(inner.operands)):
                        inner.operands[n] = renamed.get(operand, operand)
                slots += copy.results
            func.ReturnOp([slots[n] for n in program.results])
        cpu = backend.get_backend("cpu")
        options = backend.get_compile_options(num_replicas=1, num_partitions=1)
        executable = cpu.compile_and_load(str(module), cpu.local_devices()[:1], options)
    return HostExecutable(executable, [value.dtype for value in program.arguments])


def _within(op: Any) -> Iterator[Any]:
    yield op
    for region in op.regions:
        for inner in region.blocks[0].operations:
            yield from _within(inner.operation)


def _callees(reader: ModuleReader, op: Any) -> Iterator[str]:
    for inner in _within(op):
        if name := callee_of(inner):
            yield name
            yield from _callees(reader, reader.symbols[name])
