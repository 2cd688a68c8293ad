"""Making a `Report`: one traced run, whose cycles and actions are shared out among its layers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict

import numpy as np

from mxu.compiler.program import Program
from mxu.files.messages import printable
from mxu.runtime.actions import idling, repeated_actions
from mxu.runtime.array import Array, Given, read_ahead, require_own
from mxu.runtime.device import Device, recording, session_of
from mxu.runtime.energy import EnergyTable
from mxu.runtime.layer import Layer
from mxu.runtime.report import Report, total_energy
from mxu.runtime.runner import Runner
from mxu.runtime.stats import utilization
from mxu.runtime.timeline import Span, TracedRun
from mxu.spec.config import Config
from mxu.spec.isa.instructions import Matmul, Message, Queue, Transfer
from mxu.spec.memory import HalfDuplexMemory, bytes_per_cycle
from mxu.support.errors import InputError
from mxu.support.integers import ceil_div

# Of the queues that are busy in a cycle, the last here has that cycle counted for its layer.
_CLAIMS = Queue.RECEIVE, Queue.SEND, Queue.STORE, Queue.LOAD, Queue.VECTOR, Queue.MATRIX
_UNITS = {
    "matrix": "array",
    "vector": "vector",
    "load": "memory",
    "store": "memory",
    "send": "links",
}
_UNNAMED = "(unnamed)"


def profiled(device: Device, runner: Runner, inputs: Sequence[Given]) -> tuple[list[Given], Report]:
    """Run once, for both the outputs and the report."""
    session = session_of(device)
    if session.overlaps:
        raise InputError("a report is of one call alone; ask for it outside `device.overlap()`")
    with session.turn(), recording(device) as runs:
        for n, x in enumerate(inputs):
            if isinstance(x, Array):
                require_own(session, x, f"input {n}")
        # Sent afresh, no input needs a program of its own to convert it.
        outputs = runner([x.numpy() if isinstance(x, Array) else x for x in inputs])
        for y in outputs:
            if isinstance(y, Array):
                read_ahead(y)  # The report covers the wait for them.
        stats = session.stats

    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for (program, *_), run in zip(runner.executable.device_stages, runs, strict=True):
        for name, total in zip(program.layers, _totals(program, run), strict=True):
            totals[printable(name) or _UNNAMED].update(total)
    moved = sum(total["load bytes"] + total["store bytes"] for total in totals.values())
    on_bus = sum(stats.counters.get(name, 0) for name in ("bytes_read", "bytes_written"))
    actions = {
        name: _actions(x, session.config, on_bus / max(moved, 1)) for name, x in totals.items()
    }
    table = EnergyTable()
    layers = tuple(
        Layer(
            name=name,
            cycles=total["cycles"],
            macs=total["macs"],
            utilization=utilization(session.config, total["cycles"], total["macs"]),
            bytes_moved=total["load bytes"] + total["store bytes"],
            bytes_stored=total["store bytes"],
            bytes_sent=total["send bytes"],
            limit=_UNITS[max(_UNITS, key=total.__getitem__)],
            energy=table.energy(actions[name]),
            actions=actions[name],
        )
        for name, total in totals.items()
        if any(total.values())
    )
    return outputs, Report(
        config=session.config,
        source=runs[0].source if runs else session.target.source,
        cycles=stats.cycles,
        macs=stats.macs,
        utilization=stats.utilization,
        bytes_moved=moved,
        bytes_per_cycle=bytes_per_cycle(session.memory, session.config),
        layers=layers,
        on_host=stats.on_host,
        seconds=stats.seconds,
        link_bytes=stats.link_bytes,
        link_seconds=stats.link_seconds,
        memory_bytes=stats.memory_bytes,
        totals_source=stats.source,
        half_duplex=isinstance(session.memory, HalfDuplexMemory),
        weight_bytes=runner.executable.weight_bytes,
        energy=total_energy(layers, stats.link_bytes, table),
        model_files=session.model_files,
    )


def _actions(total: Counter[str], config: Config, overhead: float) -> dict[str, int]:
    """The bus's `overhead`, of instructions and partly used beats, is shared out evenly."""
    on_bus = Counter(dram_byte=round(overhead * (total["load bytes"] + total["store bytes"])))
    actions = total + idling(total["cycles"], config) + on_bus
    return {name: actions[name] for name in asdict(EnergyTable()) if actions[name]}


def _totals(program: Program, run: TracedRun) -> list[Counter[str]]:
    """For each layer: its cycles, MACs, bytes and actions, and how long each queue is busy."""
    totals: list[Counter[str]] = [Counter() for _ in program.layers]
    claims = []
    for queue in _CLAIMS:
        for step, start, finish in _without_overlaps(run.spans.get(queue, []), program.config):
            layer, i = program.layer_of[step.pc], step.instruction
            claims.append((start, finish, layer))
            totals[layer][queue.name.lower()] += finish - start
            if isinstance(i, Matmul):
                totals[layer]["macs"] += i.m * i.k * i.n
            elif isinstance(i, Transfer | Message):
                totals[layer][f"{queue.name.lower()} bytes"] += i.bytes_moved
        steps = [span.step for span in run.spans.get(queue, [])]
        instructions = {step.pc: step.instruction for step in steps}
        for pc, times in Counter(step.pc for step in steps).items():
            totals[program.layer_of[pc]].update(
                repeated_actions(instructions[pc], times, program.config)
            )
    for layer, cycles in _shares(claims, run.cycles):
        totals[layer]["cycles"] = cycles
    return totals


def _without_overlaps(spans: Sequence[Span], config: Config) -> Iterator[Span]:
    """One queue's spans without their overlaps, the last first.

    A matmul enters the array while the one before is still leaving it, so each is given at least
    the cycles in which it feeds the array. Otherwise a layer could show over 100%.
    """
    later_start = spans[-1].finish if spans else 0
    for n, (step, start, finish) in reversed(list(enumerate(spans))):
        i, finish = step.instruction, min(finish, later_start)
        rows = 0
        if isinstance(i, Matmul):
            rows = ceil_div(i.k, config.rows) * ceil_div(i.n, config.cols) * i.m
        later_start = max(0, min(max(start, spans[n - 1].finish if n else 0), finish - rows))
        yield Span(step, later_start, finish)


def _shares(claims: Sequence[tuple[int, int, int]], cycles: int) -> Iterator[tuple[int, int]]:
    """Later claims win. An idle cycle goes to the layer that the core is waiting to start."""
    if not claims:
        yield 0, cycles
        return
    table = np.array(claims)
    times = np.minimum(table[:, :2], cycles)  # A board's count can be below the model's spans.
    edges = np.unique([0, cycles, *times.ravel()])
    owner = np.full(len(edges) - 1, -1)
    for (first, last), layer in zip(np.searchsorted(edges, times), table[:, 2], strict=True):
        owner[first:last] = layer
    busy = np.flatnonzero(owner >= 0)
    following = np.minimum(np.searchsorted(busy, np.arange(len(owner))), len(busy) - 1)
    yield from enumerate(map(int, np.bincount(owner[busy[following]], np.diff(edges))))
