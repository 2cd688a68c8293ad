"""The core's registers and counters, its rates, and stopping it at any moment."""

from collections import Counter

import numpy as np
import pytest

from cores import SMALL
from evidence.driving import finish, finish_within, program, reset, start
from mxu import Memory, ToolError
from mxu._isa.encoding import fields_of
from mxu._isa.instructions import INSTRUCTION_BYTES, INSTRUCTIONS, Queue
from mxu._isa.registers import (
    COUNTERS,
    DEFAULT_PATIENCE,
    PROGRAM_ALIGNMENT,
    Register,
    counter_address,
)
from mxu._isa.sizes import ACCUMULATOR_SPACING, CACHE_LINES, QUEUE_DEPTH
from mxu._isa.walk import walk
from mxu._runtime.target import Job
from mxu.isa import Cause, Halted, assemble
from mxu_sim.expected import random_trial
from mxu_sim.pipe import Trouble
from test_core import WINDOW, WORDS, assert_trial, run, target_of

MATMUL = "matmul y=bank2 a=0 w=bank1 m=1 k=1 n=1"
HOLDS = {
    Register.INTERRUPT_ENABLE: 1,
    Register.WINDOW_BASE: 0xFFFF_F000,
    Register.WINDOW_PAGES: 0x1F_FFFF,
    Register.PROGRAM: 0xFFFF_FF00,
    Register.PATIENCE: 0xFFFF_FFFF,
}


def get(target, register):
    return target.read_registers(register.address, 1)[0]


def refuses(target, address, value=None):
    try:
        if value is None:
            target.read_registers(address, 1)
        else:
            target.write_registers([(address, value)])
    except ToolError as error:
        assert "refused" in str(error)
        return True
    return False


def test_each_register_holds_its_own_bits_and_refuses_the_others(rtl):
    target = target_of(rtl(SMALL, 0, WINDOW))
    reset(target)
    fresh = dict.fromkeys(HOLDS, 0) | {Register.PATIENCE: DEFAULT_PATIENCE}
    fresh[Register.INTERRUPT_ENABLE] = 1
    held = dict(fresh)
    for register, mask in HOLDS.items():
        for value in *(1 << bit for bit in range(32)), 0, mask:
            assert {each: get(target, each) for each in HOLDS} == held
            assert refuses(target, register.address, value) == bool(value & ~mask)
            held[register] = held[register] if value & ~mask else value
    for bit in range(1, 32):
        assert refuses(target, Register.INTERRUPT.address, 1 << bit)
        assert refuses(target, Register.CONTROL.address, 1 << bit) == (bit > 1)
    reset(target)
    assert {each: get(target, each) for each in HOLDS} == fresh


def test_only_registers_answer(rtl):
    target = target_of(rtl(SMALL, 0, WINDOW))
    writable = {register.address for register in Register if register.access != "read"}
    readable = {register.address for register in Register}
    readable |= {counter_address(name) + half for name in COUNTERS for half in (0, 4)}
    for address in sorted({each ^ 1 << bit >> 1 for each in readable for bit in range(13)}):
        assert refuses(target, address) == (address not in readable), address
        assert refuses(target, address, 0) == (address not in writable), address
    reset(target)


def test_a_running_core_refuses_a_new_setup(rtl):
    target = target_of(rtl(SMALL, 0, WINDOW))
    start(target, assemble("begin\nloop count=2000\nnext\nend"))
    assert (get(target, Register.CAUSE), get(target, Register.INTERRUPT)) == (Cause.NONE, 0)
    for register in Register:
        if register.access == "setup":
            assert refuses(target, register.address, 4096)
    assert refuses(target, Register.CONTROL.address, 1)
    assert finish(target) == (Cause.DONE, 3)
    for value, raised in (0, 1), (1, 0):
        target._set(INTERRUPT=value)
        assert get(target, Register.INTERRUPT) == raised


def test_each_bit_of_each_instruction_is_judged_as_the_model_judges_it(rtl):
    target = target_of(rtl(SMALL, 0, WINDOW))
    lines = f"""begin; end; loop count=1; next; set register=r1 value=0
        load scratchpad=0 memory=0 words=1; store scratchpad=0 memory=4096 words=1; {MATMUL}
        vector y=bank2 a=0 b=bank1 cols=1 operation=add; transpose y=bank2 a=0 rows=1 cols=1"""
    for kind, line in zip(INSTRUCTIONS, lines.replace("\n", ";").split(";"), strict=True):
        word = int.from_bytes(assemble(line), "little")
        idle = [f for f in fields_of(kind) if f.name.endswith(("stride", "immediate", "clear"))]
        skipped = {field.offset + n for field in idle for n in range(field.bits)}
        for bit in sorted(set(range(8 * INSTRUCTION_BYTES)) - skipped):
            code = (word ^ 1 << bit).to_bytes(INSTRUCTION_BYTES, "little") + bytes(32)
            try:
                expected = Cause.DONE, list(walk(code, SMALL, WORDS))[-1].pc
            except Halted as halt:
                expected = halt.cause, halt.pc
            start(target, code)
            got = finish_within(target, 150)
            assert got == expected or (got[0], expected[1]) == (Cause.ABORTED, 1), (line, bit)


