"""The core's rates, as its counters and its trace report them."""

from itertools import combinations, product

import numpy as np
import pytest

from mxu import Memory
from mxu.isa import assemble
from mxu.runtime.target import Job
from mxu.spec.config import BANKS
from mxu.spec.isa.instructions import INSTRUCTION_BYTES, LOCAL_QUEUES
from mxu.spec.isa.registers import (
    COUNTERS,
    PROGRAM_ALIGNMENT,
)
from mxu.spec.isa.sizes import ACCUMULATOR_SPACING, CACHE_LINES
from tests.evidence.jobs import BUSY, MATMUL, counted
from tests.support.core_rig import WINDOW, target_of
from tests.support.cores import SMALL


def growth(rtl, body, step):
    """What each counter gains when `{n}` in the program goes from `step` to twice that."""
    short, long = (counted(rtl, body.format(n=n)) for n in (step, 2 * step))
    return {name: long[name] - short[name] for name in COUNTERS}


@pytest.mark.parametrize("queue", BUSY)
def test_each_unit_keeps_its_rate_and_a_wait_for_it_is_counted_as_that(rtl, queue):
    body, step = BUSY[queue]
    gained = growth(rtl, f"{body}\n{MATMUL} wait_{queue}=0", step)
    blamed = "matrix_busy" if queue == "matrix" else f"stall_{queue}"
    stalls = {name: n for name, n in gained.items() if n and name.startswith(("stall", "matrix"))}
    assert (gained["cycles"], stalls) == (256, {blamed: 256})
    assert gained["fetch_wait"] == gained["bank_conflicts"] == 0


@pytest.mark.parametrize(
    ("body", "step", "cycles"),
    [
        ("transpose y=bank2 y_stride=512 a=0 a_stride=4 rows={n} cols=4", 256, 256),
        ("vector y=bank2 y_stride=2 a=0 rows={n} cols=2 operation=row_sum", 128, 256),
        ("vector y=bank2 y_stride=4 a=0 b=bank1 rows={n} cols=2 operation=divide", 256, 256),
        ("load scratchpad=0 scratchpad_stride=4 memory=4096 rows={n} words=4", 256, 256),
        ("store scratchpad=0 memory=4096 memory_stride=8 rows={n} words=8", 128, 256),
        ("matmul y=bank2 a=0 w=bank1 m=4 k=4 n={n} finish=bf16", 256, 256),
        ("matmul y=bank2 a=0 w=bank1 m=16 k={n} n=4", 64, 256),
    ],
)
def test_short_rows_follow_each_other_with_no_gap(rtl, body, step, cycles):
    assert growth(rtl, body, step)["cycles"] == cycles


@pytest.mark.parametrize(
    ("counter", "body", "share"),
    [
        ("stall_weights", "matmul y=bank2 a=0 w=bank1 m=1 k=4 n={n}", 0.4),
        ("stall_hazard", "matmul y=bank2 a=0 w=bank1 m=1 k={n} n=4", 0.5),
        (
            "stall_operands",
            "matmul a=0 w=bank1 m={n} k=4 n=4 c_stride=8 start=initial finish=bf16",
            0.5,
        ),
        ("stall_empty", "loop count={n}\nnext", 1),
        ("stall_empty", 3 * f"{BUSY['matrix'][0].format(n=100)}\n" + "loop count={n}\nnext", 1),
        ("bank_conflicts", "vector y=bank2 a=0 b=2048 cols={n} operation=add", 0.4),
    ],
)
def test_a_counter_grows_with_its_cause(rtl, counter, body, share):
    gained = growth(rtl, body, 256)
    assert 0 < share * gained["cycles"] <= gained[counter] <= gained["cycles"]


@pytest.mark.parametrize(
    "body",
    [
        "matmul y=bank2 a={} w=0 m=4 k=64 n=4",
        "matmul y=bank2 a=0 w=bank1 c={} c_stride=8 start=initial m=4 k=4 n=64",
        "matmul y=bank2 a=0 w=bank1 m=256 k=4 n=4\nstore scratchpad={} memory=4096 words=512",
        "vector y=bank2 a={} b=0 cols=64 operation=add",
        "matmul y=bank2 a=0 w=bank1 m=256 k=4 n=4\n"
        "vector y=bank1 a_spread=immediate b={} cols=64 operation=add",
        "load scratchpad=0 memory=4096 words=1024\nmatmul y={} a=bank1 w=bank2 m=64 k=4 n=4",
        "load scratchpad=0 memory=4096 words=1024\nvector y={} a=bank1 cols=64 operation=copy",
    ],
)
def test_each_client_that_loses_a_bank_is_counted(rtl, body):
    shared, apart = (counted(rtl, body.format(at))["bank_conflicts"] for at in (4096, "bank3"))
    assert shared > apart == 0


# For each client of the scratchpad, a job in which it uses the bank `at`. A `matmul` has to read a
# `spare` bank as well.
READERS = {
    "w": "matmul a={spare} w={at} m=16 k=32 n=4 finish=accumulator",
    "a": "matmul a={at} w={spare} m=16 k=32 n=4 finish=accumulator",
    "store": "store scratchpad={at} memory=4096 words=512",
    "vector b": "vector y=4096 a_spread=immediate b={at} cols=256 operation=add",
    "vector a": "vector y=4096 a={at} cols=256 operation=copy",
}
WRITERS = {
    "load": "load scratchpad={at} memory=4096 words=512",
    "y": "matmul y={at} a=4096 w=bank1+4096 m=128 k=4 n=4 finish=bf16",
    "vector y": "vector y={at} a_spread=immediate cols=256 operation=copy",
}
IN_ONE_JOB = {
    ("w", "a"): "matmul w={} a={} m=16 k=32 n=4 finish=accumulator",
    ("vector b", "vector a"): "vector y=4096 b={} a={} cols=256 operation=add",
}
PAIRS = [*combinations(READERS, 2), *combinations(WRITERS, 2)]


