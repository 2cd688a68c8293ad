"""CONTRIBUTING.md names what exists, and a step of it that is left out is named in a message."""

import ast
import importlib
import re
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from amaranth_boards.icebreaker import ICEBreakerPlatform

import mxu_fpga.boards
from mxu import ConfigError
from mxu.ir import tensor
from mxu.spec import boards
from mxu.spec.isa import instructions
from mxu.spec.isa.instructions import Operation
from mxu_fpga.boards import board_named
from tests.support.commands import command
from tests.support.paths import ROOT

GUIDE = (ROOT / "CONTRIBUTING.md").read_text()
PATH = r"(?<![\w/.-])(?:host|cli|hw|sim|fpga|tests|docs|examples|benchmarks|\.ci)/[\w/.-]*(?<!\.)"


def test_every_path_in_the_guide_exists():
    paths = re.findall(PATH, GUIDE)
    assert len(paths) > 40
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_name_in_the_guide_is_in_the_file_that_follows_it():
    pairs = re.findall(r"`(\w+)` in\s+`([\w/]+\.py)`", GUIDE)
    assert len(pairs) > 10
    for name, file in pairs:
        assert re.search(rf"\b{name}\b", (ROOT / file).read_text()), f"{file} has no {name}"


def test_every_target_and_module_in_the_guide_exists():
    phony = re.search(r"(?s)\.PHONY:(.*?)\n\n", (ROOT / "Makefile").read_text())[1]
    assert set(re.findall(r"`make ([\w-]+)", GUIDE)) <= set(phony.split())
    assert all(map(importlib.util.find_spec, re.findall(r"python -m ([\w.]+)", GUIDE)))


def test_the_guide_has_every_layer_of_the_host_library():
    layers = [file.parent.name for file in ROOT.glob("host/mxu/*/__init__.py")]
    assert [name for name in layers if f"`host/mxu/{name}/`" not in GUIDE] == []


def test_every_step_that_a_message_names_is_in_the_guide():
    for file in ROOT.glob("[hft]*/**/*.py"):
        if "require_each(" in (source := file.read_text()) and file != Path(__file__):
            for call in ast.walk(ast.parse(source)):
                if isinstance(call, ast.Call) and ast.unparse(call.func) == "require_each":
                    (path,) = re.findall(PATH, call.args[-1].value)
                    assert path in GUIDE, f"{file} names {path}"


def add_member(monkeypatch, enumeration, name):
    member = object.__new__(enumeration)
    member._name_, member._value_ = name, len(enumeration) + 1
    monkeypatch.setitem(enumeration._member_map_, name, member)
    monkeypatch.setattr(enumeration, "_member_names_", [*enumeration._member_names_, name])
    return member


@pytest.mark.parametrize(
    ("code", "also", "message"),
    [
        (len(Operation), "", "Operation.NEW is unfinished: add it to UNARY, BINARY or REDUCTIONS"),
        (len(Operation), "BINARY", "Operation.NEW is unfinished: give it a version"),
        (Operation.SQRT.value, "", "duplicate values .* NEW -> SQRT"),
    ],
)
def test_an_operation_needs_a_code_a_form_and_a_version(code, also, message):
    tree = ast.parse(Path(instructions.__file__).read_text())
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and node.name == "Operation":
            node.body += ast.parse(f"NEW = {code}").body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == also:
            node.value = ast.parse("frozenset(Operation)", mode="eval").body
    with pytest.raises((NotImplementedError, ValueError), match=message):
        exec(compile(tree, "instructions.py", "exec"), {"__name__": instructions.__name__})


@pytest.mark.parametrize(
    "file",
    [
        "host/mxu/spec/vector/operations.py",
        "host/mxu/spec/isa/tables.py",
        "hw/mxu_hw/vector/lane.py",
    ],
)
def test_a_file_that_lacks_an_operation_says_so_when_it_is_imported(file, monkeypatch):
    runpy.run_path(ROOT / file)
    add_member(monkeypatch, Operation, "NEW")
    with pytest.raises(NotImplementedError, match=rf"^Operation.NEW is unfinished: .* in {file};"):
        runpy.run_path(ROOT / file)


