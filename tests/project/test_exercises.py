"""The exercises' checker accepts the solutions, and says what is the matter with other answers."""

import runpy

import pytest

from tests.support.paths import ROOT

FOLDER = ROOT / "examples/exercises"
SOLUTIONS = (FOLDER / "solutions.py").read_text()


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """The exit status and the output, for answers with this text."""
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.chdir(tmp_path)
    main = runpy.run_path(FOLDER / "check.py")["main"]

    def run(text, *numbers):
        (tmp_path / "answers.py").write_text(text)
        try:
            status = main(["answers.py", *map(str, numbers)])
        except SystemExit as ending:
            status = ending.code
        return status, "".join(capsys.readouterr())

    return run


def test_the_solutions_are_right(check):
    pytest.importorskip("jax")
    status, out = check(SOLUTIONS)
    assert status == 0 and "8 of 8 right" in out, out


def test_no_blank_is_right(check):
    pytest.importorskip("jax")
    status, out = check((FOLDER / "blank.py").read_text())
    assert status == 1 and out.count("not answered yet") == 8 and "0 of 8 right" in out, out


@pytest.mark.parametrize(
    "number, right, mistake, message",
    [
        (1, "kept + rounds_up", "kept", "0x3f808001 gives 0x3f80, and should give 0x3f81"),
        (1, "kept % 2 == 1", "True", "the lower neighbour is even"),
        (1, "return kept +", "kept +", "gives None"),
        (1, "bits >> 16", "bit >> 16", "line 8 raises NameError: name 'bit' is not defined"),
        (2, "pe.west * weight", "pe.west * held", "after cycle 0"),
        (2, "held.eq(weight)", "held.eq(pe.next_weight)", "after cycle 2"),
        (2, "m.d.sync += [held.eq(weight), ", "m.d.comb += [", "east is 0"),
        (3, "edge[i : i + m, i]", "edge[:m, i]", "Y[0, 0] is"),
        (3, "return edge", "return edge.T", "the shape (3, 4), and should have 3 columns"),
        (4, "[1, -1, 2**-30, 0]", "[1, 2, 3, 4]", "is 10.0; ieee gives 10.0, and fused 10.0"),
        (4, "[1, -1, 2**-30, 0]", "[1, 2**-30, -1, 0]", "ieee gives 0.0"),
        (4, "2**-30", "1e-9", "1e-09 is no bf16 number"),
        (5, "c_stride=6", "c_stride=0", "values differ"),
        (5, "words=30 wait_vector=0", "words=30 wait_matrix=0", "wait_vector=0"),
        (5, "a_stride=8", "stride=8", "line 6"),
        (6, "max(m, rows)", "m", "a tile takes longer to load"),
        (6, "4 * m * n", "2 * m * n", "Y, which is fp32"),
        (6, "(m * k + k * n)", "k * n", "both A and W"),
        (7, "board.matmul(x, weights)", "board.matmul(x, w)", "W alone is 32,768"),
        (7, "board.matmul(x, weights)", "x @ w", "the board did 0 multiplications"),
        (8, 'psum_scatter(a @ w, "ring", tiled=True)', 'psum(a @ w, "ring")', "shape (128, 32)"),
        (
            8,
            'psum_scatter(a @ w, "ring", tiled=True)',
            'all_gather(a @ w, "ring").sum(0).reshape(4, 8, 32)[jax.lax.axis_index("ring")]',
            "12,288 would do",
        ),
    ],
)
def test_a_mistake_is_named(check, number, right, mistake, message):
    if number == 8:
        pytest.importorskip("jax")
    assert SOLUTIONS.count(right) == 1
    status, out = check(SOLUTIONS.replace(right, mistake), number)
    assert status == 1 and ": wrong: " in out and message in out, out


def test_a_file_that_python_cannot_read_is_named(check):
    status, out = check("def skew(a)\n    pass\n")
    assert status == 1 and "answers.py cannot be run" in out and "line 1" in out


def test_a_number_that_is_no_exercise_is_refused(check):
    status, out = check(SOLUTIONS, 9)
    assert status == 2 and "numbered 1 to 8" in out
