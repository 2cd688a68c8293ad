"""What must be known of a board, and its pins as amaranth-boards gives them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mxu import ConfigError
from mxu.spec.boards import Preset
from mxu.spec.ddr3 import Ddr3Part
from mxu.spec.sdram import Part
from mxu_fpga.clocks import CORE, Clock
from mxu_fpga.headers import LINK_PADS, Pair, link_sites
from mxu_fpga.pads import PhyDelays

Resource = tuple[str, int] | tuple[str, int, str]
"""A resource of a platform by name and number, and perhaps one of its subsignals."""

_SDRAM_SIGNALS = "clk", "ras", "cas", "we", "ba", "a", "dq"
_PHY_SIGNALS = "rx_clk", "rx_ctl", "rx_data", "tx_clk", "tx_ctl", "tx_data"
_DDR3_SIGNALS = {
    **{name: name for name in ("a", "ba", "dm", "dq", "odt")},
    **{f"{name}_n": name for name in ("ras", "cas", "we")},
    **{"clk_p": "clk", "dqs_p": "dqs", "cke": "clk_en"},
}
"""By their names in the top level, and in amaranth-boards."""
_OPTIONAL = {
    "sdram_clk_en": ("sdram", 0, "clk_en"),
    "sdram_cs": ("sdram", 0, "cs"),
    "eth_rst": ("phy", 0, "rst"),
}
_LIGHTS = "alive", "busy", "passed", "failed", "verdict"
_RGMII_MHZ, _DDR3_START_UP_MHZ = 125, 25
ETHERNET = "Ethernet"
"""The name of the PHY's clock."""
PULL_UP = {"IO_TYPE": "LVCMOS33", "PULLMODE": "UP"}


class Pins(NamedTuple):
    sites: list[str]
    active_low: bool
    attributes: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Board:
    """An ECP5 board.

    Attributes:
        platform: Its class in amaranth-boards, with a default clock and, as far as the preset needs
            them, a `uart`, a `phy`, and an `sdram` or a `ddr3`.
        lights: The LEDs for "alive", "busy", "passed" and "failed", or one for the "verdict".
        reset: A button. If it has several pins, each of them resets.
        pulled_up: Sites that the design does not use, and that must not go low.
        phy_delays: For Ethernet, if the preset has it.
        link_pairs: The header pins of a pod's links, port after port.
        loader: What openFPGALoader calls the board. None if it has no USB adapter of its own.
        other_cables: What it calls the USB adapters of the board's other revisions.
        protected_flash: Its flash may come locked against writing.
        seed: Of the placer.
    """

    preset: Preset
    platform: Any
    lights: Mapping[str, Resource] = field(hash=False)
    reset: Resource
    pulled_up: tuple[str, ...] = ()
    phy_delays: PhyDelays | None = None
    link_pairs: tuple[Pair, ...] = ()
    loader: str | None
    other_cables: tuple[str, ...] = ()
    protected_flash: bool = False
    seed: int = 1

    def __post_init__(self) -> None:
        if not str(getattr(self.platform, "device", "")).startswith("LFE5U"):
            raise ConfigError(f"the {self.name}'s platform must be the class of an ECP5 board")
        if unknown := [name for name in self.lights if name not in _LIGHTS]:
            raise ConfigError(
                f"the {self.name} has a light {unknown[0]!r}; choose from {', '.join(_LIGHTS)}"
            )
        if self.preset.ethernet and self.phy_delays is None:
            raise ConfigError(f"the {self.name} has Ethernet, so give its Board phy_delays")
        if self.phy_delays is not None and not self.preset.ethernet:
            raise ConfigError(f"the {self.name} has phy_delays, so give its Preset ethernet=True")

    @property
    def name(self) -> str:
        return self.preset.name

    @property
    def oscillator_hz(self) -> int:
        return round(float(self.platform().default_clk_frequency))

    def clocks(self) -> list[Clock]:
        """All that run logic, the core's first."""
        clocks = [Clock(CORE, self.preset.clock_hz / 1e6, "pll.CLKOP")]
        if self.preset.ethernet:
            clocks.append(Clock(ETHERNET, _RGMII_MHZ, "eth_rx_clk*"))
        if isinstance(memory := self.preset.memory, Ddr3Part):
            clocks.append(Clock("DDR3", memory.clock_hz / 1e6, "litedram.*.CDIVX"))
            clocks.append(Clock("DDR3 start-up", _DDR3_START_UP_MHZ, "litedram.*.CLKOS"))
        return clocks

    def pins(self) -> dict[str, Pins]:
        """For each port of the top level."""
        platform, memory = self.platform(), self.preset.memory
        resources: dict[str, Resource] = {
            "oscillator": (platform.default_clk, 0),
            "button": self.reset,
            **self.lights,
        }
        if self.preset.baud:
            resources |= {name: ("uart", 0, name) for name in ("rx", "tx")}
        if self.preset.ethernet:
            resources |= {f"eth_{name}": ("phy", 0, name) for name in _PHY_SIGNALS}
        if isinstance(memory, Part):
            resources |= {f"sdram_{name}": ("sdram", 0, name) for name in _SDRAM_SIGNALS}
        if isinstance(memory, Part) and memory.has_masks:
            resources["sdram_dqm"] = ("sdram", 0, "dqm")
        if isinstance(memory, Ddr3Part):
            resources |= {f"ddr3_{port}": ("ddr3", 0, name) for port, name in _DDR3_SIGNALS.items()}
        in_use = {resource[0] for resource in resources.values()}
        resources |= {
            port: resource
            for port, resource in _OPTIONAL.items()
            if resource[0] in in_use and _find(platform, resource)
        }

        pins = {}
        for port, resource in resources.items():
            if not (found := _find(platform, resource)):
                raise ConfigError(
                    f"{self.platform.__name__} has no pins {resource}; see its resources"
                )
            pins[port] = found
        if self.pulled_up:
            pins["pulled_up"] = Pins(list(self.pulled_up), False, PULL_UP)
        for port, sites in link_sites(self.name, self.link_pairs, self.preset.config.ports).items():
            pins[port] = Pins(sites, False, LINK_PADS[port])
        return pins

    def active_low(self) -> set[str]:
        return {port for port, pins in self.pins().items() if pins.active_low}

    def constraints(self) -> str:
        """In Lattice's LPF form."""
        lines = [f'FREQUENCY PORT "oscillator" {self.oscillator_hz} HZ;']
        for port, (sites, _, attributes) in self.pins().items():
            settings = " ".join(f"{name}={value}" for name, value in attributes.items())
            for bit, site in enumerate(sites):
                name = f"{port}[{bit}]" if len(sites) > 1 else port
                lines.append(f'LOCATE COMP "{name}" SITE "{site}";')
                lines.append(f'IOBUF PORT "{name}" {settings};')
        return "\n".join(lines) + "\n"


def _find(platform: Any, resource: Resource) -> Pins | None:
    found = platform.resources.get(resource[:2])
    attributes = dict(found.attrs) if found else {}
    if found and len(resource) == 3:
        found = next((io for io in found.ios if getattr(io, "name", "") == resource[2]), None)
    if not found or not hasattr(found.ios[0], "invert"):
        return None
    pins = getattr(found.ios[0], "p", found.ios[0])  # The true pin of a pair brings the other.
    return Pins(pins.names, found.ios[0].invert, attributes | dict(found.attrs))
