"""The energy of a run: counted actions, times a table of what each one takes."""

import math
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

from mxu.files import as_path
from mxu.files.messages import naming, quote
from mxu.files.text import decode, plain_lines
from mxu.spec.config import shown
from mxu.support.errors import InputError

KINDS = {
    "arithmetic": "arithmetic",
    "idle": "clocks and leakage",
    "on_chip": "on-chip memory",
    "dram": "DRAM",
    "link": "links",
}
"""The fields of `Energy`, and what people are told that they are."""

_PICO = 1e-12
_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": _PICO}
_MOST_BYTES = 1 << 16
_MOST_PICOJOULES = 1e12


@dataclass(frozen=True)
class Energy:
    """The modelled energy of a run or a layer, in joules, by where it is spent.

    Attributes:
        arithmetic: In the array, the accumulators' adders and the vector lanes.
        idle: What the core spends in every cycle, busy or not: ungated clocks, and leakage.
        on_chip: In the scratchpad, the accumulators and the matrix unit's queues.
        dram: In the memory, for the bytes that are loaded and stored.
        link: On the link to the host, and on those to other cores.
    """

    arithmetic: float = 0.0
    idle: float = 0.0
    on_chip: float = 0.0
    dram: float = 0.0
    link: float = 0.0

    @property
    def total(self) -> float:
        """The sum of the five."""
        return sum(getattr(self, kind) for kind in KINDS)

    def __str__(self) -> str:
        parts = [
            f"{joules(x)} {label}" for kind, label in KINDS.items() if (x := getattr(self, kind))
        ]
        return joules(self.total) + (f": {', '.join(parts)}" if parts else "")


def _action(kind: str, picojoules: float) -> Any:
    return field(default=picojoules, metadata={"kind": kind})


@dataclass(frozen=True, kw_only=True)
class EnergyTable:
    """Picojoules for each action. The defaults are for a chip in IHP's 130 nm process at 1.2 V.

    docs/use/energy.md says what each action is, and where its figure comes from.
    """

    mac: float = _action("arithmetic", 5.77)
    ieee_mac: float = _action("arithmetic", 13.7)
    activation: float = _action("arithmetic", 4.44)
    activation_hop: float = _action("arithmetic", 1.92)
    sum_hop: float = _action("arithmetic", 2.86)
    weight: float = _action("arithmetic", 11.2)
    column_sum: float = _action("arithmetic", 16.4)
    accumulation: float = _action("arithmetic", 8.04)
    vector_operation: float = _action("arithmetic", 132.0)
    pe_cycle: float = _action("idle", 0.524)
    edge_cycle: float = _action("idle", 3.49)
    lane_cycle: float = _action("idle", 106.0)
    core_cycle: float = _action("idle", 457.0)
    accumulator_read: float = _action("on_chip", 36.0)
    accumulator_write: float = _action("on_chip", 42.3)
    queue_read: float = _action("on_chip", 20.4)
    queue_write: float = _action("on_chip", 26.5)
    scratchpad_read: float = _action("on_chip", 12.1)
    scratchpad_write: float = _action("on_chip", 14.7)
    dram_byte: float = _action("dram", 560.0)
    link_byte: float = _action("link", 436.0)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            real = isinstance(value, Real) and not isinstance(value, bool)
            if not real or not 0 <= value <= _MOST_PICOJOULES:
                wanted = "picojoules, as a bare number from 0 to 1e12"
                raise InputError(f"{name} must be {wanted}, not {shown(value)}")
            object.__setattr__(self, name, float(value))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "EnergyTable":
        """Read a TOML file with lines such as `dram_byte = 40`.

        An action that it leaves out keeps its default.
        """
        with naming(file := as_path(path), "read"), file.open("rb") as stream:
            if len(data := stream.read(_MOST_BYTES + 1)) > _MOST_BYTES:
                raise InputError(f"is no table of energies: it is over {_MOST_BYTES >> 10} KiB")
            # TOML takes no other spaces than ASCII's, and web pages have no-break ones.
            lines = (" ".join(line.split()) for line in plain_lines(decode(data)))
            try:
                given = tomllib.loads("\n".join(lines))
            except (ValueError, RecursionError) as error:
                raise InputError(f"must have lines like `dram_byte = 40.5`: {error}") from None
            if not given:
                raise InputError("gives no energy; it must have lines like `dram_byte = 40.5`")
            names = [action.name for action in fields(cls)]
            if unknown := given.keys() - names:
                raise InputError(f"{quote(min(unknown))} is no action; use {', '.join(names)}")
            return cls(**given)

    def energy(self, actions: Mapping[str, float]) -> Energy:
        """The energy of these counts, such as a `Layer.actions`. Other names are ignored."""
        totals = dict.fromkeys(KINDS, 0.0)
        for action in fields(self):
            each = getattr(self, action.name) * _PICO
            totals[action.metadata["kind"]] += each * actions.get(action.name, 0)
        return Energy(**totals)


TableLike = EnergyTable | str | os.PathLike[str] | None


def table_from(given: TableLike) -> EnergyTable:
    """The table, the one in that file, or the default."""
    if given is None:
        return EnergyTable()
    return given if isinstance(given, EnergyTable) else EnergyTable.read(given)


def joules(energy: float) -> str:
    """To three figures, as in "12.3 mJ"."""
    if not energy:
        return "0 J"
    energy = float(f"{energy:.3g}")
    prefix = next((prefix for prefix, size in _PREFIXES.items() if energy >= size), "p")
    value = energy / _PREFIXES[prefix]
    magnitude = math.floor(math.log10(value) + 1e-9)  # The quotient may fall just short of 10.
    return f"{value:,.{max(0, 2 - magnitude)}f} {prefix}J"
