"""The encoding, the assembler, the `asm` command and the pages that describe them."""

import argparse
import re
from pathlib import Path

import numpy as np
import pytest

from mxu import Config, InputError, golden, isa
from mxu.devices.model.machine import Machine
from mxu.spec.formats import bf16_bits
from mxu.spec.isa import tables
from mxu.spec.isa.walk import walk
from mxu_cli import asm
from mxu_sim.inputs.stimulus import bf16_matrix, fp32_values
from mxu_sim.random_programs.programs import random_program
from tests.support.paths import ROOT

DOCS = ROOT / "docs"


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("begin", 0x41),
        ("end", 2),
        ("loop count=0x1_00", 0x4003),
        ("set register=r2 value=r3-1 clear=1", 5 | 2 << 6 | 0x3_FFFF_FFFF << 10 | 1 << 46),
        (
            "transpose y=bank1+r2+3 a=7 a_stride=9 rows=5 cols=06 wait_matrix=0",
            12 | 0o7707 << 6 | 0x240_0003 << 18 | 7 << 62 | 9 << 90 | 5 << 106 | 6 << 122,
        ),
        ("loop count=2 register=r5", 3 | 2 << 6 | 5 << 22),
        (
            "get register=r2 value=r3+4 index=bank1+r1+6 bound=7 stride=9",
            6 | 2 << 6 | 0x3_0000_0004 << 10 | 0x140_0006 << 62 | 7 << 90 | 9 << 114,
        ),
        (
            "load scratchpad=0 memory=3 words=1 element=uint8",
            8 | 0o7777 << 6 | 3 << 78 | 1 << 178 | 1 << 194 | 1 << 210 | 2 << 226,
        ),
        ("raw 0x3F", 63),
    ],
)
def test_encodings_worked_out_on_paper(text, word):
    assert isa.assemble(text) == word.to_bytes(32, "little")


@pytest.mark.parametrize(
    ("text", "bits"),
    [
        ("2", 0x4000_0000),
        ("-0.0", 1 << 31),
        ("0.1", 0x3DCC_CCCD),
        ("-inf", 0xFF80_0000),
        ("0x2", 2),
    ],
)
def test_immediates(text, bits):
    expected = isa.Vector(y=isa.Address(), cols=1, operation=isa.Operation.EXP, immediate=bits)
    assert isa.assemble(f"vector y=0 cols=1 operation=exp immediate={text}") == isa.encode(
        [expected]
    )


def test_programs_immediates_and_damaged_code_round_trip():
    rng = np.random.default_rng(0)
    code = b"".join(random_program(rng, Config(), 1 << 14, size=30) for _ in range(3))
    flips = np.packbits(rng.random(8 * len(code)) < 0.01)
    code += (np.frombuffer(code, np.uint8) ^ flips).tobytes() + rng.bytes(3200)
    code += isa.encode(
        isa.Vector(y=isa.Address(), cols=1, operation=isa.Operation.ADD, immediate=bits)
        for bits in fp32_values(rng, 300).view(np.uint32).tolist()
    )
    assert isa.assemble(isa.disassemble(code)) == code


def test_disassembly_indents_and_leaves_out_defaults():
    text = (
        "0: loop count=2\n"
        "1:     set register=r1 value=r1-8 clear=0x40\n"
        "2:     vector operation=add y=bank0+r1-4 a=bank3+5 cols=1 immediate=0.1 wait_load=2\n"
        "3: next\n"
        "4: raw 0x0  # opcode 0 is unknown\n"
    )
    assert isa.disassemble(isa.assemble(text)) == text


def test_text_from_any_editor():
    text = "\ufeffBEGIN\r\n\r\n\tLoop # \x0c é\r  Count=2\nnext"
    assert isa.assemble(text) == isa.encode([isa.Begin(), isa.Loop(count=2), isa.Next()])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("begin\r\n\r\nlod", "line 3: 'lod' is not an instruction; try load"),
        ("count=1", "line 1: 'count=1' is not an instruction"),
        ("loop\n  cont=1", "line 2: 'cont' is not a field of loop; try count"),
        ("loop count = 1", "expected field=value"),
        ("loop count=1 count=1", "count is given twice"),
        ("load words=1", "load needs scratchpad, memory"),
        ("end\nloop count=0", "line 2: loop count must be from 1 to 65535, not 0"),
        ("loop count=1.5", "not a whole number"),
        ("loop count=" + 5000 * "9", "not a whole number"),
        ("set register=r0 value=0", "must be from 1 to 15"),
        ("set register=r16", "not a register"),
        ("set value=r1+r2", "can add one register"),
        ("set value=4-r2", "subtract none"),
        ("load scratchpad=bank4", "a sum such as bank3"),
        ("load memory=bank1", "a sum such as r1"),
        ("load memory=1+", "a sum such as"),
        ("vector operation=maxx", "try max"),
        ("vector immediate=one", "not a number"),
        ("vector immediate=1e39", "too large for fp32"),
        ("raw 0x1" + 64 * "0", "up to 256 bits"),
    ],
    ids=lambda text: text[:30],
)
def test_mistakes(text, message):
    with pytest.raises(InputError, match=message):
        isa.assemble(text)