def test_a_kind_of_node_needs_its_operation_and_its_number_of_operands(monkeypatch):
    kind, evaluate = add_member(monkeypatch, tensor.Kind, "NEW"), ROOT / "host/mxu/ir/evaluate.py"
    with monkeypatch.context() as patch:
        patch.setitem(tensor.ELEMENTWISE, kind, 1)
        with pytest.raises(NotImplementedError, match=r"^Kind.NEW .* add an Operation of that"):
            runpy.run_path(evaluate)
    add_member(monkeypatch, Operation, "NEW")
    with pytest.raises(NotImplementedError, match=r"^Kind.NEW .* add it to ELEMENTWISE"):
        runpy.run_path(evaluate)


BOARD_FILE = """
from amaranth_boards.icepi_zero import IcepiZero1_3Platform
from mxu.spec.boards import preset_named
from mxu_fpga.board import Board

board = Board(
    preset=preset_named({preset!r}),
    platform=IcepiZero1_3Platform,
    lights={{"verdict": ("led", 0)}},
    reset=("button", 0),
    loader=None,
)
{listing}
"""


@pytest.mark.parametrize(
    ("presets", "preset", "listing", "message"),
    [
        (["new"], "new", "BOARDS = (board,)", "has no bitstream for the new"),  # All is there.
        ([], "new", "BOARDS = (board,)", "add its Preset to host/mxu/spec/boards.py"),
        (["new"], "new", "BOARDS = ()", "add its Board to a BOARDS in fpga/mxu_fpga/boards/"),
        (["new"], "new", "", "boards/new.py must list its boards in a tuple called BOARDS"),
        (["new"], "new", "BOARDS = board", "boards/new.py must list its boards in a tuple"),
        (["new"], "ulx3s-12f", "BOARDS = (board,)", "new.py both have the ulx3s-12f"),
        (["new", "new"], "new", "BOARDS = (board,)", "two presets .* are called new"),
    ],
)
def test_a_new_board(presets, preset, listing, message, tmp_path, monkeypatch):
    added = (replace(boards.preset_named("ulx3s-12f"), name=name) for name in presets)
    monkeypatch.setattr(boards, "PRESETS", (*boards.PRESETS, *added))
    monkeypatch.setattr(mxu_fpga.boards, "PRESETS", boards.PRESETS)
    monkeypatch.setattr(mxu_fpga.boards, "__path__", [*mxu_fpga.boards.__path__, str(tmp_path)])
    monkeypatch.setattr("shutil.which", lambda name: name)  # The loader, which is not reached.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "new.py").write_text(BOARD_FILE.format(preset=preset, listing=listing))
    try:
        status, _, errors = command("program --board new --cable ft232")
    finally:
        sys.modules.pop("mxu_fpga.boards.new", None)
    assert status == 1 and re.fullmatch(f"mxu: error: .*{message}.*\n", errors)


@pytest.mark.parametrize(
    ("of_preset", "of_board", "message"),
    [
        ({}, {"phy_delays": None}, "give its Board phy_delays"),
        ({"ethernet": False}, {}, "give its Preset ethernet=True"),
        ({"ethernet": False, "baud": None}, {}, "give it baud or ethernet"),
        ({}, {"lights": {"pass": ("rgb_led", 0, "g")}}, "light 'pass'; choose from alive, busy"),
        ({}, {"platform": ICEBreakerPlatform}, "class of an ECP5 board"),
    ],
)
def test_a_boards_fields_must_agree(of_preset, of_board, message):
    board = board_named("ecpix5-45f")
    with pytest.raises(ConfigError, match=message):
        replace(board, preset=replace(board.preset, **of_preset), **of_board)
