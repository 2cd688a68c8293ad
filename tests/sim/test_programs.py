"""The random programs keep their promises, checked word by word."""

from collections import Counter

import numpy as np
import pytest

from mxu import Config, InputError
from mxu.spec.config import bank_words
from mxu.spec.formats import from_bf16_bits
from mxu.spec.isa import instructions as isa
from mxu.spec.isa.encoding import version_needed
from mxu.spec.isa.registers import Cause
from mxu.spec.isa.verifier import verify
from mxu.spec.isa.walk import Halted
from mxu_sim.random_programs.faults import corrupt, known_steps
from mxu_sim.random_programs.programs import random_memory, random_program
from tests.support.isa_oracles import words_of

SETUPS = [
    (Config(1, 1, accumulator_depth=1, scratchpad_kib=1), 64),
    (Config(1, 1, accumulator_depth=1, scratchpad_kib=1), 2048),
    (Config(3, 5, accumulator_depth=7), 6144),
    (Config(8, 8), 1 << 14),
    (Config(16, 4, accumulator_depth=1 << 16, scratchpad_kib=1 << 14), 1 << 18),
]


def programs(config, window, count, size=25):
    for seed in range(count):
        yield random_program(np.random.default_rng(seed), config, window, size=size)


def check_promises(code, config, window):
    verify(code, config, window)
    defined, unstored, stored, summing = set(), set(), set(), set()
    for _, i, regions in known_steps(code, config, window):
        sets = {name: set(words_of(region)) for name, region in regions.items()}
        if isinstance(i, isa.Store):
            assert sets["scratchpad"] <= defined
            assert not sets["memory"] & stored
            stored |= sets["memory"]
            unstored -= sets["scratchpad"]
        elif regions:
            written = sets.pop("y", None) or sets.pop("scratchpad", set())
            assert all(words <= defined for name, words in sets.items() if name != "memory")
            if getattr(i, "operation", None) is isa.Operation.SELECT:
                assert written <= defined
            assert not written & unstored
            defined |= written
            unstored |= set() if isinstance(i, isa.Load) else written
        if isinstance(i, isa.Matmul):
            assert (i.accumulator in summing) == (i.start is isa.Start.ACCUMULATOR)
            (summing.add if i.finish is isa.Finish.ACCUMULATOR else summing.discard)(i.accumulator)
    assert not unstored
    assert not summing


@pytest.mark.parametrize(("config", "window"), SETUPS)
@pytest.mark.parametrize("count", [12, pytest.param(300, marks=pytest.mark.long)])
def test_programs_read_only_what_they_wrote_and_store_every_result(config, window, count):
    for code in programs(config, window, count):
        check_promises(code, config, window)


def features(code, config, window):
    for _, i, regions in known_steps(code, config, window):
        yield type(i)
        if isinstance(i, isa.Set) and i.clear:
            yield "clear"
        if isinstance(i, isa.Loop) and i.register:
            yield "turns"
        if isinstance(i, isa.Load):
            yield i.element
            if (far := regions["memory"]).in_bytes:
                yield from ["odd byte"] * (far.start % 2) + ["last byte"] * (far.end == 2 * window)
        if isinstance(i, isa.Queued):
            yield from (
                ("wait", i.queue, q) for q in isa.LOCAL_QUEUES if i.waits[q] < isa.FURTHEST_WAIT
            )
        if isinstance(i, isa.Vector):
            yield from (i.operation, ("y", i.y_format))
            yield from (("a", i.a_format, i.a_spread), ("b", i.b_format, i.b_spread))
        if isinstance(i, isa.Matmul):
            yield i.start, i.finish
        for name, r in regions.items():
            if name != "y" and r[2:] == regions.get("y", ())[2:]:
                yield "in place", name
            if r.end % isa.bank(1) == (window if r.in_memory else bank_words(config)):
                yield "end", r.in_memory, r.written
            if r.in_memory and r.start // 2048 != (r.start + r.words - 1) // 2048:
                yield "page", r.written
            if r.rows > 1 and r.stride == 0:
                yield "stride 0", name
            if r.planes > 1 and r.rows > 1:
                yield "planes", type(i)
            if getattr(i, name).register:
                yield "register", name


def test_a_few_dozen_programs_use_everything():
    config, window = SETUPS[3]
    seen = {f for code in programs(config, window, 40) for f in features(code, config, window)}
    both = False, True
    expected = {*isa.LOCAL_INSTRUCTIONS, *isa.Operation, "clear"} | {
        *isa.Element,
        "odd byte",
        "last byte",
        "turns",
    }
    expected |= {("y", number) for number in isa.Format}
    expected |= {(name, f, spread) for name in "ab" for f in isa.Format for spread in isa.Spread}
    expected |= {(start, finish) for start in isa.Start for finish in isa.Finish}
    expected |= {("wait", p, q) for p in isa.LOCAL_QUEUES for q in isa.LOCAL_QUEUES if p != q}
    expected |= {("wait", isa.Queue.MATRIX, isa.Queue.MATRIX)}
    expected |= {("in place", name) for name in "abc"}
    expected |= {("end", in_memory, written) for in_memory in both for written in both}
    expected |= {("page", written) for written in both}
    expected |= {("stride 0", name) for name in [*"abcw", "memory", "scratchpad"]}
    expected |= {("register", name) for name in [*"abcwy", "memory", "scratchpad"]}
    expected |= {("planes", isa.Load), ("planes", isa.Store)}
    assert not expected - seen


@pytest.mark.parametrize(("config", "window"), SETUPS[1:4])
def test_corrupt_programs_halt_for_every_cause_after_a_sound_start(config, window):
    rng, causes = np.random.default_rng(0), Counter()
    for code in programs(config, window, 4, size=8):
        sound = [step[::2] for step in known_steps(code, config, window) if step.regions]
        for _ in range(12):
            spoiled, steps = corrupt(rng, code, config, window), []
            with pytest.raises(Halted) as halt:
                for step in known_steps(spoiled, config, window):
                    steps += [step[::2]] if step.regions else []
            assert len(spoiled) == len(code)
            assert steps == sound[: len(steps)]
            causes[halt.value.cause] += 1
    assert set(causes) == {Cause.ILLEGAL_INSTRUCTION, *(c for c in Cause if "RANGE" in c.name)}


def test_programs_of_version_1_have_nothing_newer():
    config, window = SETUPS[3]
    for seed in range(10):
        code = random_program(np.random.default_rng(seed), config, window, size=25, version=1)
        assert version_needed(code) == 1


def test_memory_is_mostly_moderate_but_not_all():
    values = from_bf16_bits(random_memory(np.random.default_rng(0), 1 << 15))
    assert 0.9 < np.mean((np.abs(values) > 1e-3) & (np.abs(values) < 1e3)) < 0.99
    assert np.isnan(values).any()


def test_too_small_a_window_is_refused():
    with pytest.raises(InputError, match="at least 64 words"):
        random_program(np.random.default_rng(0), Config(), 10, size=1)