def example(language):
    page = (DOCS / "reference/assembly.md").read_text(encoding="utf-8")
    return re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1]


def test_mangled_text_gives_code_or_one_short_line():
    rng, source, refused = np.random.default_rng(0), example("asm"), 0
    for _ in range(500):
        at = rng.integers(len(source))
        junk = "".join(rng.choice([*"=+-:#_x09r \n\0\x1b²٣İ\u2028", "9" * 99], rng.integers(4)))
        try:
            isa.assemble(source[:at] + junk + source[at + rng.integers(3) :])
        except InputError as error:
            assert re.fullmatch(r"line \d+: .{1,120}", str(error)) and str(error).isprintable()
            refused += 1
    assert refused > 100


def test_the_example_computes_what_it_says():
    rng, config, code = np.random.default_rng(0), Config(), isa.assemble(example("asm"))
    a, w = bf16_matrix(rng, "normal", (32, 16)), bf16_matrix(rng, "normal", (16, 8))
    window = bf16_bits(np.concatenate([a, w, np.ones(256, np.float32)], axis=None))
    isa.verify(code, config, len(window))
    machine = Machine(config)
    for step in walk(code, config, len(window)):
        machine.execute(step, window)
    y = golden.matmul(a, w, config, out_dtype="bfloat16").astype(np.float32)
    np.testing.assert_array_equal(window[640:], bf16_bits(np.maximum(y, 0)).ravel())


def test_the_python_example_prints_what_it_says(capsys):
    exec(example("python"), {})
    assert capsys.readouterr().out == example("text")


@pytest.mark.parametrize(("name", "page"), tables.pages().items(), ids=tables.pages())
def test_generated_pages_are_fresh(name, page):
    fresh = (DOCS / name).read_text(encoding="utf-8") == page
    assert fresh, f"docs/{name} is stale; run `{tables.COMMAND}`"


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parser = argparse.ArgumentParser()
    asm.add_arguments(parser)
    return lambda line: asm.run(parser.parse_args(line.split()))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_the_command_goes_both_ways(command, capsys, encoding):
    Path("in.s").write_text("begin\nend\n", encoding=encoding)
    assert command("in.s -o out.bin") == command("--disassemble out.bin") == 0
    assert Path("out.bin").read_bytes() == isa.encode([isa.Begin(), isa.End()])
    assert capsys.readouterr().out == "wrote out.bin\n0: begin\n1: end\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("good.s", "with -o"),
        ("absent.s -o out", "absent.s: cannot read it"),
        ("bad.s -o out", "bad.s: line 2"),
        ("empty.s -o out", "empty.s: holds no instructions"),
        ("code.bin -o out", "add --disassemble"),
        ("--disassemble good.s", "not a multiple of 32"),
        ("good.s -o good.s", "also an input"),
        ("good.s -o .", "is a folder"),
        ("good.s -o absent/out", "does not exist"),
    ],
)
def test_the_command_refuses(command, line, message):
    Path("good.s").write_text("end")
    Path("empty.s").touch()
    Path("bad.s").write_bytes(b"end\n\xff")
    Path("code.bin").write_bytes(isa.encode([isa.End()]))
    with pytest.raises(InputError, match=message):
        command(line)
    assert not Path("out").exists()


@pytest.mark.parametrize(("operation", "version"), [("rsqrt", 1), ("divide", 2), ("sqrt", 2)])
def test_begin_gets_the_lowest_version_that_the_program_needs(operation, version):
    text = f"begin\nvector operation={operation} y=bank1 cols=1\nend"
    step = isa.Vector(
        operation=isa.Operation[operation.upper()], y=isa.Address(isa.bank(1)), cols=1
    )
    code = isa.assemble(text)
    assert code == isa.encode([isa.Begin(), step, isa.End()])
    assert code[:32] == (1 | version << 6).to_bytes(32, "little")
    isa.verify(code, Config(), 1024)
    for stated in 1, 2:
        explicit = isa.assemble(text.replace("begin", f"begin version={stated}"))
        assert explicit[:32] == (1 | stated << 6).to_bytes(32, "little")
        assert isa.assemble(isa.disassemble(explicit)) == explicit
        if stated < version:
            with pytest.raises(InputError, match=r"instruction 1 .* needs begin version=2"):
                isa.verify(explicit, Config(), 1024)
