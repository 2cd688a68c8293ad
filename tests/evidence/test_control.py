"""Controlling the core: its registers, and each way in which it stops."""

import numpy as np
import pytest

from mxu import ToolError
from mxu.isa import Cause, Halted, assemble
from mxu.spec.config import BANKS, bank_words
from mxu.spec.isa.encoding import decode, fields_of
from mxu.spec.isa.instructions import INSTRUCTION_BYTES
from mxu.spec.isa.registers import (
    COUNTERS,
    DEFAULT_PATIENCE,
    Register,
    counter_address,
)
from mxu.spec.isa.sizes import QUEUE_DEPTH
from mxu.spec.isa.walk import walk
from mxu_sim.random_programs.expected import random_trial
from mxu_sim.verilated.pipe import Trouble
from tests.evidence.driving import finish, finish_within, program, reset, start
from tests.evidence.jobs import BUSY, MATMUL, counted
from tests.support.core_rig import WINDOW, WORDS, assert_trial, target_of
from tests.support.cores import SMALL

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
    zeros = f"operation=copy a_spread=immediate cols={bank_words(SMALL) // 2}"  # For `get` to find.
    start(target, assemble("".join(f"vector y=bank{n} {zeros}\n" for n in range(BANKS)) + "end"))
    assert finish(target)[0] is Cause.DONE
    lines = f"""begin; end; loop count=1; next; set register=r1 value=0
        get register=r1 index=0 bound=1
        load scratchpad=0 memory=0 words=1; store scratchpad=0 memory=4096 words=1; {MATMUL}
        vector y=bank2 a=0 b=bank1 cols=1 operation=add; transpose y=bank2 a=0 rows=1 cols=1"""
    for line in lines.replace("\n", ";").split(";"):
        kind = type(decode(assemble(line)))
        word = int.from_bytes(assemble(line), "little")
        idle = [f for f in fields_of(kind) if f.name.endswith(("stride", "immediate", "clear"))]
        skipped = {field.offset + n for field in idle for n in range(field.bits)}
        for bit in sorted(set(range(8 * INSTRUCTION_BYTES)) - skipped):
            code = (word ^ 1 << bit).to_bytes(INSTRUCTION_BYTES, "little") + bytes(32)
            try:
                expected = Cause.DONE, list(walk(code, SMALL, WORDS, lambda _: 0.0))[-1].pc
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
            assert target.progress() == (False, Cause.NONE, 0)
            assert not get(target, Register.INTERRUPT)
        else:
            target.stop()
        assert_trial(target, trials[n // 4], (how, n))


@pytest.mark.parametrize("kind", ["load", "store"])
def test_a_bus_error_is_blamed_on_its_transfer_from_every_place_in_a_full_queue(rtl, kind):
    """A `matmul` holds it back until the sequencer has filled the queue and is offering more."""
    target, (matmul, step) = target_of(rtl(SMALL, 0, WINDOW)), BUSY["matrix"]
    target.make_trouble(Trouble(bad=range(2 * 8192, 2 * 8256)))
    sound = f"{kind} scratchpad=0 memory=4096 words=1"
    failing = f"{kind} scratchpad=0 memory=8192 words=64 wait_matrix=0"
    for place in range(QUEUE_DEPTH):
        before = ["begin", *[sound] * place, matmul.format(n=step)]
        start(target, assemble("\n".join([*before, failing, *[sound] * QUEUE_DEPTH, "end"])))
        assert finish(target) == (Cause.BUS_ERROR, len(before))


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
