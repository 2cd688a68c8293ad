"""Sphinx's settings for `make docs`.

The pages are plain Markdown, which reads the same in the repository. So the site's source is the
whole checkout, and the hooks below add what Markdown cannot say.
"""

import contextlib
import io
import re
from importlib import metadata
from pathlib import Path

from pygments.lexers.special import TextLexer
from sphinx import addnodes

from mxu_cli.parser import COMMANDS, parse

project = "mxu"
release = metadata.version("systolic-mxu")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

root_doc = "docs/index"
include_patterns = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/**.md"]
exclude_patterns = [".*", "build", "dist"]
myst_heading_anchors = 6
highlight_language = "text"
smartquotes_action = "D"  # Dashes only: the quotes of a string in a docstring stay straight.

default_role = "py:obj"  # In a docstring, `Device` links to that class.
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # numpy's ArrayLike alone would be spelled out over three lines.
maximum_signature_line_length = 88
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"mxu {release}"
html_copy_source = False
html_show_copyright = False
html_show_search_summary = False  # A page that is opened as a file may not fetch another.
html_extra_path = ["site/index.html"]
html_static_path = ["site/manual.css"]
html_css_files = ["manual.css"]


def add_sidebar(app, docname, source):
    """Each section of the front page becomes a group in the sidebar, with the pages in its table.

    Sphinx warns of a page that is in no group, which fails the build.
    """
    if docname != root_doc:
        return
    for section in source[0].split("\n## ")[1:]:
        caption = section.partition("\n")[0]
        pages = re.findall(r"(?m)^\| \[(.+?)\]\((.+?)\.md\)", section)
        entries = "".join(f"{title} <{page}>\n" for title, page in pages)
        source[0] += f"\n```{{toctree}}\n:caption: {caption}\n:hidden:\n\n{entries}```\n"


def add_help(app, docname, source):
    """The page of the commands ends with what each of them prints for --help."""
    if docname != "docs/reference/commands":
        return
    for words in [], *([name] for name in COMMANDS):
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            parse([*words, "--help"])
        source[0] += f"\n## {' '.join(['mxu', *words])}\n\n```\n{text.getvalue()}```\n"


def link_pages(app, kind, name, thing, options, lines):
    """A docstring names a page by its path in the repository."""
    lines[:] = [re.sub(r"\b(docs/[\w/-]+)\.md", r":doc:`/\1`", line) for line in lines]


def unlink_folders(app, doctree):
    """The site has a copy of each linked file, but no listing of a folder. Its name stays."""
    here = Path(app.env.doc2path(app.env.docname)).parent
    for link in list(doctree.findall(addnodes.pending_xref)):
        to_a_path = link["reftype"] == "myst" and not link["refdomain"]
        if to_a_path and (here / link["reftarget"]).is_dir():
            link.replace_self(link.children)


def setup(app):
    app.add_lexer("asm", TextLexer)  # Pygments knows other assembly languages, and not ours.
    app.connect("source-read", add_sidebar)
    app.connect("source-read", add_help)
    app.connect("autodoc-process-docstring", link_pages)
    app.connect("doctree-read", unlink_folders)
