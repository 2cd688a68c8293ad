"""The Makefile, run in a scratch checkout with a fake Python, pip and mxu."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support.checkout import checkout, make, mxu_arguments  # noqa: F401
from tests.support.paths import ROOT


def steps(checkout):
    """The set-up steps taken since the last call."""
    log = checkout / "steps"
    taken = log.read_text().split()
    log.write_text("")
    return taken


@pytest.mark.parametrize(
    "typed, expected",
    [
        ("sim", "sim"),
        ("sim WAVES=0 ROWS=", "sim"),
        (
            "sim ROWS=2 COLS=3 ARITHMETIC=ieee ACCUMULATOR_DEPTH=8",
            "sim --rows=2 --cols=3 --arithmetic=ieee --accumulator-depth=8",
        ),
        (
            "sim SIM=icarus SEED=0 WAVES=1 A=a W=w BENCH=b",
            "sim --sim=icarus --seed=0 --waves --a=a --w=w --bench=b",
        ),
        ("synth ROWS=2 BLOCK=pe FAMILY=ecp5", "synth --rows=2 --block=pe --family=ecp5"),
        ("pnr BLOCK=pe SEED=2 MHZ=90", "synth --block=pe --pnr --seed=2 --mhz=90"),
        ("verilog", "verilog -o build/verilog"),
        ("verilog COLS=2 FAMILY=ecp5 OUT=rtl", "verilog --cols=2 --family=ecp5 -o rtl"),
        (
            "bitstream BOARD=b MHZ=25 BAUD=9 SEED=2",
            "bitstream --board=b --mhz=25 --baud=9 --seed=2",
        ),
        ("bitstream BOARD=b ROWS=4 LANES=2", "bitstream --board=b --rows=4 --lanes=2"),
        ("program BOARD=b", "program --board=b"),
        ("program BOARD=b FLASH=1", "program --board=b --flash"),
        ("setup", "doctor --install"),
    ],
)
def test_variables_become_flags(checkout, typed, expected):
    assert mxu_arguments(checkout, *typed.split()) == expected.split()


@pytest.mark.parametrize(
    "text",
    [
        "two  words.npy",
        'it\'s "quoted"',
        "$HOME $$ ${x",
        "$(shell touch ran)",
        "`touch ran`; touch ran",
        "a,b) #c \\ %*",
        "two\nlines",
        "--waves",
    ],
)
def test_values_stay_text(checkout, text):
    assert mxu_arguments(checkout, "sim", f"A={text}") == ["sim", f"--a={text}"]
    assert mxu_arguments(checkout, "verilog", f"OUT={text}") == ["verilog", "-o", text]
    assert not (checkout / "ran").exists()


def test_the_environment_sets_no_flags(checkout):
    accidents = {"A": "1", "W": "2", "ROWS": "3", "WAVES": "1", "OUT": "x", "arg_A": "4"}
    assert mxu_arguments(checkout, "sim", **accidents) == ["sim"]
    assert mxu_arguments(checkout, "verilog", **accidents) == ["verilog", "-o", "build/verilog"]


def test_only_the_tools_own_variables_reach_them(checkout):
    mxu_arguments(checkout, "-j2", "sim", "WAVES=1", "MXU_INSTALL=never")
    environment = (checkout / "environment").read_text()
    assert "MXU_INSTALL=never" in environment.splitlines()
    assert not re.search(r"^(WAVES|MAKEFLAGS)=", environment, re.MULTILINE)


def test_an_unclear_waves_value_is_refused(checkout):
    assert "WAVES must be 0 or 1" in make(checkout, "sim", "WAVES=yes").stderr


def test_help_is_the_default_names_everything_and_installs_nothing(checkout):
    makefile = (ROOT / "Makefile").read_text().replace("\\\n", "")
    targets = re.search(r"^\.PHONY: help (.*)", makefile, re.MULTILINE)[1].split()
    variables = re.search(r"^OPTIONS := (.*)", makefile, re.MULTILINE)[1].split()
    assert {*targets, *variables} <= set(make(checkout).stdout.split())
    assert not (checkout / ".venv").exists()


def test_set_up_runs_once_and_again_for_a_new_lock(checkout):
    mxu_arguments(checkout, "sim")
    mxu_arguments(checkout, "sim")
    assert steps(checkout) == ["venv", "lock", "project"]
    mxu_arguments(checkout, "--assume-new=requirements.lock", "sim")
    assert steps(checkout) == ["lock", "project"]


def test_an_unfinished_set_up_starts_afresh(checkout):
    (checkout / "offline").touch()
    assert make(checkout, "sim").returncode != 0
    assert steps(checkout) == ["venv", "lock"]
    (checkout / "offline").unlink()
    mxu_arguments(checkout, "sim")
    assert steps(checkout) == ["venv", "lock", "project"]


def test_a_moved_checkout_gets_a_new_venv(checkout):
    mxu_arguments(checkout, "sim")
    moved = checkout.rename(checkout.with_name("moved"))
    mxu_arguments(moved, "sim")
    assert steps(moved) == ["venv", "lock", "project"] * 2


@pytest.mark.parametrize(
    "fault, advice",
    [("too-old", "Python 3.11 or newer"), ("no-ensurepip", "apt-get install python3.11-venv")],
)
def test_an_unfit_python_gives_one_line(checkout, fault, advice):
    (checkout / fault).touch()
    line, makes_own_line = make(checkout, "sim").stderr.splitlines()
    assert advice in line and "Error" in makes_own_line


@pytest.mark.parametrize(
    ("lock", "extras"),
    [
        ("requirements", ["dev"]),
        ("requirements-frameworks", ["jax", "onnx", "plot", "examples"]),
        ("requirements-docs", ["docs"]),
    ],
)
def test_the_locks_pin_every_requirement_and_name_no_index(lock, extras):
    lines = (ROOT / f"{lock}.lock").read_text().splitlines()
    locked = [Requirement(line) for line in lines if not line.startswith("#")]
    assert [pin for pin in locked if not str(pin.specifier).startswith("==")] == []
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    wanted = project["dependencies"] + settings["build-system"]["requires"] * ("dev" in extras)
    wanted += [line for extra in extras for line in project["optional-dependencies"][extra]]
    for requirement in map(Requirement, wanted):
        versions = [str(pin.specifier)[2:] for pin in locked if pin.name == requirement.name]
        assert versions, f"{requirement} is not locked; run make lock"
        assert all(version in requirement.specifier for version in versions), requirement


@pytest.mark.parametrize(
    "typed, simulator", [("sim", "icarus"), ("sim SIM=verilator", "verilator")]
)
def test_make_installs_the_simulator_that_it_will_use(checkout, typed, simulator):
    assert f"doctor\0--install={simulator}\0" in make(checkout, *typed.split()).stderr
