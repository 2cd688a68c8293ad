"""The high bits of the core's addresses and counts, which random programs are too small to use."""

import dataclasses

import numpy as np
import pytest

from mxu.isa import (
    Address,
    Cause,
    Halted,
    Load,
    Loop,
    Matmul,
    Next,
    Set,
    Store,
    Transpose,
    Vector,
    assemble,
    bank,
)
from mxu.spec.isa.encoding import fields_of
from mxu.spec.isa.regions import regions_of
from mxu.spec.isa.sizes import ACCUMULATOR_SPACING
from mxu.spec.isa.walk import walk
from mxu.support.integers import ceil_div
from mxu_sim.random_programs.dice import Dice
from tests.evidence.driving import (
    EVERYTHING,
    PAGE_WORDS,
    PAGES,
    finish,
    finish_within,
    program,
    start,
)
from tests.evidence.modelled import BANK, FILL, assert_like_the_model
from tests.support.core_rig import WINDOW, WORDS, run, target_of
from tests.support.cores import SMALL


def any_size(dice, bits):
    """As likely to have one length as another."""
    return dice.bits(dice.between(0, bits))


def test_transfers_anywhere_in_any_window(rtl):
    target, rng = target_of(rtl(SMALL, 10, EVERYTHING)), np.random.default_rng(0)
    dice = Dice(rng)
    for _ in range(60):
        base = any_size(dice, 19) | dice.chance(0.3) << 19 & ~dice.bits(20)
        pages = PAGES - base
        # The code, the source and the copy each have a third of the window, in any order.
        third = pages // 3 * PAGE_WORDS
        entry, source, copy = (n * third for n in dice.shuffled(range(3)))
        entry += dice.between(0, third // 128 - 2) * 128
        body, places = [], []
        for kind, first, register in (Load, source, 1), (Store, copy, dice.between(2, 15)):
            strides = dice.shuffled([near := 9 + any_size(dice, 28) % (third // 8), 0])
            strides[strides.index(0)] = dice.between(2 * near, third // 2)
            first += dice.between(0, third - sum(strides) - 9)
            held = dice.bits(32)
            body += [
                Set(register=register, value=Address(held)),
                kind(
                    scratchpad=Address(0),
                    scratchpad_stride=9,
                    scratchpad_plane_stride=18,
                    memory=Address((first - held) % (1 << 32), register),
                    memory_stride=strides[0],
                    memory_plane_stride=strides[1],
                    words=9,
                    rows=2,
                    planes=2,
                    wait_load=0,
                ),
            ]
            places += [base * PAGE_WORDS + first + np.array([0, *strides, sum(strides)])]
        data = rng.integers(1 << 16, size=(4, 9), dtype=np.uint16)
        for place, row in zip(places[0], data, strict=True):
            target.write(place, row)
        start(target, program(*body), entry, base=base, pages=dice.pick([pages, PAGES]))
        assert finish(target) == (Cause.DONE, 5)
        np.testing.assert_array_equal([target.read(place, 9) for place in places[1]], data)


def test_a_window_of_any_size_ends_where_it_should(rtl):
    """That is at the end of the bus's addresses, if it would otherwise wrap round."""
    target, dice = target_of(rtl(SMALL, 0, EVERYTHING)), Dice(np.random.default_rng(1))
    for _ in range(60):
        base, asked = dice.pick([any_size(dice, 20), PAGES - 1 - any_size(dice, 20)]), dice.bits(21)
        asked = 1 + dice.pick([asked >> 1, any_size(dice, 20)])
        end = min(asked, PAGES - base) * PAGE_WORDS
        for word, cause in (end - 1, Cause.DONE), (end, Cause.MEMORY_RANGE):
            load = Load(scratchpad=Address(0), memory=Address(word), words=1)
            start(target, program(load), base=base, pages=asked)
            assert finish(target)[0] is cause
        start(target, assemble("begin\n" * 8), end - 128, base=base, pages=asked)
        assert finish(target) == (Cause.MEMORY_RANGE, 8)


def at_a_limit(dice, window):
    """An instruction of any size, with one operand that ends at its limit or just past it."""
    kind = dice.pick([Load, Load, Store, Matmul, Matmul, Vector, Vector, Transpose])
    fields = {}
    for field in fields_of(kind):
        if field.type is Address:
            fields[field.name] = Address(bank(dice.bits(2)))
        elif field.type is not int:
            fields[field.name] = dice.pick(list(field.type))
        elif field.least:
            fields[field.name] = max(1, any_size(dice, field.bits) >> dice.pick([0, 4, 8]))
    name = dice.pick(list(regions_of(kind(**fields), [0])))
    for field in fields_of(kind):
        if field.name.startswith(f"{name}_") and field.name.endswith("stride"):
            fields[field.name] = any_size(dice, field.bits)
    fields |= {"memory": Address(PAGE_WORDS)} if "memory" in fields else {}

    region = regions_of(kind(**fields), [0])[name]
    limit = window << region.in_bytes if region.in_memory else region.start + BANK
    spare = limit - region.end + dice.bits(1)
    if spare > 0:
        fields[name] = Address(min(region.start + spare, 2**32 - 1))
    instruction = kind(**fields)
    if kind is Matmul:
        spare = SMALL.accumulator_depth - instruction.m * ceil_div(instruction.n, SMALL.cols)
        first = dice.pick([0, spare, spare, spare + 1, any_size(dice, 16)])
        return dataclasses.replace(instruction, accumulator=max(first, 0))
    return instruction


def test_ranges_are_checked_exactly_for_operands_of_any_size(rtl):
    target, dice = target_of(rtl(SMALL, 0, EVERYTHING)), Dice(np.random.default_rng(2))
    seen = set()
    for _ in range(400):
        pages = dice.pick([PAGES, 2 + dice.between(0, PAGES - 2)])
        instruction = at_a_limit(dice, pages * PAGE_WORDS)
        start(target, code := program(instruction), pages=pages)
        cause, pc = finish_within(target, 200)
        try:
            list(walk(code, SMALL, pages * PAGE_WORDS))
            assert cause in (Cause.DONE, Cause.ABORTED), instruction
        except Halted as halt:
            assert (cause, pc) == (halt.cause, halt.pc), instruction
        seen.add(cause)
    assert len(seen) == 5


LARGE = {
    "rows of a store": "store scratchpad=5 memory=9000 words=1 rows=65535",
    "planes of a load": "load scratchpad=bank2 memory=9 words=1 planes=65535",
    "rows of a vector": "vector y=bank2 a=0 rows=65535 cols=1 operation=copy",
    "one long row": "vector y=bank2 a=1 a_spread=per_row cols=65535 operation=row_sum",
    "m": "matmul y=bank2 y_stride=16 a=0 a_stride=16 w=bank1 m=512 k=4 n=4",
    "a bias for every row": "matmul y=bank2 y_stride=8 a=0 w=bank1 c=9 start=initial m=511 k=1 n=4",
    "k": "matmul y=bank2 a=0 w=bank1 m=1 k=8191 n=1",
    "n": "matmul y=bank2 a=bank1 w=0 m=1 k=1 n=2048",
    "a wide transpose": f"transpose y=bank2 y_stride=1 a=0 rows=1 cols={BANK}",
    "a tall transpose": f"transpose y=bank2 a=0 a_stride=1 rows={BANK} cols=1",
    "wide strides": "transpose y=bank2 y_stride=2730 a=0 a_stride=5461 rows=2 cols=4",
    "two long rows": "vector y=bank2 y_stride=4095 y_format=bf16 a=0 a_stride=4096 a_format=bf16 "
    "rows=2 cols=4095 operation=copy",
    "n, twice over": "matmul y=bank2 a=bank1 w=0 w_stride=1024 m=1 k=5 n=2047",
    "two strips of a transpose": "transpose y=bank2 y_stride=5 a=0 a_stride=1024 rows=5 cols=1023",
    "a long vector": f"vector y=bank2 y_format=bf16 a=0 a_format=bf16 cols={BANK} operation=exp",
}


# For each count, an instruction, and how many of the count's bits it can use.
COUNTS = {
    "words": ("load scratchpad=bank2 memory=9 words={}", 14),
    "rows": ("load scratchpad=bank2 memory=9 words=1 rows={}", 16),
    "planes": ("store scratchpad=5 memory=9000 words=1 planes={}", 16),
    "m": ("matmul y=bank2 y_stride=8 a=0 a_stride=1 w=bank1 c=9 start=initial m={} k=1 n=4", 10),
    "k": ("matmul y=bank2 a=0 w=bank1 m=1 k={} n=1", 13),
    "n": ("matmul y=bank2 a=bank1 w=0 m=1 k=5 n={}", 12),
    "vector rows": ("vector y=bank2 y_stride=2 a=0 a_stride=2 rows={} cols=1 operation=copy", 13),
    "vector cols": ("vector y=bank2 a=0 cols={} operation=copy", 13),
    "transposed rows": ("transpose y=bank2 a=0 a_stride=1 rows={} cols=1", 14),
    "transposed cols": ("transpose y=bank2 y_stride=1 a=0 rows=1 cols={}", 14),
}
LARGE |= {
    f"each lone bit of {name}": " wait_load=0\n".join(line.format(1 << n) for n in range(bits))
    for name, (line, bits) in COUNTS.items()
}


@pytest.mark.parametrize("name", LARGE)
def test_large_counts(rtl, name):
    text = f"{FILL}load scratchpad=bank2 memory=3 words={BANK}\n{LARGE[name]} wait_load=0\n"
    text += f"store scratchpad=bank2 memory=16384 words={BANK}"
    assert_like_the_model(rtl, assemble(f"{text} wait_load=0 wait_matrix=0 wait_vector=0\nend"))


def test_an_accumulator_may_be_read_at_any_distance_from_its_write(rtl):
    """Each tile along K comes back to the same `m` accumulators."""
    text = FILL
    for m in range(1, ACCUMULATOR_SPACING + 2):
        text += f"matmul y=bank2 y_stride=8 a=0 a_stride=13 w=bank1 m={m} k=13 n=4"
        text += " wait_load=0 wait_store=0\n"
        text += f"store scratchpad=bank2 memory={20_000 + 100 * m} words={8 * m} wait_matrix=0\n"
    assert_like_the_model(rtl, assemble(f"{text}end"))


@pytest.mark.parametrize(
    "work",
    [
        "transpose y=bank2 y_stride=23 a=0 a_stride=30 rows=23 cols=30 wait_load=1",
        "vector y=bank2 a=0 cols=345 operation=copy wait_load=1",
    ],
)
def test_results_wait_while_a_load_has_their_bank(rtl, work):
    text = f"{FILL}load scratchpad=bank2+4096 memory=1 memory_stride=70 words=64 rows=20\n{work}\n"
    text += "store scratchpad=bank2 memory=20000 words=690 wait_vector=0\nend"
    assert_like_the_model(rtl, assemble(text))


def test_a_vector_is_not_finished_while_its_only_write_waits_for_a_bank(rtl):
    text = f"""{FILL}load scratchpad=bank1+4096 memory=0 words=1024
        vector y=bank1 a=0 cols=2 operation=copy wait_load=1
        store scratchpad=bank1 memory=20000 words=4 wait_vector=0
        end"""
    assert_like_the_model(rtl, assemble(text))


def witness(register):
    """Copies the word at the address in `register` to a fixed place."""
    return [
        Load(scratchpad=Address(0), memory=Address(0, register), words=4),
        Store(scratchpad=Address(0), memory=Address(20_000), words=4, wait_load=0),
    ]


def test_a_long_loop(rtl):
    assert_like_the_model(rtl, program(Loop(count=33000), Next(), *witness(0)))


def test_loops_at_every_depth_count_for_themselves(rtl):
    step = Set(register=1, value=Address(1, 1))
    for depth in range(8):
        body = [Loop(count=2)] + [Loop(count=1)] * depth + [step]
        body[-2:-2] = [Loop(count=37 + depth)] * (depth < 7)
        body += [Next()] * (len(body) - 1)
        assert_like_the_model(rtl, program(*body, *witness(1)))


def test_a_loop_that_is_longer_than_the_instruction_cache(rtl):
    dice = Dice(np.random.default_rng(3))
    steps = [
        Set(register=1, value=Address(dice.bits(32), 1), clear=~0x3FFF % 2**32) for _ in range(600)
    ]
    assert_like_the_model(rtl, program(Loop(count=2), *steps, Next(), *witness(1)))


def test_set_clears_any_bits_of_any_register(rtl):
    """The load is in range only if every bit of the register is right."""
    target, dice = target_of(rtl(SMALL, 0, WINDOW)), Dice(np.random.default_rng(4))
    held, body = [0] * 16, []
    for n in range(90):
        to, source, offset, clear = 1 + n % 15, dice.bits(4), dice.bits(32), dice.bits(32)
        clear &= dice.bits(32)
        held[to] = (held[source] + offset) % 2**32 & ~clear
        last_word = Address((WORDS - 1 - held[to]) % 2**32, to)
        last_place = Address((BANK - 1 - held[to]) % 2**24, to)
        body += [Set(register=to, value=Address(offset, source), clear=clear)]
        body += [Load(scratchpad=last_place, memory=last_word, words=1)]
    assert run(target, program(*body))[0] is Cause.DONE


def test_a_register_is_0_until_this_program_sets_it(rtl):
    """A load of the window's last word is in range only then."""
    target, registers = target_of(rtl(SMALL, 0, WINDOW)), range(1, 16)
    for chosen in registers:
        dirty = [Set(register=r, value=Address(1)) for r in registers]
        others = [r for r in range(16) if r != chosen]
        loads = [Load(scratchpad=Address(0), memory=Address(WORDS - 1, r), words=1) for r in others]
        for body in dirty, [Set(register=chosen, value=Address(1)), *loads]:
            assert run(target, program(*body))[0] is Cause.DONE
