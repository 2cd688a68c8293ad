"""Counting what a program does that takes energy. The names are those of an `EnergyTable`."""

from collections import Counter

from mxu.spec.config import Config
from mxu.spec.isa.instructions import (
    BINARY,
    REDUCTIONS,
    Finish,
    Instruction,
    Load,
    Matmul,
    Message,
    Send,
    Spread,
    Start,
    Store,
    Transpose,
    Vector,
)
from mxu.support.integers import ceil_div

Actions = Counter[str]
_WORD_BYTES, _FP32_BYTES = 2, 4


def actions_of(i: Instruction, config: Config) -> Actions:
    """What one instruction does. Bytes on the memory bus are left to the bus's own counters."""
    if isinstance(i, Matmul):
        a, w, c, y = operand_bytes(i, config)
        moved = Counter(scratchpad_read=a + w + c, scratchpad_write=y)
        return unit_actions(i.m, i.k, i.n, config, i.start, i.finish) + moved
    if isinstance(i, Vector):
        operands = [(i.a_format, i.a_spread)]
        if i.operation in BINARY:
            operands.append((i.b_format, i.b_spread))
        values = {Spread.FULL: i.rows * i.cols, Spread.PER_ROW: i.rows, Spread.IMMEDIATE: 0}
        results = values[Spread.PER_ROW if i.operation in REDUCTIONS else Spread.FULL]
        return Counter(
            vector_operation=i.rows * i.cols,
            scratchpad_read=_WORD_BYTES * sum(kind.words * values[x] for kind, x in operands),
            scratchpad_write=_WORD_BYTES * i.y_format.words * results,
        )
    if isinstance(i, Transpose):
        size = _WORD_BYTES * i.rows * i.cols
        return Counter(scratchpad_read=size, scratchpad_write=size)
    if isinstance(i, Load | Store):
        way = "scratchpad_write" if isinstance(i, Load) else "scratchpad_read"
        return Counter({way: _WORD_BYTES * i.words * i.rows * i.planes})
    if isinstance(i, Send):
        return Counter(scratchpad_read=i.bytes_moved, link_byte=i.bytes_moved)
    if isinstance(i, Message):
        return Counter(scratchpad_write=i.bytes_moved)
    return Counter()


def repeated_actions(i: Instruction, times: int, config: Config) -> Actions:
    return Counter({name: times * count for name, count in actions_of(i, config).items()})


def unit_actions(
    m: int,
    k: int,
    n: int,
    config: Config,
    start: Start = Start.NOTHING,
    finish: Finish = Finish.FP32,
) -> Actions:
    """In the matrix unit. Activations cross a tile's unused columns, and sums its unused rows."""
    passes, across = ceil_div(k, config.rows), ceil_div(n, config.cols)
    totals = m * across * config.cols
    queued = totals * ((start is Start.INITIAL) + (finish is not Finish.ACCUMULATOR))
    return Counter(
        {
            "mac" if config.arithmetic == "fused" else "ieee_mac": m * k * n,
            "activation": m * k * across,
            "activation_hop": m * k * across * config.cols,
            "sum_hop": m * passes * config.rows * n,
            "weight": passes * config.rows * across * config.cols,
            "column_sum": m * passes * n,
            "accumulation": passes * totals,
            "accumulator_read": totals * (passes - 1 + (start is Start.ACCUMULATOR)),
            "accumulator_write": totals * (passes - 1 + (finish is Finish.ACCUMULATOR)),
            "queue_read": queued,
            "queue_write": queued,
        }
    )


def unit_idling(cycles: int, config: Config) -> Actions:
    """What the matrix unit spends in every cycle, busy or not."""
    pes, edges = config.rows * config.cols, config.rows + config.cols
    return Counter(pe_cycle=cycles * pes, edge_cycle=cycles * edges)


def idling(cycles: int, config: Config) -> Actions:
    """What the whole core spends in every cycle, busy or not."""
    return unit_idling(cycles, config) + Counter(
        lane_cycle=cycles * config.lanes, core_cycle=cycles
    )


def operand_bytes(i: Matmul, config: Config) -> tuple[int, int, int, int]:
    """Of A, W, C and Y, between the scratchpad and the matrix unit."""
    a = _WORD_BYTES * i.m * i.k * ceil_div(i.n, config.cols)
    c = _FP32_BYTES * i.n * (i.m if i.c_stride else 1) if i.start is Start.INITIAL else 0
    each = {Finish.ACCUMULATOR: 0, Finish.BF16: _WORD_BYTES, Finish.FP32: _FP32_BYTES}[i.finish]
    return a, _WORD_BYTES * i.k * i.n, c, each * i.m * i.n
