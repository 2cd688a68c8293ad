"""`make mutate`: plant seeded faults in the netlists, and see which the tests catch."""

import argparse
import contextlib
import functools
import json
import multiprocessing
import os
import re
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

import mxu_sim
from mxu.support.cache import cache_dir, digest
from mxu.support.progress import counting
from mxu_sim.runner.run import run_bench
from mxu_sim.runner.tops import TOPS
from mxu_sim.tools.verilator import verilog_of
from tests.evidence import equivalence
from tests.evidence.mutants import VARIABLE, Netlist, block_of
from tests.evidence.parts import PARTS, Elsewhere
from tests.support.cores import SMALL

LEAST_SHARE = 0.97
_LEAST_LIVE = 5 / 6
_OVERRUN = 10  # A test that takes this many times its usual cycles is taken never to end.


def netlist_of(top):
    return Netlist(verilog_of(top), top.module_name)


@functools.cache
def _bench_netlist(bench):
    return netlist_of(TOPS[bench](SMALL))


class Campaign:
    """Each result is kept in the cache, under a hash of the Verilog and of the test.

    A `quick` one spares a mutant the long tests that are about other blocks, and the benches.
    """

    def __init__(self, part, netlist, mutants, *, quick=False):
        self.part, self.netlist, self.mutants, self._quick = part, netlist, mutants, quick
        self._simulator = part.build(netlist.for_verilator(mutants))
        self._results = cache_dir() / "mutants" / f"results-{netlist.key}"
        self._results.mkdir(exist_ok=True)
        files = sorted(Path(mxu_sim.__file__).parent.rglob("*.*"))
        self._sim = digest(f.read_text() for f in files if f.suffix in (".py", ".cpp", ".h"))

        # With no mutant, every test must pass. That also gives its length.
        self._cycles = {}
        for check in part.checks():
            failure, cycles = self._check(0, check)
            if failure:
                sys.exit(f"{check.name} fails with no mutant: {failure}")
            if cycles:
                self._cycles[check] = cycles

    def judge(self, number):
        """What became of mutant `number`, counted from 1: a verdict, and the reason."""
        mutant = self.mutants[number - 1]
        block = block_of(mutant.cell)
        first, *rest = self._cycles
        checks = [first, *sorted(rest, key=lambda check: self._order(check, block))]
        likely = [
            check
            for check in checks
            if self._cycles[check] <= self.part.short or self.part.is_about(check, block)
        ]
        why = equivalence.argued(mutant)
        if why and self._quick:
            return "argued equivalent", why
        if failure := self._first_failure(number, likely):
            return "caught", failure
        if self._proved(number):
            return "proved equivalent", ""
        if not self._quick:
            others = [check for check in checks if check not in likely]
            if failure := self._first_failure(number, others) or self._bench_failure(number):
                return "caught", failure
        return ("argued equivalent", why) if why else ("survived", "")

    def _bench_failure(self, number):
        """That of the smallest bench that holds the mutant's block."""
        for bench in self.part.benches:
            if _bench_netlist(bench).commands(self.mutants[number - 1]):
                if failure := self._bench(0, bench):
                    sys.exit(f"the {bench} bench fails with no mutant: {failure}")
                failure = self._bench(number, bench)
                return failure and f"the {bench} bench: {failure}"
        return None

    def _first_failure(self, number, checks):
        for check in checks:
            if failure := self._check(number, check)[0]:
                return f"{check.name}: {failure}"
        return None

    def _order(self, check, block):
        """Shortest first, but random programs and corners catch the most for their cycles."""
        broad = re.search("reach_every_corner|random_programs", check.name)
        return self._cycles[check] / (50 if broad and self.part.is_about(check, block) else 1)

    def _remembered(self, number, test, work):
        name = str(self.mutants[number - 1]) if number else ""
        path = self._results / digest([name, *test])
        if not path.exists():
            with mock.patch.dict(os.environ, {VARIABLE: str(number)}):
                (partial := path.with_suffix(f".{os.getpid()}")).write_text(json.dumps(work()))
            partial.replace(path)
        return json.loads(path.read_text())

    def _check(self, number, check):
        def work():
            most = _OVERRUN * self._cycles[check] + 20_000 if number else float("inf")
            with self.part.rig(self._simulator, most) as rig, contextlib.redirect_stdout(None):
                try:
                    check.run(rig)
                except Elsewhere:
                    return None, 0
                except (Exception, pytest.fail.Exception) as error:
                    return f"{type(error).__name__} {' '.join(str(error).split())[:100]}", 0
                return None, rig.cycles

        return self._remembered(number, [check.name, check.source, self._sim], work)

    def _proved(self, number):
        prove = functools.partial(equivalence.proved, self.netlist, self.mutants[number - 1])
        return self._remembered(number, [Path(equivalence.__file__).read_text()], prove)

    def _bench(self, number, bench):
        def work():
            verilog = _bench_netlist(bench).for_verilator(self.mutants)
            with tempfile.TemporaryDirectory() as folder:
                place = Path(folder, bench)
                outcome = run_bench(bench, SMALL, place, simulator="verilator", verilog=verilog)
            return next((text.partition("\n")[0] for text in outcome.tally.failures), None)

        return self._remembered(number, [bench, self._sim], work)


