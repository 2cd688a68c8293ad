"""How cores are joined: the torus, its slices, and the links between neighbours."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real

from mxu.spec.config import MOST_PORTS, Config, bus_words, shown
from mxu.support.errors import ConfigError
from mxu.support.integers import ceil_div, is_integer

MOST_CORES = 1 << 13
FRAME_FLITS = 64
"""The most of a message that one CRC covers. A flit is as wide as the core's bus."""
TRAILER_FLITS = 3
HEADER_FLITS = 1
"""Each message begins with its shape, which the receiver compares with its own."""
BUFFER_FLITS = 256
"""At each end of a link: for replays at the sender, and for credits at the receiver."""
SPARE_FLITS = 16
"""Of the sender's buffer, for flits that are on their way from the scratchpad."""
FLIT_CYCLES = 2
"""The two ports of an axis take turns at the scratchpad, and no link is faster than that."""
RATE_BITS = 16
"""A link's rate is a fraction of a flit a cycle, of so many bits."""
SLOWEST_RATE = 1 << 8
NIBBLE_BITS, NIBBLE_CYCLES = 4, 3
"""Between boards, a link has so many wires each way, which change at most this often."""
CABLE_WIRES = NIBBLE_BITS + 1
"""Each way, with the strobe."""
_LONGEST_LATENCY = 10_000


def opposite(port: int) -> int:
    """The neighbour's port at the other end of a port's link."""
    return port ^ 1


def port_name(port: int) -> str:
    return f"port {port} ({'+-'[port % 2]}{'xyz'[port // 2]})"


