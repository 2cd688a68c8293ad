"""Running a directed program on the small core and on the software model."""

import numpy as np

import mxu
from mxu.isa import Cause
from mxu.spec.config import bank_words
from mxu_sim.random_programs.programs import random_memory
from tests.support.core_rig import WINDOW, WORDS, run, target_of
from tests.support.cores import SMALL

BANK = bank_words(SMALL)
FILL = f"begin\nload scratchpad=0 memory=0 words={BANK}\n"
FILL += "load scratchpad=bank1 memory=8200 words=16\n"


def assert_like_the_model(rtl, code, stall_percent=0):
    """Every word, and each counter that the model has exactly. The scratchpad is filled first."""
    before = np.zeros(WORDS, np.uint16)
    before[: 4 * BANK] = random_memory(np.random.default_rng(len(code)), 4 * BANK)
    outcomes = []
    with mxu.open("model", SMALL, memory=WINDOW) as model:
        for target in map(target_of, (rtl(SMALL, stall_percent, WINDOW), model)):
            target.write(0, before)
            *halt, counters = run(target, code, 4 * BANK, max_cycles=10**7)
            outcomes += [(halt, counters, target.read(0, WORDS))]
    (halt, counted, words), (expected_halt, predicted, expected) = outcomes
    assert halt == expected_halt == [Cause.DONE, None]
    np.testing.assert_array_equal(words, expected)
    del predicted["cycles"]
    assert predicted.items() <= counted.items()
