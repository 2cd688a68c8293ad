"""Reading Liberty files, and refusing those that will not do."""

import gzip
import re

import numpy as np
import pytest

from mxu_fpga.asic.boolean import function
from mxu_fpga.asic.choice import Choice
from mxu_fpga.asic.liberty import parse
from mxu_fpga.asic.library import read_library
from mxu_fpga.asic.netlist import ONE
from mxu_fpga.asic.tables import Units, read_table
from tests.support.cells import TOY
from tests.support.commands import command

pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("A B + C", lambda a, b, c: (a and b) or c),
        ("!A*B | C'", lambda a, b, c: (not a and b) or not c),
        ("A & B ^ C", lambda a, b, c: a and b != c),
        ("(A+B)' (C + 0) 1", lambda a, b, c: not (a or b) and c),
    ],
)
def test_functions(text, meaning):
    rows = [meaning(n & 1, n >> 1 & 1, n >> 2) for n in range(8)]
    assert function(text).bits == sum(bool(value) << n for n, value in enumerate(rows))


def test_chances():
    assert function("A & !B").chance({"A": 0.5, "B": 0.25}) == 0.375
    assert function("A & !B").follows("A").chance({"A": 0.5, "B": 0.25}) == 0.75


def test_a_table_is_read_whichever_axis_comes_first():
    library = parse("""library(x) { time_unit : 100ps;
      lu_table_template(t) { variable_1 : total_output_net_capacitance;
        variable_2 : input_net_transition; index_1("1, 3"); index_2("0, 1, 9"); }
      cell_rise(t) { index_2("10, 20, 40"); values("1, 2, 4", \\
        "11, 12, 14"); } }""")
    template, group = library.groups
    table = read_table(group, {"t": template}, Units.of(library), 1)
    assert table(np.array([1, 3, 5]), np.array([1, 2, 5])) == pytest.approx([1, 8, 25])


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("toy.", "caf\xe9 }").encode("latin-1"),
    ],
)
def test_the_toy_is_read_however_it_was_saved(tmp_path, saved):
    (file := tmp_path / "toy.lib").write_bytes(saved(TOY))
    library = read_library([file])
    nand, choice = library.cells["nand"], Choice(library, 0)
    assert (library.volts, nand.inputs) == (2, pytest.approx({"A": 0.001, "B": 0.001}))
    assert (nand.leakage, nand.arcs[0].delay(0, 0)) == pytest.approx((0.003, 0.03))
    assert choice.gates[2, function("A ^ B").bits].cell.name == "fast_xor"
    assert choice.flip_flop[1:] == (("D", "C", "Q"), {"R": ONE}, False)
    assert not choice.can_gate_clocks


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        ("", "not a Liberty file"),
        ("module cells; endmodule", "not a Liberty file"),
        (TOY[: len(TOY) // 2], "cut short"),
        (gzip.compress(TOY.encode())[:-30], "truncated"),
        (TOY.replace("cell(nand)", "cell nand"), "line 11: 'cell nand"),
        (TOY.replace("cell(nand)", "include_file(more.lib); cell(nand)"), "includes 'more.lib'"),
        (TOY.replace('"150"', '"fast"'), "cell 'slow_xor': 'fast' should be numbers"),
        (TOY.replace('"150"', '"1, 2"'), "do not fit its indices"),
        (TOY.replace("!(A B)", "!(A B"), "no Boolean function"),
        (TOY.replace("nom_voltage", "nom_process"), "no supply voltage"),
        (TOY.replace("1ps", "1 fortnight"), "time_unit cannot be"),
        (TOY.replace("ff(S", "latch(S"), "no rising-edge flip-flop"),
        (TOY.replace("ff(S, SN)", "ff()"), "no rising-edge flip-flop"),
        (TOY.replace("cell(nand)", "} cell(nand)"), "line 11: 'cell.nand.* after the }"),
        (TOY + TOY, "library.toy.* after the }"),
        (TOY.replace("internal_power", "other", 1), "no internal_power tables for 'inverter'"),
        (TOY.replace("internal_power", "other"), "no internal_power tables"),
    ],
    ids=lambda x: x if isinstance(x, str) and len(x) < 40 else "",
)
def test_a_bad_file_gets_one_line(tmp_path, content, message):
    if content is not None:
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / "x.lib").write_bytes(data)
    status, out, errors = command("synth --family asic --liberty x.lib --power")
    assert (status, out) == (1, "") and not (tmp_path / "build").exists()
    assert re.fullmatch(rf"mxu: error: x\.lib: .*{message}.*\n", errors)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--family asic", "needs --liberty"),
        ("--power", "--power is for --family asic"),
        ("--block array", "is for --family asic"),
        ("ASIC --pnr", "is for an FPGA"),
        ("ASIC --zeros 0", "--zeros is for --power"),
        ("ASIC --power --block pe", "--block mxu or array"),
        ("ASIC --power --a a.npy", "both --a and --w"),
        ("ASIC --power --a a.npy --w a.npy[0:3]", "shapes do not match"),
        ("ASIC --power --a a.npy --w a.npy", "the limit for gates"),
    ],
)
def test_flags_that_cannot_be_obeyed_are_refused(flags, message):
    np.save("a.npy", np.ones((200, 200)))
    status, _, errors = command("synth " + flags.replace("ASIC", "--family asic --liberty x.lib"))
    assert status == 1 and message in errors and errors.count("\n") == 1
