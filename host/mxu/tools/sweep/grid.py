"""From the values of each parameter to every design that combines them."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields, replace
from typing import Any, NamedTuple

from mxu.spec.boards import Preset
from mxu.spec.config import Config, shown
from mxu.spec.memory import Memory, settled
from mxu.spec.pod import Link, Torus, pin_link, settled_link
from mxu.support.errors import ConfigError, InputError
from mxu.support.integers import next_power_of_two

PARAMETERS = (*(field.name for field in fields(Config)), "bandwidth", "latency")
POD_PARAMETERS = "pod", "link_rate"
"""Only the rows of a sweep of pods have these."""
MOST_POINTS = 10_000
_WIDEST_BUS = 1024
_MEMORY_BYTES = 1 << 32


class Design(NamedTuple):
    config: Config
    memory: Memory
    torus: Torus | None = None
    link: Link | None = None

    @property
    def cores(self) -> int:
        return self.torus.cores if self.torus else 1


class Point(NamedTuple):
    """It has either a `design`, or the `error` that says why it cannot be built.

    Only on a board has it a `clock_hz`.
    """

    parameters: dict[str, Any]
    design: Design | None = None
    error: str | None = None
    clock_hz: int | None = None


def points_of(
    grid: Mapping[str, Any], defaults: Mapping[str, Any] | None = None, board: Preset | None = None
) -> list[Point]:
    """The last parameter changes fastest. What the grid leaves out is the board's, or a default."""
    if not isinstance(grid, Mapping):
        raise InputError(f'the grid must be like {{"array": [8, 16]}}, not {shown(grid)}')
    axes = {name: _values(name, values) for name, values in grid.items()}
    if "array" in axes and axes.keys() & {"rows", "cols"}:
        raise InputError("give either array, or rows and cols")
    if board and (fixed := axes.keys() & {"bandwidth", "latency"}):
        raise InputError(f"{board.name} has a memory of its own, so leave out {min(fixed)}")
    if "link_rate" in axes and "pod" not in axes:
        raise InputError("a link's rate is for pods, so give their shapes too")
    defaults = asdict(board.config) if board else defaults
    if (count := math.prod(map(len, axes.values()))) > MOST_POINTS:
        raise InputError(f"the sweep has {count:,} points; the limit is {MOST_POINTS:,}")
    points = []
    for values in itertools.product(*axes.values()):
        asked = dict(zip(axes, values, strict=True))
        if "array" in asked:
            asked["rows"], asked["cols"] = asked.pop("array")
        points.append(_point({**(defaults or {}), **asked}, board))
    return points


def _values(name: str, given: Any) -> list[Any]:
    if name not in (names := ("array", *PARAMETERS, *POD_PARAMETERS)):
        raise InputError(f"{shown(name)} is no parameter; use {', '.join(names)}")
    several = isinstance(given, Iterable) and not isinstance(given, str)
    values = list(itertools.islice(given, MOST_POINTS + 1)) if several else [given]
    if not values:
        raise InputError(f"{name} needs at least one value")
    if name == "array":
        return [x if isinstance(x, tuple | list) and len(x) == 2 else (x, x) for x in values]
    return values


def _point(asked: dict[str, Any], board: Preset | None) -> Point:
    clock_hz = board.clock_hz if board else None
    core = {name: value for name, value in asked.items() if name not in POD_PARAMETERS}
    try:
        design = _on_board(Config(**core), board) if board else _design(**core)
        if "pod" in asked:
            design = _in_pod(design, Torus(asked["pod"]), asked.get("link_rate"), board)
    except ConfigError as error:
        names = PARAMETERS + POD_PARAMETERS if "pod" in asked else PARAMETERS
        return Point(dict.fromkeys(names) | asked, None, str(error), clock_hz)
    config, memory, torus, link = design
    speed = {"bandwidth": memory.bytes_per_cycle, "latency": memory.latency}
    pod = {"pod": str(torus), "link_rate": link.bytes_per_cycle} if link else {}
    return Point(asdict(config) | speed | pod, design, None, clock_hz)


def _in_pod(design: Design, torus: Torus, rate: Any, board: Preset | None) -> Design:
    config = torus.with_ports(design.config)
    torus.require_fit(config)
    link = pin_link(config) if board and rate is None else Link(bytes_per_cycle=rate)
    return Design(config, design.memory, torus, settled_link(link, config))


def _on_board(config: Config, board: Preset) -> Design:
    return Design(config, board.core_memory(config))


def _design(bandwidth: Any = None, latency: Any = Memory.latency, **hardware: Any) -> Design:
    """A bus that was not chosen grows to carry the bandwidth, and changes nothing else."""
    config = Config(**hardware)
    memory = Memory(bytes_per_cycle=bandwidth, latency=latency, size=_MEMORY_BYTES)
    if bandwidth is not None and 8 * bandwidth > config.bus_bits:
        widest = hardware.get("bus_bits") or _WIDEST_BUS
        if 8 * bandwidth > widest:
            raise ConfigError(f"a bus of {widest} bits carries at most {widest // 8} bytes a cycle")
        config = replace(config, bus_bits=next_power_of_two(math.ceil(8 * bandwidth)))
    return Design(config, settled(memory, config))
