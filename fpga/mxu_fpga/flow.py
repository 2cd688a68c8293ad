"""From a `Config` to a report: synthesis alone, or synthesis, placement and routing."""

from dataclasses import dataclass, fields
from pathlib import Path

from mxu import Config, InputError
from mxu.support.cache import cached, digest, locked
from mxu_fpga import yowasp
from mxu_fpga.blocks import HARNESS, PART_ORDER, PE_PARTS, make_block
from mxu_fpga.clocks import CORE, Clock
from mxu_fpga.families import ECP5, Area, Family
from mxu_fpga.fitting import fitted
from mxu_fpga.harness import Harness
from mxu_fpga.measures import Timing, placed_area
from mxu_fpga.routing import NEXTPNR, Chip, pack, place_and_route, read_packed
from mxu_fpga.synthesis import NETLIST, area_by_part, script, synthesize
from mxu_hw.block import Block
from mxu_hw.verilog import to_verilog

CHIP = Chip(ECP5.device, "CABGA381", speed=6)
# Our router takes only the pads that have a site. It may leave nextpnr no way to the others.
_HARNESS_PINS = """LOCATE COMP "clk" SITE "G2";
LOCATE COMP "serial_in" SITE "M1";
LOCATE COMP "serial_out" SITE "L4";
"""


@dataclass(frozen=True)
class Report:
    """Area as synthesized; or, if there is `timing`, area as placed and timing as routed."""

    config: Config
    block: str
    family: Family
    pes: int
    parts: dict[str, Area]
    folder: Path
    timing: Timing | None = None
    harness: Area | None = None

    @property
    def total(self) -> Area:
        return sum(self.parts.values(), Area())

    @property
    def luts_per_pe(self) -> float:
        return sum(self.parts.get(part, Area()).luts for part in PE_PARTS) / self.pes

    @property
    def peak_gflops(self) -> float | None:
        return 2 * self.pes * self.timing.fmax_mhz / 1000 if self.timing else None

    @property
    def exceeded(self) -> list[str]:
        """The resources of which the design needs more than the family's device has."""
        total, capacity = self.total, self.family.capacity
        return [f.name for f in fields(Area) if getattr(total, f.name) > getattr(capacity, f.name)]


def synth(config: Config, block: str, family: Family, folder: Path) -> Report:
    top, pes = make_block(block, config)
    family = fitted(top, family, family.capacity)
    with locked(folder):
        folder.mkdir(exist_ok=True)
        synthesize(top, family, folder)
        parts = area_by_part(folder, top, family)
    return Report(config, block, family, pes, _in_order(parts), folder)


def pnr(
    config: Config, block: str, family: Family, folder: Path, *, target_mhz: float, seed: int
) -> Report:
    design, pes = make_block(block, config)
    if family.name != ECP5.name:
        raise InputError(f"place and route is for ecp5 only, not {family.name}")
    if pes > 2 * ECP5.capacity.multipliers:
        raise InputError(f"{config} does not fit: the {ECP5.device} has too few multipliers")
    top, family = Harness(design), fitted(design, family, family.capacity)

    def prepare(shared: Path) -> None:
        synthesize(top, family, shared, flatten=True)
        mapped = Report(config, block, family, pes, area_by_part(shared, top, family), shared)
        if mapped.exceeded:
            lacking = " and ".join(mapped.exceeded).replace("_", "-")
            raise InputError(f"{config} does not fit: the {ECP5.device} has too few {lacking}")
        pack(shared, CHIP, _HARNESS_PINS)
        (shared / NETLIST).unlink()

    # Every seed starts from the same packed netlist.
    packed = read_packed(cached("packed", harnessed_recipe(top, family), prepare))
    parts = placed_area(packed["cells"])
    with locked(folder):
        folder.mkdir(exist_ok=True)
        timings, _ = place_and_route(packed, folder, CHIP, [Clock(CORE, target_mhz)], seed=seed)
    harness = parts.pop(HARNESS)
    return Report(config, block, family, pes, _in_order(parts), folder, timings[CORE], harness)


def harnessed_recipe(top: Harness, family: Family) -> str:
    """`recipe`, and the pins of the harness."""
    return digest([recipe(top, family), _HARNESS_PINS])


def recipe(top: Block, family: Family) -> str:
    """A hash of the design, and of the tools that map it and their options."""
    tools = [yowasp.version(tool) for tool in (yowasp.YOSYS, NEXTPNR)]
    return digest([to_verilog(top, family.natives), *script(top.module_name, family), *tools])


def _in_order(parts: dict[str, Area]) -> dict[str, Area]:
    return {part: parts[part] for part in PART_ORDER if part in parts}
