"""The manual's commands and Python run as written, and its links lead somewhere."""

import re
import shlex
import subprocess

import pytest

from mxu_cli.parser import COMMANDS, parse
from tests.support.checkout import checkout, mxu_arguments  # noqa: F401
from tests.support.commands import command
from tests.support.manual import blocks, command_lines, run_snippets
from tests.support.paths import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
NEEDS_A_BOARD_OR_A_ROUTE = re.compile(r"\b(bitstream|program|pnr|bench|serial)\b")
SETS_UP_OR_CHECKS = re.compile(r"make (help|setup|frameworks|test|test-long|lint|formal|docs)\b")


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    """It stands for the checkout."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "build").mkdir()


def succeeds(line):
    status, out, errors = command(line.removeprefix("mxu "))
    assert status == 0, f"{line}\n{out}{errors}"
    return out


@pytest.mark.parametrize(
    "page", ["../README.md", "use/devices.md", "use/programming.md", "use/sweep.md"]
)
def test_the_python_runs(page):
    assert "mxu" in run_snippets(page)


def test_the_python_of_pods_runs():
    pytest.importorskip("jax")
    assert "mxu" in run_snippets("use/pods.md")


def test_the_tutorial_runs_from_top_to_bottom_and_prints_what_it_shows(capsys):
    pytest.importorskip("jax")
    names, printed = {}, []
    for language, text in blocks("learn/tutorial.md"):
        if language == "python":
            exec(text, names)
        elif language == "text":
            assert capsys.readouterr().out == text
        elif language == "sh":
            printed += [succeeds(line) for line in text.splitlines() if line.startswith("mxu ")]
    _, ieee, fused, _, sweep = printed
    luts = [int(re.search(r"LUTs per PE +(\d+)", report)[1]) for report in (ieee, fused)]
    assert luts[0] > 2 * luts[1]
    cycles = [int(line.split()[3].replace(",", "")) for line in sweep.splitlines()[1:5]]
    assert cycles[1] / cycles[3] > 3.5 and cycles[0] / cycles[2] < 2


def as_mxu_line(line, checkout):
    """What a line of the manual gives the `mxu` command, if anything."""
    program, *arguments = shlex.split(line, comments=True)
    if program == "mxu":
        return shlex.join(arguments)
    if SETS_UP_OR_CHECKS.match(line) or arguments == ["bench"]:  # They run this suite, or need it.
        subprocess.run(["make", "-n", *arguments], cwd=ROOT, check=True, timeout=60)
        return None
    return shlex.join(mxu_arguments(checkout, *arguments))


@pytest.mark.parametrize("line", command_lines("../README.md"))
def test_the_readmes_commands_are_understood(line, checkout):
    if arguments := as_mxu_line(line, checkout):
        parse(shlex.split(arguments))


@pytest.mark.long
@pytest.mark.parametrize("line", command_lines("../README.md"))
def test_the_readmes_commands_run_at_full_size(line, checkout):
    if NEEDS_A_BOARD_OR_A_ROUTE.search(line) or not (arguments := as_mxu_line(line, checkout)):
        pytest.skip("it needs a board or a long route, or runs these tests")
    succeeds(arguments)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_examples_that_are_understood(name):
    text = succeeds(f"{name} --help").replace("\\\n", "")
    examples = re.findall(rf"(?m)^  mxu ({name}\b[^|&>\n]*)", text)
    assert examples
    for example in examples:
        parse(shlex.split(example, comments=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_front_page_lists_every_page_once():
    docs = ROOT / "docs"
    listed = re.findall(r"(?m)^\| \[.+?\]\((.+?)\)", (docs / "index.md").read_text())
    expected = set(PAGES) - {docs / "index.md"}
    assert sorted((docs / page).resolve() for page in listed) == sorted(expected)


def test_the_reference_lists_every_command():
    text = (ROOT / "docs/reference/commands.md").read_text()
    assert sorted(re.findall(r"(?m)^\| `mxu (.+?)`", text)) == sorted(COMMANDS)


def test_the_glossary_is_in_order_and_each_term_leads_to_a_page():
    entries = (ROOT / "docs/reference/glossary.md").read_text().split("\n## ")[1:]
    terms = [entry.partition("\n")[0].lower() for entry in entries]
    assert terms == sorted(set(terms))
    assert [entry for entry in entries if not re.search(r"\]\([^)]+\.md", entry)] == []
