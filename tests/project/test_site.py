"""`make docs` fails on whatever leads nowhere, and its site needs no other host."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support.paths import ROOT

pytest.importorskip("sphinx")


def build(folder):
    """The Makefile's own command, in a folder that stands for the checkout."""
    (line,) = re.findall(r"(?m)^\t\.venv/bin/sphinx-build (.*)", (ROOT / "Makefile").read_text())
    command = [sys.executable, "-m", "sphinx", "--no-color", *shlex.split(line)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


def test_each_kind_of_broken_link_fails_the_build(tmp_path):
    docs = tmp_path / "docs"
    shutil.copytree(ROOT / "docs/site", docs / "site")
    shutil.copy(ROOT / "docs/conf.py", docs)
    (tmp_path / "example.py").touch()
    (docs / "index.md").write_text("# Front\n\n## Group\n\n| A |\n|---|\n| [Page](page.md) |\n")
    (docs / "forgotten.md").write_text("# Forgotten\n")
    sound = ["index.md#group", "#page", "../example.py", "site"]
    broken = ["no-page.md", "index.md#no-heading", "#no-anchor", "../no-example.py", "no-folder"]
    links = [f"[text]({target})" for target in sound + broken]
    (docs / "page.md").write_text("\n\n".join(["# Page", *links, "![text](no-picture.png)"]))

    result = build(tmp_path)
    assert result.returncode != 0
    named = [re.search(r"no-\w+", link)[0] for link in broken] + ["no-picture", "forgotten"]
    assert [name for name in named if name not in result.stderr] == []
    assert result.stderr.count("WARNING") == len(named), result.stderr


@pytest.mark.long
def test_the_site_is_whole_and_loads_only_its_own_files(tmp_path):
    left_out = shutil.ignore_patterns(".*", "__pycache__", "build", "dist")
    shutil.copytree(ROOT, tmp_path, ignore=left_out, dirs_exist_ok=True)
    result = build(tmp_path)
    assert result.returncode == 0, result.stderr

    site = tmp_path / "build/site"
    for page in site.rglob("*.html"):
        for tag, address in re.findall(r'<(\w+)[^<>]* (?:src|href)="([^"#?]+)', page.read_text()):
            is_a_link_out = tag == "a" and address.startswith("https://")
            assert is_a_link_out or (page.parent / address).is_file(), (page, address)
    for style in site.rglob("*.css"):
        assert not re.search(r"""(url\(|@import )["']?(https?:|//)""", style.read_text()), style
    assert 'id="mxu.Device.matmul"' in (site / "docs/reference/api.html").read_text()
    assert "--bandwidth" in (site / "docs/reference/commands.html").read_text()
