"""The base of every hardware block, which lets all copies of a block share one Verilog module."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

from amaranth import DomainRenamer, Instance, Module, Value
from amaranth.lib import wiring


class Block(wiring.Component):
    """A component that is wholly described by its class and its constructor's arguments.

    In an Amaranth design or simulation it is an ordinary component. Amaranth would write a module
    for each of 16,384 identical PEs, so under a `Library` a block becomes an instance of a named
    module that is written once.
    """

    _MustUse__silence = True  # Blocks are also made only to read their latency.

    variant = ""
    """Tells apart the module names of blocks of one class that differ within one design."""

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self: Self = super().__new__(cls)
        self._arguments = args, kwargs
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self._arguments!r}"

    def copy(self) -> Self:
        """Another block like this one, with signals of its own."""
        args, kwargs = self._arguments
        return type(self)(*args, **kwargs)

    @property
    def module_name(self) -> str:
        words = re.findall(r"[A-Z]+(?![a-z])|[A-Z][a-z0-9]*", type(self).__name__)
        return "_".join(["mxu", *words, *filter(None, [self.variant])]).lower()

    def ports(self) -> dict[str, tuple[wiring.Flow, Value]]:
        """Every port by its name in Verilog."""
        return {
            "_".join(map(str, path)): (member.flow, Value.cast(value))
            for path, member, value in self.signature.flatten(self)
        }

    def build(self, m: Module) -> None:
        """Describe the block's logic in `m`."""
        raise NotImplementedError

    def elaborate(self, platform: object) -> Module | Instance:
        if isinstance(platform, Library):
            return platform.instance(self)
        m = Module()
        self.build(m)
        return m


class Library(ABC):
    """An Amaranth platform that keeps one definition of each block."""

    @abstractmethod
    def instance(self, block: Block) -> Instance:
        """An instance of the module for `block`, connected to the block's ports."""


Natives = Mapping[type[Block], Callable[[Any, Module], None]]
"""For some classes of block, what an FPGA family does instead of `build`, with its own cells.

The two behave alike at the ports, cycle for cycle.
"""

AnyBlock = TypeVar("AnyBlock", bound=Block)


def add(m: Module, name: str, block: AnyBlock, *, domain: str = "sync") -> AnyBlock:
    """Make `block` a submodule, clocked by `domain`, and name the wires on its ports after it."""
    m.submodules[name] = block if domain == "sync" else DomainRenamer(domain)(block)
    for port, (_, signal) in block.ports().items():
        signal.name = f"{name}_{port}"
    return block


class SideBySide(Block):
    """Unconnected blocks with all their ports brought out, to test or measure them together."""

    def __init__(self, **blocks: Block) -> None:
        self._blocks = {name: block.copy() for name, block in blocks.items()}
        super().__init__({name: wiring.Out(block.signature) for name, block in blocks.items()})

    def build(self, m: Module) -> None:
        for name, block in self._blocks.items():
            m.submodules[name] = block
            wiring.connect(m, wiring.flipped(getattr(self, name)), block)
