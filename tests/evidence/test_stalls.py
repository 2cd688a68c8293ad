"""A unit that is held up keeps its place, and does not finish a job early."""

import numpy as np
import pytest

from mxu.isa import assemble
from mxu.spec.isa.sizes import QUEUE_DEPTH
from mxu_sim.random_programs.dice import Dice
from tests.evidence.modelled import BANK, FILL, assert_like_the_model

AFTER_ALL = "wait_load=0 wait_matrix=0 wait_vector=0 wait_store=0"

# A count's top bit is set while the buffers fill, and then every other bit comes down from 1.
MANY = (1 << 15) + 256
# Each turn of the long loop takes two cycles, so its counter has to stand still for one.
SLOW_TURNS = {
    "rows of a load": f"load scratchpad=bank2 memory=3 words=2 rows={MANY}",
    "planes of a load": f"load scratchpad=bank2 memory=9 words=1 rows=2 planes={MANY}",
    "rows of a store": f"store scratchpad=5 memory=9003 words=2 rows={MANY}",
    "planes of a store": f"store scratchpad=5 memory=9000 words=1 rows=2 planes={MANY}",
    "rows of a vector": f"vector y=bank2 a=0 rows={MANY} cols=3 operation=copy",
    "rows of a matmul": "matmul y=bank2 y_stride=8 a=0 a_stride=1 w=bank1 c=9 c_stride=8 "
    "start=initial m=512 k=1 n=4",
}


@pytest.mark.parametrize("name", SLOW_TURNS)
def test_large_counts_keep_every_bit_while_they_wait(rtl, name):
    text = f"{FILL}load scratchpad=bank2 memory=3 words=4096\n{SLOW_TURNS[name]} wait_load=0\n"
    text += f"store scratchpad=bank2 memory=16384 words=4096 {AFTER_ALL}\nend"
    assert_like_the_model(rtl, assemble(text))


@pytest.mark.parametrize(
    "job",
    [
        "transpose y_stride=8 a_stride=8 rows={rows} cols={cols}",
        "vector y_stride=16 a_stride=16 rows={rows} cols={cols} operation=copy",
        "matmul y_stride=16 a_stride=4 w=bank1 m={rows} k=4 n={cols}",
    ],
    ids=["transpose", "vector", "matmul"],
)
def test_any_write_of_a_job_may_lose_its_bank(rtl, job):
    """A load from a stalling memory takes the bank on and off, while small jobs write to it."""
    dice, jobs, room = Dice(np.random.default_rng(0)), 24, 128
    lines = [f"load scratchpad=bank2 memory=3 words={jobs * room}"]
    # Fetches would wait behind the load, so it is the second turn that counts.
    lines += ["loop count=2", f"load scratchpad=bank2+4096 memory=0 words=4096 rows=2 {AFTER_ALL}"]
    for n in range(jobs):
        sized = job.format(rows=dice.between(1, 8), cols=dice.between(1, 8))
        lines += [f"{sized} y=bank2+{n * room} a=r1+{n * room} wait_load=1"]
    lines += ["set register=r1 value=2", "next"]
    lines += [f"store scratchpad=bank2 memory=20000 words={jobs * room} {AFTER_ALL}", "end"]
    assert_like_the_model(rtl, assemble(FILL + "\n".join(lines)), stall_percent=30)


@pytest.mark.parametrize("behind", range(QUEUE_DEPTH))
def test_a_matmul_with_no_y_finishes_with_its_last_row_after_any_backlog(rtl, behind):
    """Jobs pile up `behind` one whose Y is slow to write. Later, a load overwrites a row of A."""
    keep = "a=0 a_stride=4 w=bank1 k=4 n=4 finish=accumulator"
    lines = ["matmul y=bank2 a=0 w=bank1 m=256 k=4 n=4 wait_load=0"]
    lines += [f"matmul {keep} m=1"] * behind
    lines += [
        f"matmul {keep} m=200 wait_matrix=0",
        f"load scratchpad={4 * 199} memory={BANK} words=4 wait_matrix=0",
        "matmul y=bank2 a=0 w=bank1 m=1 k=1 n=4 accumulator=199 start=accumulator wait_load=0",
        f"store scratchpad=bank2 memory=20000 words=8 {AFTER_ALL}",
    ]
    assert_like_the_model(rtl, assemble(FILL + "\n".join([*lines, "end"])))
