"""Kernels that enclose others, and run beside none: a graph's loops, and those with indices."""

from collections.abc import Sequence

from mxu.compiler.buffers import Buffers
from mxu.compiler.code import (
    Code,
    DataExit,
    DataIndex,
    ForLoop,
    Indexing,
    Op,
    looped,
    operation,
    work_of,
)
from mxu.compiler.kernel import Indivisible, Kernel
from mxu.compiler.schedule import schedule
from mxu.compiler.space import Access
from mxu.ir.affine import Index, terms_of
from mxu.ir.scopes import last_turn_of
from mxu.ir.tensor import Node
from mxu.spec.isa.instructions import Address, Format, Load, Operation, Spread, Vector
from mxu.spec.timing.costs import Timing

_MOST_REGISTERS = 4  # Enough for any one node's operands and result.


def _enclosing(code: Code, body: Sequence[Kernel], others: Sequence[Node] = ()) -> Kernel:
    """`code` is that of the kernels in `body`, and reads these `others` besides."""
    read = [*(x.buffer for kernel in body for x in kernel.reads), *others]
    written = [x.buffer for kernel in body for x in kernel.writes]
    reads, writes = ([Access(x, 0, ()) for x in each] for each in (read, written))
    return Indivisible(code, reads, writes, uses_array=False)


def repetition(counter: Node, body: Sequence[Kernel], buffers: Buffers, timing: Timing) -> Kernel:
    index, code = buffers.counters[counter], schedule(body, timing)
    if not code or not (source := last_turn_of(counter)):
        return _enclosing([looped(index, code)] if code else [], body)
    last, address = DataIndex(index.count, source, counter.layer), Address()
    zeroing = Vector(operation=Operation.COPY, y=address, a_spread=Spread.IMMEDIATE, cols=1)
    ending = DataExit(last, address, operation(zeroing, {}, counter.layer, timing))
    load = _fetching(last, address, buffers, timing)
    loop = ForLoop(index, code, work_of(code), ending=ending)
    return _enclosing([load, loop], body, [buffers.locate(source.node)[0]])


def indexed(kernel: Kernel, buffers: Buffers, timing: Timing) -> Kernel | None:
    """The kernel, after loads of any indices that its addresses need. None if they are too many."""
    offsets = (terms_of(x.offset * x.buffer.words) for x in kernel.reads + kernel.writes)
    moving = dict.fromkeys(x for x in offsets if any(isinstance(i, DataIndex) for i, _ in x))
    if not moving or len(moving) > _MOST_REGISTERS:
        return None if moving else kernel
    indices = dict.fromkeys(i for terms in moving for i, _ in terms if isinstance(i, DataIndex))
    addresses = {index: Address(Format.FP32.words * n) for n, index in enumerate(indices)}
    code: Code = [_fetching(*each, buffers, timing) for each in addresses.items()]
    sources = [buffers.locate(index.source.node)[0] for index in indices]
    body = looped(Index(1), schedule([kernel], timing))
    code.append(body._replace(indexing=Indexing(addresses, len(moving))))
    return _enclosing(code, [kernel], sources)


def _fetching(index: DataIndex, address: Address, buffers: Buffers, timing: Timing) -> Op:
    (buffer, start), words = buffers.locate(index.source.node), Format.FP32.words
    load = Load(scratchpad=address, memory=Address(), words=words)
    offset = {"memory": words * (start + index.source.offset)}
    return operation(load, offset, index.layer, timing, buffer)
