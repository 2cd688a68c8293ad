"""Proving that something holds in every cycle of every run, by induction in ABC."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from unittest import mock

from amaranth import Cat, ClockDomain, Const, Module, Signal, Value
from amaranth.asserts import AnySeq, Initial
from amaranth.lib.wiring import In

from tests.formal.netlist import FLATTEN, Stuck, elaborate, signal_of, write_design, yosys
from tests.support.model_checker import PROVED, REFUTED, abc_script

# Looks for a cover, or a planted fault's counterexample, and skips the depths that are hard.
_SEARCH = "bmc3 -F 200 -C 300 -J 3"
_TO_GATES = f"{FLATTEN}; techmap; aigmap; opt_clean; write_aiger -zinit design.aig"


class Bench:
    """A design, and what is assumed and claimed about it.

    A run starts with every register and memory unknown, and has one cycle of reset. That includes
    every state that the design could be reset from in mid-run.
    """

    def __init__(self, stand_ins, fault):
        self.m = Module()
        self.checks, self.lemmas, self.covers = {}, {}, {}
        self._stand_ins, self._fault, self._assumptions = stand_ins, fault, [Const(1)]

    def add(self, block):
        """Add the design. An input that the bench does not drive is free in every cycle."""
        self.m.submodules.design = self._design = elaborate(block, self._stand_ins, self._fault)
        for flow, port in block.ports().values():
            if flow == In:
                self.m.d.comb += port.eq(AnySeq(len(port)))
        return block

    def inner(self, path):
        """A signal inside the design. Checks keep to the ports of blocks; lemmas need not."""
        return signal_of(self._design, path)

    def wire(self, name, value):
        signal = Signal(Value.cast(value).shape(), name=name)
        self.m.d.comb += signal.eq(value)
        return signal

    def free(self, name, width=1):
        """Any value, chosen anew in each cycle."""
        return self.wire(name, AnySeq(width))

    def constant(self, name, width):
        """Any value, the same for the whole run."""
        signal = Signal(width, name=name, reset_less=True)
        self.m.d.sync += signal.eq(signal)
        return signal

    def past(self, value, cycles=1):
        """`value` as it was, or 0 if that was before the reset ended."""
        value = Value.cast(value)
        for _ in range(cycles):
            register = Signal(len(value), name="past")
            self.m.d.sync += register.eq(value)
            value = register
        return value

    def count(self, name, most, *, up, down):
        """How many things have come and not gone. It has room to exceed `most`."""
        level = Signal(range(most + 2), name=name)
        self.m.d.sync += level.eq(level + up - down)
        return level

    def lasted(self, condition, cycles):
        """`condition` holds, and has held for the `cycles` cycles before this one."""
        run = Signal(range(cycles + 1), name="lasted")
        with self.m.If(~condition):
            self.m.d.sync += run.eq(0)
        with self.m.Elif(run != cycles):
            self.m.d.sync += run.eq(run + 1)
        return condition & (run == cycles)

    def throughout(self, condition):
        """`condition` has held ever since the reset. This spares the search for a deep cover."""
        so_far = Signal(init=1)
        self.m.d.sync += so_far.eq(so_far & condition)
        return so_far & condition

    def assume(self, holds, *, when=1):
        self._assumptions.append(_implies(when, holds))

    def check(self, name, holds, *, when=1):
        """Checks that share a name are one property."""
        self.checks[name] = self.checks.get(name, 1) & _implies(when, holds)

    def lemma(self, name, holds, *, when=1):
        """A fact that makes the checks inductive. It is proved with them, never assumed."""
        self.lemmas[name] = _implies(when, holds)

    def cover(self, name, happens):
        self.covers[name] = happens

    def finish(self):
        """Returns the clock, and a bit for each check that fails and each cover that is met."""
        m = self.m
        m.domains.sync = sync = ClockDomain()
        m.d.comb += sync.rst.eq(Initial())
        kept = self.wire("kept", self.throughout(Cat(self._assumptions).all()))
        events = [
            *(~holds for holds in (self.checks | self.lemmas).values()),
            *self.covers.values(),
        ]
        return [sync.clk, self.wire("events", Cat(kept & ~sync.rst & event for event in events))]


@dataclass
class Induction:
    """`describe` fills a `Bench`. `faults` has, for each check, a fault that must break it.

    `sizes` replaces constants of the hardware, each given by its dotted name, with smaller ones.
    Induction over `steps` cycles is tried first, and PDR finds an invariant for what is left.
    """

    describe: Callable[[Bench], None]
    faults: dict[str, Stuck]
    stand_ins: dict = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    steps: int = 1

    def prove(self, folder):
        """Every check holds for ever, and every cover can be reached."""
        bench = self._write(folder)
        checks, covers = [*bench.checks, *bench.lemmas], list(bench.covers)
        assert covers and set(bench.checks) == set(self.faults)
        induction = f"scorr -F {self.steps} -C 1000000; write_aiger left.aig"
        jobs = [(0, len(checks), f"{induction}; dc2; pdr")]
        jobs += [(len(checks) + n, 1, _SEARCH) for n in range(len(covers))]
        proof, *reached = _solve(folder, jobs)
        if proof[0] == REFUTED:
            check, cycle = map(int, proof[3:5])
            waves = _draw(folder, check, cycle)
            raise AssertionError(f"{checks[check]!r} fails in cycle {cycle}; see {waves}")
        assert proof[0] == PROVED or _all_outputs_zero(folder / "left.aig")
        missed = [name for name, s in zip(covers, reached, strict=True) if s[0] != REFUTED]
        assert not missed, f"out of reach: {missed}"

    def refute(self, folder, check):
        """With its fault planted, the check has a counterexample."""
        number = list(self._write(folder, self.faults[check]).checks).index(check)
        (status,) = _solve(folder, [(number, 1, _SEARCH)])
        assert status[0] == REFUTED, f"{check!r} does not notice {self.faults[check]}"

    def _write(self, folder, fault=None):
        bench = Bench(self.stand_ins, fault)
        with ExitStack() as patches:
            for constant, value in self.sizes.items():
                patches.enter_context(mock.patch(constant, value))
            self.describe(bench)
            write_design(folder, bench.m, bench.finish())
        return bench


def _implies(when, holds):
    return ~Value.cast(when).bool() | Value.cast(holds).bool()


def _all_outputs_zero(aiger):
    """Induction left PDR nothing to do."""
    header, *lines = aiger.read_bytes().split(b"\n")
    latches, outputs = map(int, header.split()[3:5])
    return outputs > 0 and lines[latches : latches + outputs] == [b"0"] * outputs


def _solve(folder, jobs):
    """A job is a first event, a count of them, and an engine. Returns each one's status line."""
    commands = [
        f"&read design.aig; &cone -O {first} -R {count}; &scl; &put; {engine}; write_status {n}.txt"
        for n, (first, count, engine) in enumerate(jobs)
    ]
    yosys(folder, _TO_GATES + abc_script(commands))
    return [(folder / f"{n}.txt").read_text().split()[:5] for n in range(len(jobs))]


def _draw(folder, event, cycle):
    """Write the waveform of a run that has this event in this cycle."""
    run = f"-seq {cycle + 1} -set-at {cycle + 1} events[{event}] 1"
    yosys(folder, f"{FLATTEN}; sat {run} -show-public -dump_vcd failure.vcd")
    return folder / "failure.vcd"
