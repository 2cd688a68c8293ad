"""An instruction waits for the job that it names, and for no other."""

from collections import Counter
from itertools import permutations, product

import numpy as np
import pytest

import mxu
from mxu.isa import assemble
from mxu.runtime.target import Job
from mxu.spec.isa.instructions import LOCAL_QUEUES, Queue
from mxu.spec.isa.sizes import QUEUE_DEPTH
from tests.evidence.jobs import BUSY, counted
from tests.support.core_rig import WINDOW, target_of
from tests.support.cores import SMALL


@pytest.mark.parametrize("slow", LOCAL_QUEUES)
@pytest.mark.parametrize("waiter", LOCAL_QUEUES)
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


def job(queue, steps=0, **waits):
    body, step = BUSY[queue.name.lower()]
    waits = (f"wait_{name.lower()}={distance}" for name, distance in waits.items())
    return assemble(" ".join([body.format(n=max(1, int(step * steps))), *waits]))


@pytest.mark.parametrize("slow", LOCAL_QUEUES)
@pytest.mark.parametrize("waiter", LOCAL_QUEUES)
def test_only_the_ticket_that_a_wait_names_ends_it(rtl, waiter, slow):
    """A third queue holds up the job before the named one, so that both finish during the wait."""
    third = next(queue for queue in reversed(LOCAL_QUEUES) if queue not in (waiter, slow))
    target = target_of(rtl(SMALL, 0, WINDOW))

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


@pytest.mark.parametrize("queue", [Queue.LOAD, Queue.MATRIX, Queue.STORE])
def test_jobs_that_have_backed_up_start_as_far_apart_as_the_model_says(rtl, queue):
    """Two short jobs wait, ready, behind a long one. The vector unit takes only one at a time."""
    name = queue.name.lower()
    short = BUSY[name][0].format(n=1)
    code = assemble("\n".join(["begin", PIECEMEAL[name], short, short, "end"]))
    gaps = []
    with mxu.open("model", SMALL, memory=WINDOW) as model:
        for target in map(target_of, (rtl(SMALL, 0, WINDOW), model)):
            target.write(16384, np.frombuffer(code, "<u2"))
            _, (first, _), (second, _) = target.execute(Job(16384, code, traced=True)).spans[queue]
            gaps.append(second - first)
    assert gaps[0] == gaps[1]


@pytest.mark.parametrize("other", [Queue.MATRIX, Queue.VECTOR, Queue.LOAD])
def test_a_job_starts_however_many_later_ones_have_overtaken_it(rtl, other):
    """The counts of the `other` queue come round again while a long store holds the job back."""
    name, long = other.name.lower(), "store scratchpad=bank3 memory=4096 words=1 rows=2500"
    short = BUSY[name][0].format(n=1)
    held = f"store scratchpad=bank3 memory=4096 words=1 wait_store=0 wait_{name}=0"
    cycles = {
        counted(rtl, f"{long}\n{short}\n{held}\nloop count={n}\n{short}\nnext")["cycles"]
        for n in (1, 31, 32, 40, 63, 64)
    }
    assert max(cycles) - min(cycles) < 150


@pytest.mark.parametrize(("waiter", "other"), list(permutations(LOCAL_QUEUES, 2)))
def test_a_ticket_expires_at_every_place_in_a_queue(rtl, waiter, other):
    """Kept, it would seem to lie ahead once 40 more jobs have finished, and nothing would end."""
    own, name = waiter.name.lower(), other.name.lower()
    (body, step), overtaking = BUSY[own], BUSY[name][0].format(n=1)
    # In banks of its own, so that the waiter's long jobs do not hold it up.
    overtaking = overtaking.replace("bank3", "bank2").replace("a=0 b=bank1", "a=bank2 b=bank2")
    target, short = target_of(rtl(SMALL, 0, WINDOW)), body.format(n=1)
    long = body.format(n=step * (2 if waiter is Queue.MATRIX else 7))
    for place in range(QUEUE_DEPTH):
        # Fetches would wait behind loads, so it is the second turn that counts.
        lines = [*[short] * place, "loop count=2", "loop count=6", long, "next", overtaking]
        lines += [f"{short} wait_{own}=0 wait_{name}=0", "loop count=40", overtaking, "next"]
        code = assemble("\n".join(["begin", *lines, "next", "end"]))
        target.write(16384, np.frombuffer(code, "<u2"))
        spans = target.execute(Job(16384, code, traced=True, max_cycles=10**5)).spans
        assert spans[waiter][-1][0] > spans[other][-1][1], place


@pytest.mark.parametrize(("waiter", "slow"), list(permutations(LOCAL_QUEUES, 2)))
def test_a_ticket_outlasts_one_lap_at_every_place_in_a_queue(rtl, waiter, slow):
    """The job before the named one ends a lap of its queue, an odd or even time into the wait."""
    third = next(queue for queue in reversed(LOCAL_QUEUES) if queue not in (waiter, slow))
    target = target_of(rtl(SMALL, 0, WINDOW))
    lap = job(slow) * (QUEUE_DEPTH - 1)
    rest = job(slow, **{third.name: 0}) + job(slow, 1 / 8) + job(waiter, **{slow.name: 0})
    for place, cycles in product(range(QUEUE_DEPTH), (256, 257)):
        jobs = job(waiter) * place + lap + job(third, cycles / 256) + rest
        code = assemble("begin") + jobs + assemble("end")
        target.write(16384, np.frombuffer(code, "<u2"))
        spans = target.execute(Job(16384, code, traced=True, max_cycles=10**5)).spans
        assert spans[waiter][-1][0] > spans[slow][-1][1], (place, cycles)
