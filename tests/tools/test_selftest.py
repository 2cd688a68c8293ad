"""`mxu selftest` on devices with planted faults."""

import json
import random
from collections import Counter
from itertools import product

import numpy as np
import pytest

import mxu
from mxu.devices.model.device import ModelTarget
from mxu.runtime.device import session_of
from mxu.spec.isa.encoding import version_needed
from mxu.tools.selftest.arithmetic import check_indexing, check_vector
from mxu.tools.selftest.fault import Fault
from mxu.tools.selftest.ladder import climb
from mxu.tools.selftest.memory import check_memory
from mxu.tools.selftest.pes import check_pes
from tests.support import stuck_bits
from tests.support.board_rig import command  # noqa: F401
from tests.support.stuck_bits import Site

CONFIG = mxu.Config(3, 2, accumulator_depth=16, lanes=1, bus_bits=32, scratchpad_kib=4)
PES = list(product(range(CONFIG.rows), range(CONFIG.cols)))
FAULTS = [
    (Site("sum", "weight", 3), 0),
    (Site("sum", "s4_partial_sum", 17), 1),
    (Site("sum", "east", 5), 1),
    (Site("multiplier", "product", 0), 0),
    (Site("sum", "s4_partial_sum", 4), 0),
    (Site("scale", "weight", 4), 0),
]


@pytest.fixture(scope="module")
def faulty_core():
    return stuck_bits.faulty_core(CONFIG)


@pytest.fixture
def plant(faulty_core, monkeypatch):
    """Makes the next `rtl` device one with this fault."""
    program, numbers = faulty_core
    monkeypatch.setattr("mxu_sim.device.build_simulator", lambda config: program)

    def choose(*fault):
        for name, value in stuck_bits.environment(numbers, *fault).items():
            monkeypatch.setenv(name, value)

    return choose


def suspects():
    with mxu.open("rtl", CONFIG) as device:
        try:
            check_pes(device, full=False)
        except Fault as fault:
            return fault.pes
    return None


def verdicts(name, **options):
    return {rung.rung: rung for rung in climb(name, CONFIG, **options)}


def test_a_sound_core_passes(plant):
    plant()
    found = {name: rung.verdict for name, rung in verdicts("rtl").items()}
    passed = dict.fromkeys(["identity", "memory", "PEs", "vector", "indexing", "products"], "pass")
    assert found == passed | {"link": "skip", "power-on": "skip"}


@pytest.mark.parametrize("row, col", PES)
def test_a_stuck_bit_in_each_pe_is_located(plant, row, col):
    for site, level in FAULTS[:2] + FAULTS[2 + PES.index((row, col)) % 4 :][:1]:
        plant(site, row, col, level)
        assert suspects() == ((row, col),), site


def test_the_ladder_stops_at_the_pe_and_names_it(plant):
    plant(Site("term", "s1_by_bits", 16), 1, 1, 1)
    *_, last = verdicts("rtl").values()
    assert (last.rung, last.verdict) == ("PEs", "fail")
    assert last.detail.startswith("the PE at row 1, column 1 is wrong; ")


@pytest.mark.long
def test_random_stuck_bits_in_any_register(plant, faulty_core):
    rng, outcomes = random.Random(0), Counter()
    for site in rng.sample(list(faulty_core[1]), 100):
        pe, level = rng.choice(PES), rng.randrange(2)
        plant(site, *pe, level)
        found = suspects()
        kind = "unseen" if found is None else "among several" if pe in found else "misplaced"
        outcomes["located" if found == (pe,) else kind] += 1
        if found != (pe,):
            print(kind, site, pe, level, found)
    print(outcomes)
    assert outcomes["located"] >= 85


def spoil(monkeypatch, *, address=lambda at: at, read=lambda at, words: words):
    """Break the model's memory, as the host sees it."""
    get, put = ModelTarget.read, ModelTarget.write
    monkeypatch.setattr(ModelTarget, "read", lambda t, at, n: read(at, get(t, address(at), n)))
    monkeypatch.setattr(ModelTarget, "write", lambda t, at, words: put(t, address(at), words))


def test_a_stuck_data_line_is_named(monkeypatch):
    spoil(monkeypatch, read=lambda at, words: words | 1 << 11)
    assert verdicts("model")["memory"].detail.startswith("memory data bit 11 is wrong")


def test_an_open_address_line_is_named(monkeypatch):
    spoil(monkeypatch, address=lambda at: at & ~(1 << 20))
    assert verdicts("model")["memory"].detail.startswith("memory bytes 0x0 and 0x200000 are")


def test_byte_masks_that_do_nothing_are_named(monkeypatch):
    put = ModelTarget.write

    def whole_beats(target, at, words):
        put(target, at - at % 2, np.pad(words, (at % 2, (at + len(words)) % 2)))

    monkeypatch.setattr(ModelTarget, "write", whole_beats)
    assert "check the byte masks' pins" in verdicts("model")["memory"].detail


def test_only_the_full_test_finds_one_bad_cell(monkeypatch):
    cell = 1_234_567

    def read(at, words):
        if at <= cell < at + len(words):
            words[cell - at] |= 4
        return words

    spoil(monkeypatch, read=read)
    assert verdicts("model")["memory"].verdict == "pass"
    assert f"byte {2 * cell:#x} holds" in verdicts("model", full=True)["memory"].detail


def test_a_vector_unit_that_differs_from_the_model_is_named(plant, monkeypatch):
    plant()
    spoil(monkeypatch, read=lambda at, words: words ^ (np.arange(len(words)) == 3 * 32))
    assert verdicts("rtl")["vector"].detail.startswith("the vector unit's multiply is wrong")


def test_a_core_of_version_1_is_tested_for_what_it_has(monkeypatch):
    with mxu.open("model", CONFIG) as device:
        assert check_vector(device, full=False) == "19 operations on 16 values"
        ran, run = [], device.run
        monkeypatch.setattr(device, "run", lambda code: ran.append(code) or run(code))
        session_of(device).target.version = 1
        found = check_vector(device, full=False)
    assert found.startswith("17 operations on 16 values; the core lacks divide and sqrt, so build")
    assert list(map(version_needed, ran)) == [1]


def test_a_wrong_row_of_bytes_fails_its_rung(monkeypatch):
    spoil(monkeypatch, read=lambda at, words: words ^ (np.arange(len(words)) == 40))
    with mxu.open("model", CONFIG) as device, pytest.raises(Fault, match="a row of bytes"):
        check_indexing(device)


def test_a_wrong_product_fails_its_rung(monkeypatch):
    matmul = mxu.Device.matmul
    monkeypatch.setattr(mxu.Device, "matmul", lambda *a, **k: -matmul(*a, **k))
    assert "product is wrong" in verdicts("model")["products"].detail


@pytest.mark.parametrize("hardware", ["--rows=1 --cols=1", "--rows=5 --arithmetic=ieee --full"])
def test_the_command_works_on_the_model(command, hardware):
    result = command("selftest", "--device", "model", "--json", *hardware.split())
    assert result.returncode == 0, result.stdout + result.stderr
    assert json.loads(result.stdout)["passed"]


def test_an_unknown_device_is_refused(command):
    result = command("selftest", "--device", "tpu")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("mxu: error: no device is called 'tpu'")


def test_a_stuck_line_of_a_wide_memory_is_named(monkeypatch):
    spoil(monkeypatch, read=lambda at, words: words | (np.arange(len(words), dtype="u2") % 2 << 3))
    with mxu.open("model", CONFIG) as device, pytest.raises(Fault, match="data bit 19 is wrong"):
        check_memory(session_of(device).target, full=False, pins=32)