@pytest.mark.parametrize("pair", PAIRS, ids=" and ".join)
def test_two_clients_conflict_in_every_bank_that_they_share_and_in_no_other(rtl, pair):
    for banks in product(range(BANKS), repeat=2):
        spare = f"bank{min(set(range(BANKS)) - set(banks))}"
        places = f"bank{banks[0]}", f"bank{banks[1]}+2048"
        if pair in IN_ONE_JOB:
            body = IN_ONE_JOB[pair].format(*places)
        else:
            jobs = zip(map((READERS | WRITERS).get, pair), places, strict=True)
            body = "\n".join(job.format(at=at, spare=spare) for job, at in jobs)
        assert bool(counted(rtl, body)["bank_conflicts"]) == (banks[0] == banks[1]), banks


@pytest.mark.parametrize("m", [4, 7, ACCUMULATOR_SPACING - 1, ACCUMULATOR_SPACING])
def test_a_row_waits_for_its_accumulator_no_longer_than_it_must(rtl, m):
    gained = growth(rtl, f"matmul y=bank2 a=0 w=bank1 m={m} k={{n}} n=4", 64)
    assert gained["cycles"] == 16 * ACCUMULATOR_SPACING
    assert gained["stall_hazard"] == 16 * (ACCUMULATOR_SPACING - m)


@pytest.mark.parametrize("written", [8, SMALL.accumulator_depth - 4])
def test_a_later_row_of_a_matmul_waits_only_for_an_accumulator_that_it_reads(rtl, written):
    """Four rows store from `written` on. The next matmul starts `lead` accumulators below."""

    def matmul(first, m, start):
        where = f"accumulator={first} start={start} finish=accumulator"
        return f"matmul a=0 w=bank1 m={m} k=4 n=4 {where}"

    def stalls(lead, m):
        backlog = matmul(100, 200, "nothing")  # The others queue up behind it.
        pair = matmul(written, 4, "nothing"), matmul(written - lead, m, "accumulator")
        return counted(rtl, "\n".join([backlog, *pair, matmul(100, 4, "nothing")]))["stall_hazard"]

    for lead in range(1, ACCUMULATOR_SPACING - 3):
        assert stalls(lead, lead + 4) == ACCUMULATOR_SPACING - 4 - lead
        assert stalls(lead, lead) == 0


def test_only_a_write_to_that_very_accumulator_holds_a_row(rtl):
    """The second matmul would follow the first `distance` rows behind, but for one address bit."""
    rows = ACCUMULATOR_SPACING + 1

    def stalls(written, read, finish="accumulator"):
        text = f"""matmul a=0 w=bank1 m=80 k=4 n=4 finish=accumulator
            matmul y=bank2 a=0 w=bank1 m={rows} k=4 n=4 accumulator={written} finish={finish}
            matmul y=bank2 a=0 w=bank1 m=4 k=4 n=4 accumulator={read} start=accumulator"""
        return counted(rtl, text)["stall_hazard"]

    for distance in range(1, ACCUMULATOR_SPACING):
        read = rows - distance
        assert stalls(0, read) == ACCUMULATOR_SPACING - distance
        assert stalls(0, read, "bf16") == 0
        for bit in 32, 64, 128, 256:
            assert stalls(bit, read) == stalls(0, read + bit) == 0, (distance, bit)


def test_a_loop_that_just_fills_the_cache_is_fetched_once(rtl):
    filling = "begin\n" * (CACHE_LINES * PROGRAM_ALIGNMENT // INSTRUCTION_BYTES - 4)
    assert growth(rtl, f"loop count={{n}}\n{filling}next", 1)["fetch_wait"] == 0


def test_a_cached_instruction_takes_three_cycles(rtl):
    bodies = ("loop count={n}\n" + "begin\n" * count + "next" for count in (1, 3))
    short, long = (growth(rtl, body, 16)["cycles"] for body in bodies)
    assert long - short == 16 * 2 * 3


def test_the_memorys_latency_is_counted_as_waiting(rtl):
    body = "load scratchpad=0 memory=4096 words=1\nstore scratchpad=0 memory=0 words=1 wait_load=0"
    slow, fast = counted(rtl, body, Memory()), counted(rtl, body)
    gained = {name: slow[name] - fast[name] for name in COUNTERS if slow[name] != fast[name]}
    once = Memory().latency - WINDOW.latency
    thrice = dict.fromkeys(["cycles", "stall_empty", "bus_wait"], 3 * once)
    assert gained == thrice | {"fetch_wait": once}


def test_the_trace_shows_each_instruction_once(rtl):
    target = target_of(rtl(SMALL, 0, WINDOW))
    lines = [body.format(n=step) for body, step in BUSY.values()]
    waits = " ".join(f"wait_{queue}=0" for queue in BUSY)
    code = assemble("\n".join(["begin", *(f"{line} {waits}" for line in lines), "end"]))
    target.write(0, np.frombuffer(code, "<u2"))
    counters, spans = target.execute(Job(0, code, traced=True))
    edges = [edge for queue in LOCAL_QUEUES for span in spans[queue] for edge in span]
    assert len(edges) == 8 and edges == sorted(edges) and edges[-1] <= counters["cycles"]
    assert all(256 <= stop - begin < 400 for ((begin, stop),) in spans.values())
