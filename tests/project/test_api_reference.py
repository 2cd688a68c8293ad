"""Every public name has a docstring, and a place on the page that is generated from those."""

import ast
import dataclasses
import inspect
import re

import pytest

import mxu
import mxu.link
import mxu_hw
from tests.support.paths import ROOT

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (mxu, mxu.golden, mxu.isa, mxu.link, mxu_hw)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}
# The fields of `EnergyTable` and of the instructions have tables in the manual instead.
RECORDS = [x for x in mxu.__all__ if dataclasses.is_dataclass(getattr(mxu, x))]
RECORDS.remove("EnergyTable")


def undocumented(source):
    """Read from the source, since Python makes up docstrings for dataclasses and enums."""
    (definition,) = ast.parse(source).body
    named = [definition]
    if isinstance(definition, ast.ClassDef):
        named += [node for node in definition.body if isinstance(node, ast.FunctionDef)]
    return [x.name for x in named if not x.name.startswith("_") and not ast.get_docstring(x)]


@pytest.mark.parametrize("name", PUBLIC)
def test_it_and_its_methods_have_docstrings(name):
    thing = PUBLIC[name]
    bases = inspect.getmro(thing)[1:] if inspect.isclass(thing) else ()
    inherited = {key for base in bases for key, x in vars(base).items() if inspect.getdoc(x)}
    assert set(undocumented(inspect.getsource(thing))) - inherited == set()


def test_a_missing_docstring_is_seen():
    assert undocumented("class A:\n def f(self): pass\n def _g(self): pass") == ["A", "f"]


@pytest.mark.parametrize("name", RECORDS)
def test_each_field_is_described(name):
    thing = getattr(mxu, name)
    fields = dataclasses.fields(thing)
    assert [x.name for x in fields if not re.search(rf"\b{x.name}[:,]", thing.__doc__)] == []


def test_the_page_has_every_public_name():
    page = (ROOT / "docs/reference/api.md").read_text()
    shown, module = set(), None
    for directive, name in re.findall(r"(?m)^\.\. (\w+):: ([\w.]+)", page):
        if directive == "module":
            module = name
        elif directive == "automodule":
            shown |= {PUBLIC[full] for full in PUBLIC if full.startswith(f"{name}.")}
        else:
            shown.add(PUBLIC[f"{module}.{name}"])
    assert [name for name, thing in PUBLIC.items() if thing not in shown] == []