@dataclass(frozen=True)
class Torus:
    """One to three axes, each a ring. Cores are numbered with the last axis changing fastest.

    Port 2a leads to the next core along axis a, and port 2a + 1 to the one before. On an axis of 2
    those are the same core, over two links. An axis of 1 has no links.
    """

    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        given: object = self.shape
        sizes = tuple(given) if isinstance(given, tuple | list) else (given,)
        if not 1 <= len(sizes) <= MOST_PORTS // 2 or not all(
            is_integer(n) and n >= 1 for n in sizes
        ):
            wanted = "a pod's shape is one to three sizes, such as (2, 2)"
            raise ConfigError(f"{wanted}, not {shown(given)}")
        object.__setattr__(self, "shape", tuple(map(int, sizes)))
        if self.cores > MOST_CORES:
            raise ConfigError(f"a pod has at most {MOST_CORES:,} cores, not {self.cores:,}")

    def __str__(self) -> str:
        return "x".join(map(str, self.shape))

    @property
    def cores(self) -> int:
        return math.prod(self.shape)

    @property
    def ports(self) -> tuple[int, ...]:
        """Those that have a link."""
        return tuple(port for port in range(2 * len(self.shape)) if self.shape[port // 2] > 1)

    def coordinates(self, core: int) -> tuple[int, ...]:
        return tuple(core // self._stride(axis) % size for axis, size in enumerate(self.shape))

    def core_at(self, coordinates: Sequence[int]) -> int:
        """Each coordinate wraps round its axis."""
        places = enumerate(zip(coordinates, self.shape, strict=True))
        return sum(place % size * self._stride(axis) for axis, (place, size) in places)

    def neighbour(self, core: int, port: int) -> int:
        axis, backwards = divmod(port, 2)
        places = list(self.coordinates(core))
        places[axis] += -1 if backwards else 1
        return self.core_at(places)

    def with_ports(self, config: Config) -> Config:
        """A `config` that has no ports gets two for each axis."""
        return replace(config, ports=config.ports or 2 * len(self.shape))

    def require_fit(self, config: Config) -> None:
        if (needed := max(self.ports, default=-1) + 1) > config.ports:
            raise ConfigError(f"a {self} pod needs ports={needed}, not ports={config.ports}")

    def _stride(self, axis: int) -> int:
        return math.prod(self.shape[axis + 1 :])


def deal(cores: int, slices: Iterable[Torus], without: Collection[int] = ()) -> list[list[int]]:
    """Which of a pod's cores each slice gets. They are dealt in order, skipping those `without`."""
    for core in without:
        if not (is_integer(core) and 0 <= core < cores):
            raise ConfigError(f"the pod has cores 0 to {cores - 1}, and no core {shown(core)}")
    free = [core for core in range(cores) if core not in without]
    sizes = [torus.cores for torus in slices]
    if sum(sizes) > len(free):
        raise ConfigError(f"the slices need {sum(sizes)} cores, and there are {len(free)}")
    return [free[sum(sizes[:n]) :][:size] for n, size in enumerate(sizes)]


@dataclass(frozen=True, kw_only=True)
class Link:
    """What joins the cores of a simulated or modelled pod. It never changes a result.

    Attributes:
        bytes_per_cycle: The line rate in each direction, framing included. Left out, it is a
            quarter of the default memory's rate. Half the width of the bus is a further limit.
        latency: Cycles that a flit spends in the cable. 0 to 10,000.
    """

    bytes_per_cycle: float | None = None
    latency: int = 8

    def __post_init__(self) -> None:
        rate: object = self.bytes_per_cycle
        if rate is not None and not (isinstance(rate, Real) and 0 < float(rate) < math.inf):
            raise ConfigError(f"a link's bytes_per_cycle must be above 0, not {shown(rate)}")
        if not (is_integer(self.latency) and 0 <= self.latency <= _LONGEST_LATENCY):
            allowed = f"from 0 to {_LONGEST_LATENCY:,} cycles"
            raise ConfigError(f"a link's latency must be {allowed}, not {shown(self.latency)}")
        object.__setattr__(self, "latency", int(self.latency))


def settled_link(link: Link | None, config: Config) -> Link:
    """`link` with nothing left out, at the nearest rate that this core can be set to."""
    link = Link() if link is None else link
    if not isinstance(link, Link):
        raise ConfigError(f"link must be an mxu.Link, not {type(link).__name__}")
    return replace(link, bytes_per_cycle=flit_bytes(config) / flit_cycles(link, config))


def flit_bytes(config: Config) -> int:
    return config.bus_bits // 8


def flit_nibbles(bus_bits: int) -> int:
    """Between boards, one more than its data takes says what kind of flit it is."""
    return bus_bits // NIBBLE_BITS + 1


def pin_link(config: Config) -> Link:
    """The fastest link between boards. Its latency is that of gathering a flit's nibbles."""
    cycles = flit_nibbles(config.bus_bits) * NIBBLE_CYCLES
    return Link(bytes_per_cycle=flit_bytes(config) / cycles, latency=cycles + NIBBLE_CYCLES)


def rate_setting(link: Link, config: Config) -> int:
    """What `LINK_RATE` holds for this link."""
    size = flit_bytes(config)
    rate = float(link.bytes_per_cycle or min(2 * config.cols, size) / 4)
    if rate < (slowest := size * SLOWEST_RATE / (1 << RATE_BITS)):
        least = f"at least {slowest:g} with a bus of {config.bus_bits} bits"
        raise ConfigError(f"a link's bytes_per_cycle must be {least}, not {rate:g}")
    return round(min(rate / size, 1 / FLIT_CYCLES) * (1 << RATE_BITS))


def flit_cycles(link: Link, config: Config) -> float:
    return (1 << RATE_BITS) / rate_setting(link, config)


def payload_rate(link: Link, config: Config) -> float:
    """The most bytes of messages that a link carries each way in a cycle."""
    share = FRAME_FLITS / (FRAME_FLITS + TRAILER_FLITS)
    return share * flit_bytes(config) / flit_cycles(link, config)


def payload_flits(words: int, rows: int, config: Config) -> int:
    """Each row of a message is padded to whole flits."""
    return rows * ceil_div(words, bus_words(config))


def message_cycles(words: int, rows: int, link: Link, config: Config) -> float:
    """For how long a message has its link."""
    flits = payload_flits(words, rows, config)
    flits += HEADER_FLITS + TRAILER_FLITS * ceil_div(flits, FRAME_FLITS)
    return flits * flit_cycles(link, config)