@pytest.mark.parametrize("how", ["abort", "reset"])
def test_nothing_of_a_program_that_is_cut_short_reaches_the_next(rtl, how):
    target, rng = target_of(rtl(SMALL, 20, WINDOW)), np.random.default_rng(len(how))
    trials = [random_trial(rng, SMALL, size=4) for _ in range(5)]
    lengths = [assert_trial(target, trial, how)["cycles"] for trial in trials]
    for n in range(20):
        trial = trials[n % 5]
        target.write(0, trial.before)
        start(target, trial.code, trial.entry)
        target.simulator.run(int(rng.integers(lengths[n % 5] * 0.8)), traced=False)
        if how == "reset":
            reset(target)
            assert target._status() == (False, Cause.NONE, 0)
            assert not get(target, Register.INTERRUPT)
        else:
            target.stop()
        assert_trial(target, trials[n // 4], (how, n))


def counted(rtl, body, memory=WINDOW):
    cause, _, counters = run(target_of(rtl(SMALL, 0, memory)), assemble(f"begin\n{body}\nend"))
    assert cause is Cause.DONE
    return counters


def growth(rtl, body, step):
    """What each counter gains when `{n}` in the program goes from `step` to twice that."""
    short, long = (counted(rtl, body.format(n=n)) for n in (step, 2 * step))
    return {name: long[name] - short[name] for name in COUNTERS}


# For each queue, an instruction that takes 256 cycles more with each `step` more, and that step.
BUSY = {
    "load": ("load scratchpad=bank3 memory=4096 words={n}", 1024),
    "matrix": ("matmul y=bank3 y_stride=4 a=0 w=bank1 m={n} k=4 n=4 finish=bf16", 256),
    "vector": ("vector y=bank3 a=0 b=bank1 cols={n} operation=add", 512),
    "store": ("store scratchpad=bank3 memory=4096 words={n}", 1024),
}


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
        "matmul y=bank2 a=bank1 w=0 c={} c_stride=8 start=initial m=4 k=4 n=64",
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


@pytest.mark.parametrize("patience", [*(1 << n for n in range(10)), 200, 4097, 70_000])
def test_the_watchdog_waits_as_long_as_it_is_told(rtl, patience):
    target = target_of(rtl(SMALL, 0, WINDOW))
    target._set(PATIENCE=patience)
    target.make_trouble(Trouble(silent=True))
    start(target, program())
    assert finish(target) == (Cause.DEADLOCK, 0)
    assert patience <= target.counters()["cycles"] < patience + 20
    target.make_trouble(Trouble())
    reset(target)


@pytest.mark.parametrize(
    "body",
    [
        *(body.format(n=step) for body, step in BUSY.values()),
        "loop count=100\nnext",
        "vector y=bank2 a_spread=immediate cols=600 operation=row_sum",
    ],
)
def test_any_work_keeps_the_watchdog_away(rtl, body):
    target = target_of(rtl(SMALL, 0, WINDOW))
    target._set(PATIENCE=120)
    try:
        counted(rtl, body)
    finally:
        reset(target)


def test_the_trace_shows_each_instruction_once(rtl):
    target = target_of(rtl(SMALL, 0, WINDOW))
    lines = [body.format(n=step) for body, step in BUSY.values()]
    waits = " ".join(f"wait_{queue}=0" for queue in BUSY)
    code = assemble("\n".join(["begin", *(f"{line} {waits}" for line in lines), "end"]))
    target.write(0, np.frombuffer(code, "<u2"))
    counters, spans = target.execute(Job(0, code, traced=True))
    edges = [edge for queue in Queue for span in spans[queue] for edge in span]
    assert len(edges) == 8 and edges == sorted(edges) and edges[-1] <= counters["cycles"]
    assert all(256 <= stop - begin < 400 for ((begin, stop),) in spans.values())


@pytest.mark.parametrize("slow", Queue)
@pytest.mark.parametrize("waiter", Queue)
def test_a_wait_holds_alike_from_every_place_in_a_full_queue(rtl, waiter, slow):
    """The trace says when the waiter started, and when the instruction that it names finished."""
    issued, lines, waits = Counter(), ["begin"], []
    all_done = " ".join(f"wait_{queue}=0" for queue in BUSY)

    def issue(queue, size=0, wait=""):
        body, step = BUSY[queue.name.lower()]
        lines.append(f"{body.format(n=max(1, step * size))} {wait}")
        issued[queue] += 1
        return issued[queue] - 1

    for turn in range(QUEUE_DEPTH):
        # Each turn ends one place further on in both queues.
        distance = turn if waiter != slow else 0
        named = issue(slow, 1, all_done)
        for _ in range(distance):
            issue(slow)
        waits.append((named, issue(waiter, 0, f"wait_{slow.name.lower()}={distance}")))
        for _ in range(QUEUE_DEPTH - (waiter == slow)):
            issue(waiter)
        while issued[slow] % QUEUE_DEPTH != (turn + 1) % QUEUE_DEPTH:
            issue(slow)
    if slow is Queue.LOAD:  # Fetches would wait behind it, so judge a turn that is in the cache.
        lines = ["loop count=2", *lines, "next"]
        waits = [(named + issued[slow], number + issued[waiter]) for named, number in waits]
    target, code = target_of(rtl(SMALL, 0, WINDOW)), assemble("\n".join([*lines, "end"]))
    target.write(16384, np.frombuffer(code, "<u2"))
    spans = target.execute(Job(16384, code, traced=True, max_cycles=10**6)).spans
    (gap,) = {spans[waiter][number][0] - spans[slow][named][1] for named, number in waits}
    assert 0 < gap < 8


@pytest.mark.parametrize("slow", Queue)
@pytest.mark.parametrize("waiter", Queue)
def test_only_the_ticket_that_a_wait_names_ends_it(rtl, waiter, slow):
    """A third queue holds up the job before the named one, so that both finish during the wait."""
    third = next(queue for queue in reversed(Queue) if queue not in (waiter, slow))
    target = target_of(rtl(SMALL, 0, WINDOW))

    def job(queue, steps=0, **waits):
        body, step = BUSY[queue.name.lower()]
        waits = (f"wait_{name.lower()}={distance}" for name, distance in waits.items())
        return assemble(" ".join([body.format(n=max(1, int(step * steps))), *waits]))

    begin, end = assemble("begin"), assemble("end")
    pair = job(third, 1) + job(slow, **{third.name: 0}) + job(slow, 1 / 8)
    for place in range(QUEUE_DEPTH):
        # At each place in the waiter's queue, each bit of the ticket takes both values.
        if waiter is slow:
            cases = [((place - 1 - distance) % QUEUE_DEPTH, distance) for distance in (0, 1, 2, 4)]
        else:
            cases = [(place, 0), (QUEUE_DEPTH - 1 - place, 0)]
        for ticket, distance in cases:
            earlier = (ticket - 1) % QUEUE_DEPTH
            code = begin + job(waiter) * place * (waiter is not slow) + job(slow) * earlier + pair
            code += job(slow) * distance + job(waiter, **{slow.name: distance}) + end
            target.write(16384, np.frombuffer(code, "<u2"))
            spans = target.execute(Job(16384, code, traced=True, max_cycles=10**5)).spans
            assert spans[waiter][-1][0] > spans[slow][earlier + 1][1], (place, ticket)


# For each queue, a job in so many pieces that its unit cannot take the next one until it is nearly
# done, by when all earlier ones have finished.
PIECEMEAL = {
    "load": "load scratchpad=bank3 memory=4096 rows=80 words=1",
    "matrix": "matmul y=bank3 a=0 w=bank1 m=1 k=4 n=200",
    "vector": "vector y=bank3 a=0 cols=40 operation=copy",
    "store": "store scratchpad=bank3 memory=4096 rows=80 words=1",
}


@pytest.mark.parametrize("queue", BUSY)
def test_a_wait_on_its_own_queue_is_not_held_by_the_jobs_after_the_named_one(rtl, queue):
    """The named job is unfinished when the waiter is issued, and finished before its turn."""
    body, step = BUSY[queue]
    long, short = body.format(n=step), body.format(n=1)

    def cycles(between, wait):
        jobs = [f"{long} wait_{queue}=0", *[short] * (between - 1), PIECEMEAL[queue]]
        jobs += [f"{short} {wait}"] + [short] * (between % 2 == 0)
        # An odd number of jobs visits every place in the queue. The first turn fills the cache.
        text = "\n".join([f"loop count={QUEUE_DEPTH + 1}", *jobs, "next"])
        return counted(rtl, text)["cycles"]

    for distance in range(1, QUEUE_DEPTH - 1):
        unhindered = cycles(distance, "")
        assert cycles(distance, f"wait_{queue}={distance}") == unhindered, distance
    assert cycles(distance, f"wait_{queue}=0") > unhindered