def summary(verdicts):
    """The closing line, and whether the tests are good enough."""
    counts = Counter(verdict for verdict, _ in verdicts)
    caught, live = counts["caught"], counts["caught"] + counts["survived"]
    text = (
        f"{len(verdicts)} mutants, {counts['proved equivalent']} proved equivalent and "
        f"{counts['argued equivalent']} argued so; {caught} of the other {live} caught, "
        f"or {caught / max(live, 1):.1%}"
    )
    # So many equivalent mutants would mean that the proof or an argument is too generous.
    return text, live >= _LEAST_LIVE * len(verdicts) and caught >= LEAST_SHARE * live


def _judge(number):
    return _campaign.judge(number)


def _verdicts(name, options):
    """Each mutant of this part, and what became of it."""
    global _campaign  # The workers are forked, and inherit it.
    part = PARTS[name]
    netlist = netlist_of(part.top())
    blocks = [block for block in netlist.blocks if re.search(part.blocks, block)]
    if unknown := sorted(set(options.blocks) - set(blocks)):
        sys.exit(f"{name} has no block called {unknown[0]}; choose from {', '.join(blocks)}")
    mutants = netlist.choose(options.count or part.mutants, options.seed, options.blocks or blocks)
    _campaign, verdicts = Campaign(part, netlist, mutants, quick=options.quick), {}
    workers = ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork"))
    with workers, counting(f"trying mutants of {name}", len(mutants)) as advance:
        results = workers.map(_judge, range(1, len(mutants) + 1))
        for mutant, verdict in zip(mutants, results, strict=True):
            verdicts[mutant] = verdict
            advance(1)
            if verdict[0] == "survived":
                print(f"survived: {mutant}", flush=True)
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=PARTS, help="only this one")
    parser.add_argument("--blocks", nargs="+", default=[], help="only these blocks of that part")
    parser.add_argument("--count", type=int, help="mutants in each part")
    parser.add_argument("--quick", action="store_true", help="try only the likeliest tests")
    parser.add_argument("--seed", type=int, default=2612)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--report", type=Path, default=Path("build/mutants.txt"))
    options = parser.parse_args()
    if not (options.count is None or 0 < options.count < 1 << 16) or options.jobs < 1:
        parser.error("--count must be from 1 to 65,535, and --jobs at least 1")
    if options.blocks and not options.part:
        parser.error("--blocks needs --part")

    lines, passed = [], True
    for name in [options.part] if options.part else PARTS:
        verdicts = _verdicts(name, options)
        lines += sorted(f"{name}\t{v}\t{mutant}\t{why}\n" for mutant, (v, why) in verdicts.items())
        text, enough = summary(verdicts.values())
        print(f"{name}: {text}", flush=True)
        passed &= enough
    options.report.parent.mkdir(parents=True, exist_ok=True)
    options.report.write_text("".join(lines))
    print(f"the aim is {LEAST_SHARE:.0%}; {options.report} says what became of each")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
