"""When each instruction ran, and that as a trace which Perfetto opens."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mxu.runtime.target import Target
from mxu.spec.config import Config
from mxu.spec.isa.assembly import disassemble
from mxu.spec.isa.encoding import encode, mnemonic
from mxu.spec.isa.instructions import (
    LINK_QUEUES,
    LOCAL_QUEUES,
    Get,
    Loop,
    Matmul,
    Message,
    Queue,
    Queued,
    Transfer,
    Transpose,
    Vector,
)
from mxu.spec.isa.walk import Step, walk
from mxu.spec.pod import port_name
from mxu.spec.timing.clock import Clock
from mxu.spec.timing.outcome import Outcome
from mxu.support.errors import InputError


class Span(NamedTuple):
    step: Step
    start: int
    finish: int


class TracedRun(NamedTuple):
    """`source` says whether the spans were modelled or simulated."""

    cycles: int
    spans: dict[Queue, list[Span]]
    source: str


def traced_run(target: Target, code: bytes, outcome: Outcome) -> TracedRun:
    """A target that cannot see inside its core gets the cycle model's spans."""
    steps = list(walk(code, target.config, target.memory.words))
    kinds = {type(i) for _, i, _ in steps if isinstance(i, Get | Loop) and i.register}
    if kinds == {Get, Loop}:
        raise InputError("a program that may take a loop's count from data has no timeline")
    source = target.source
    if outcome.spans is None:
        clock = Clock(target.config, target.memory, traced=True)
        for step in steps:
            clock.add(step)
        outcome, source = clock.outcome(), "modelled"
    spans = {}
    for queue, times in (outcome.spans or {}).items():
        own = (step for step in steps if getattr(step.instruction, "queue", None) is queue)
        spans[queue] = [Span(step, *time) for step, time in zip(own, times, strict=True)]
    return TracedRun(outcome.counters["cycles"], spans, source)


def as_trace(cores: Sequence[Sequence[TracedRun]], config: Config) -> bytes:
    """Chrome's trace event format. A core's runs follow one another; a microsecond is a cycle."""
    tracks = {_track(queue): queue.name.lower() for queue in LOCAL_QUEUES}
    for queue, port in itertools.product(LINK_QUEUES, range(config.ports)):
        tracks[_track(queue, port)] = f"{queue.name.lower()}, {port_name(port)}"
    longest = (max(run.cycles for run in each if run) for each in itertools.zip_longest(*cores))
    origins, events = list(itertools.accumulate(longest, initial=0)), list[dict[str, Any]]()
    for number, runs in enumerate(cores):
        sources = " and ".join(dict.fromkeys(run.source for run in runs)) or "idle"
        core = f"{config} core {number}" if len(cores) > 1 else f"{config} core"
        own = [_naming_event("process_name", 0, f"{core}, {sources}; 1 us is 1 cycle")]
        own += [_naming_event("thread_name", track, name) for track, name in tracks.items()]
        for run, origin in zip(runs, origins, strict=False):
            for queue, spans in run.spans.items():
                own += _slices(queue, spans, origin)
        events += (event | {"pid": number + 1} for event in own)
    return json.dumps({"traceEvents": events}).encode()


def _slices(queue: Queue, spans: Sequence[Span], origin: int) -> Iterator[dict[str, Any]]:
    """Slices of one track may not overlap, so each is shown from when the last one finished."""
    shown = Counter[int]()
    for step, start, finish in spans:
        i = step.instruction
        assert isinstance(i, Queued)
        track = _track(queue, i.port) if isinstance(i, Message) else _track(queue)
        since, shown[track] = max(start, shown[track]), finish
        text = disassemble(encode([i])).strip()
        yield {
            "ph": "X",
            "tid": track,
            "name": _title(i),
            "ts": origin + since,
            "dur": finish - since,
            "args": {"pc": step.pc, "started": origin + start, "instruction": text},
        }


def _track(queue: Queue, port: int = 0) -> int:
    """Its number, from 1. Each port has a track for sending and one for receiving."""
    return queue + 1 + port * len(LINK_QUEUES)


def _title(i: Queued) -> str:
    if isinstance(i, Matmul):
        return f"matmul {i.m}x{i.k}x{i.n}"
    if isinstance(i, Transfer | Message):
        return f"{mnemonic(type(i))} {i.bytes_moved:,} B"
    assert isinstance(i, Vector | Transpose)
    return f"{i.operation.name.lower() if isinstance(i, Vector) else 'transpose'} {i.rows}x{i.cols}"


def _naming_event(kind: str, track: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "tid": track, "name": kind, "args": {"name": name}}
