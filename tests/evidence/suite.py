"""The tests of each part of the hardware, to be run on Verilog that stands in for it.

They are the test suite's own functions, called with stand-ins for their fixtures. That spares
starting pytest for each of several hundred mutants.
"""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

import pytest

import mxu
from mxu.support.cache import digest
from mxu_sim.random_programs.expected import random_trial
from mxu_sim.verilated.pipe import Trouble, build_around
from tests.devices.link import test_link
from tests.evidence import (
    corners,
    driving,
    jobs,
    modelled,
    test_control,
    test_corners,
    test_decoding,
    test_fetching,
    test_get,
    test_limits,
    test_ranges,
    test_rates,
    test_stalls,
    test_waits,
)
from tests.hw import test_core, test_paired_array, test_sdram, test_utilization, test_widening
from tests.sim import test_rtl_device
from tests.support import array_rig, core_rig, link_rig, memory_rig
from tests.support.cores import SMALL
from tests.support.paths import HARNESSES

_ONLY = {"config": SMALL, "arithmetic": SMALL.arithmetic}
_MODULES = [test_core, test_corners, test_limits, test_control, test_rates, test_waits]
_MODULES += [test_decoding, test_fetching, test_get, test_ranges, test_stalls, test_widening]
_OF_THE_DEVICE = [
    test_rtl_device.test_every_kind_of_value_under_stalls,
    test_utilization.test_cycles_are_predicted_for_small_products,
]
_PATIENCE = 3000  # As test_core.py leaves it. A core that hangs is then soon found out.


class Check(NamedTuple):
    name: str
    run: Callable
    """Takes a rig, which has the fixtures as attributes."""
    source: str
    """A digest of the file that it is in, and of its helpers."""


class Overrun(AssertionError):
    """The design has run for longer than it was allowed."""


def checks():
    """Of the small core: one for each case of each test that drives it through its device."""
    helpers = [*map(inspect.getsource, [core_rig, corners, driving, jobs, modelled])]
    tests = [*_OF_THE_DEVICE, *(test for module in _MODULES for test in _tests_in(module))]
    tests = [test for test in tests if "rtl" in inspect.signature(test).parameters]
    first = functools.partial(core_rig.assert_random_programs, config=SMALL, seeds=range(4))
    source = _source(test_core, helpers)
    return [Check("the first four random programs", first, source), *_checks(tests, helpers)]


def array_checks():
    return _checks_of(test_paired_array, array_rig, "array.cpp")


def link_checks():
    return _checks_of(test_link, link_rig, "link.cpp")


def sdram_checks():
    return _checks_of(test_sdram, memory_rig, "memory.cpp")


def _checks_of(module, rig, harness):
    return _checks(_tests_in(module), [inspect.getsource(rig), (HARNESSES / harness).read_text()])


def _tests_in(module):
    tests = (test for name, test in vars(module).items() if name.startswith("test_"))
    return list(filter(inspect.isfunction, tests))


def _checks(tests, helpers):
    found = []
    for test in tests:
        marks = getattr(test, "pytestmark", [])
        if _is_long(marks):
            continue
        source = _source(inspect.getmodule(test), helpers)
        for n, parts in enumerate(itertools.product(*map(_cases, marks))):
            arguments = {name: value for part in parts for name, value in part.items()}
            name = test.__name__ + f"[{n}]" * bool(marks)
            found.append(Check(name, functools.partial(_call, test, arguments), source))
    return found


def _call(test, arguments, rig):
    fixtures = [name for name in inspect.signature(test).parameters if name not in arguments]
    test(**arguments, **{name: getattr(rig, name) for name in fixtures})


def _is_long(marks):
    return any(mark.name == "long" for mark in marks)


def _source(module, helpers):
    return digest([inspect.getsource(module), *helpers])


def _cases(mark):
    names, values = mark.args
    if isinstance(names, str):
        if names in _ONLY:
            return [{names: _ONLY[names]}]
        names, values = [names], [case if hasattr(case, "marks") else [case] for case in values]
    quick = (case for case in values if not _is_long(getattr(case, "marks", [])))
    return [dict(zip(names, getattr(case, "values", case), strict=True)) for case in quick]


def build(sources, flags=(), config=SMALL):
    """The `rtl` device's simulator, around these sources."""
    return build_around(sources, config, flags)


class Devices(contextlib.ExitStack):
    """Stands in for the `rtl` fixture. Its devices run `simulator`, for up to `most` cycles."""

    def __init__(self, simulator, most=float("inf")):
        super().__init__()
        self.targets, self._devices, self._most = [], {}, most
        self.monkeypatch = self.enter_context(pytest.MonkeyPatch.context())
        self.enter_context(mock.patch("mxu_sim.device.build_simulator", lambda _: simulator))
        for module in core_rig, test_core, test_control:
            self.enter_context(mock.patch.object(module, "random_trial", _remembered_trial))

    @property
    def rtl(self):
        return self

    @property
    def cycles(self):
        return sum(target.simulator.cycle for target in self.targets)

    def __call__(self, config, stall_percent=0, memory=None):
        assert config == SMALL
        if memory not in self._devices:
            self._devices[memory] = self.enter_context(mxu.open("rtl", config, memory=memory))
            self.targets.append(target := core_rig.target_of(self._devices[memory]))
            self.callback(_let_end, target.simulator.process)
            target._set(PATIENCE=_PATIENCE)
            target.pause = functools.partial(self._pause, target.pause)
        core_rig.target_of(self._devices[memory]).make_trouble(Trouble(stall_percent))
        return self._devices[memory]

    def _pause(self, pause, polls):
        if self.cycles > self._most:
            raise Overrun(f"still running after {self.cycles:,} cycles")
        pause(polls)


def _let_end(process):
    """A simulator that counts coverage writes its counts once its input is closed."""
    with contextlib.suppress(BrokenPipeError):
        process.stdin.close()
    process.wait(600)


_TRIALS = {}


def _remembered_trial(rng, config, **options):
    """Making a trial takes longer than running it."""
    key = repr([rng.bit_generator.state, config, options])
    if key not in _TRIALS:
        _TRIALS[key] = random_trial(rng, config, **options), rng.bit_generator.state
    trial, rng.bit_generator.state = _TRIALS[key]
    return trial
