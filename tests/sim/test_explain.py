"""`mxu explain`: its trace against plain arithmetic, its story, and the command."""

import re
from pathlib import Path

import numpy as np
import pytest

from mxu import Config
from mxu.spec.operands import prepare
from mxu_hw.arithmetic.formats import Bf16, Factor
from mxu_sim.explain.page import Source, describe
from mxu_sim.explain.story import chapters
from mxu_sim.explain.terms import TERMS
from mxu_sim.explain.trace import record
from tests.support.commands import command
from tests.support.explain_page import plain_tiles, recorded

pytestmark = pytest.mark.usefixtures("in_empty_folder")
each_arithmetic = pytest.mark.parametrize("arithmetic", ["fused", "ieee"])


def described(a, w, config):
    return describe(record(prepare(a, w, None, "float32"), config), Source("", a, w))


@each_arithmetic
def test_every_pe_holds_what_arithmetic_says(arithmetic):
    def exponent(x):
        return np.floor(np.log2(np.abs(x), where=x != 0, out=np.full(x.shape, -np.inf)))

    grids = describe(*recorded("plain", arithmetic))["grids"]
    assert [x["kind"] for x in grids] in (["scale", "sum"], ["ieee"])
    for grid in grids:
        work = np.array([pe["work"] for pe in grid["pes"]])
        work = np.where(work == "none", "-inf", work).astype(float).reshape(3, 2, 4, 2, 3)
        for tile, (a, w) in enumerate(plain_tiles()):
            a, w = np.broadcast_arrays(a.T[:, None, :], w[:, :, None])  # By row, column and M.
            if grid["kind"] == "scale":
                wanted = exponent(a), exponent(w), np.maximum.accumulate(exponent(a) + exponent(w))
            else:
                wanted = a, w, np.cumsum(a * w, axis=0)
            np.testing.assert_array_equal(work[:, :, tile], np.stack(wanted, axis=-1))


def test_infinities_and_nan_are_shown_as_such():
    shown = described([[np.inf, 1], [np.inf, -np.inf], [1, np.nan]], [[-1], [-2]], Config(2, 1))
    assert shown["rounded"] == {"a": {}, "w": {}, "y": {}}
    assert shown["y"] == [["-inf"], ["nan"], ["nan"]]
    assert shown["grids"][1]["pes"][1]["work"] == [
        [["1", "-2", "-inf"], ["-inf", "-2", "nan"], ["nan", "-2", "nan"]]
    ]


def test_every_rounding_is_named():
    a, w = np.array([[2**60 + 1, 0], [1, 1], [2**62, 0]]), np.array([2.0**66, 0.1], np.float32)
    assert described(a, w, Config(2, 1))["rounded"] == {
        "a": {"0,0": "Rounded to bf16 from 1152921504606846977."},
        "w": {"1,0": "Rounded to bf16 from 0.1."},
        "y": {
            "1,0": "Rounded: about 0.1 from the exact sum.",
            "2,0": "A product or a sum was too large for fp32.",
        },
    }


@each_arithmetic
@pytest.mark.parametrize("name", ["plain", "awkward"])
def test_a_chapter_defines_each_term_before_another_uses_it(name, arithmetic):
    trace, _ = recorded(name, arithmetic)
    defined = set()
    for chapter in chapters(trace):
        assert 0 <= chapter.cycle < trace.cycles
        for term in TERMS:
            if re.search(rf"\*{term}s?\*", chapter.text):
                defined.add(term)
            elif re.search(rf"\b{term}s?\b", chapter.text, re.IGNORECASE):
                assert term in defined, chapter.title
    assert defined >= {"PE", "wave", "partial sum", "bf16", "fp32", "skew", "padding"}
    assert ("scale" in defined) == (arithmetic == "fused")


def test_the_command_takes_the_users_matrices():
    Path("a.csv").write_text("1,2.001\n")
    Path("my w.csv").write_text("3\n4\n")
    status, out, _ = command("explain --a a.csv --w 'my w.csv'")
    assert status == 0 and "1x2x1 on 2x1 fused" in out
    text = Path("explain.html").read_text("utf-8")
    assert '"y":[["11"]]' in text and "Rounded to bf16 from 2.001." in text


def test_a_broken_array_gives_no_page(monkeypatch):
    classify = Factor.of
    monkeypatch.setattr(Factor, "of", lambda x: classify(Bf16(x.as_value() & 0x7FFF)))
    np.save("x.npy", [[-2, 1]])
    status, _, error = command("explain --a x.npy[:,:1] --w x.npy[:,1:]")
    assert status == 1 and "is 2.0 in the RTL and -2.0 in the golden" in error
    assert not Path("explain.html").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--rows 9", "from 1 to 8"),
        ("--arithmetic int8", "'fused' or 'ieee'"),
        ("--a x.npy", "both or neither"),
        ("--a x.npy --w x.npy", "from 1 to 16, not 17, 17, 17"),
        ("--a x.npy[:16,:16] --w x.npy[:16,:16]", "takes 256 cycles"),
        ("--a x.npy[:2,:2] --w x.npy[:3,:2]", "shapes do not match"),
        ("--a x.npy[:2,:2] --w x.npy[:2,:2] -o x.npy", "is also an input"),
        ("-o no/page.html", "does not exist"),
    ],
)
def test_refusals_are_one_line_and_write_nothing(line, message, tmp_path):
    np.save("x.npy", np.eye(17))
    status, out, error = command(f"explain {line}")
    assert status and not out and error.count("\n") == 1 and message in error
    assert [path.name for path in tmp_path.iterdir()] == ["x.npy"]
