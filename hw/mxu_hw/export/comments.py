"""Each block's docstring, as a comment above its module."""

import inspect
import re
from collections.abc import Mapping

from amaranth import Instance, Module
from amaranth.hdl import Fragment

from mxu_hw.block import Block, Library, Natives

# Tools obey a comment that starts with a word such as "synthesis" or "verilator". This bar keeps
# every word from being the first.
_MARGIN = "// | "


def docstrings(top: Block, natives: Natives) -> dict[str, str]:
    """Of `top` and of every block below it, by the name of its module."""
    library = _Docstrings(natives)
    library.instance(top)
    return library.found


def commented(verilog: str, texts: Mapping[str, str]) -> str:
    """With the text for each module, if it has one, in the lines above it."""

    def above(module: re.Match[str]) -> str:
        lines = texts.get(module[1], "").splitlines()
        return "".join(f"{_MARGIN}{line}".rstrip() + "\n" for line in lines) + module[0]

    return re.sub(r"(?m)^module (\w+)\(", above, verilog)


class _Docstrings(Library):
    """Builds each distinct block once, only to learn which blocks it holds."""

    def __init__(self, natives: Natives) -> None:
        self.found: dict[str, str] = {}
        self._natives = natives

    def instance(self, block: Block) -> Instance:
        if block.module_name not in self.found:
            self.found[block.module_name] = inspect.getdoc(type(block)) or ""
            m = Module()
            if native := self._natives.get(type(block)):
                native(block.copy(), m)
            else:
                block.copy().build(m)
            Fragment.get(m, self)
        return Instance(block.module_name)
