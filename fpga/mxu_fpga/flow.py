"""From a `Config` to a report: synthesis alone, or synthesis, placement and routing."""

from dataclasses import dataclass, fields
from pathlib import Path

from mxu import Config, InputError
from mxu._cache import locked
from mxu_fpga.blocks import HARNESS, PART_ORDER, PE_PARTS, make_block
from mxu_fpga.families import ECP5, Area, Family
from mxu_fpga.harness import Harness
from mxu_fpga.routing import Timing, pin_multipliers, place_and_route
from mxu_fpga.synthesis import area_by_part, synthesize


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
    with locked(folder):
        folder.mkdir(exist_ok=True)
        synthesize(top, family, folder)
        parts = area_by_part(folder, top, family)
    return Report(config, block, family, pes, _in_order(parts), folder)


def pnr(
    config: Config, block: str, family: Family, folder: Path, *, target_mhz: float, seed: int
) -> Report:
    design, pes = make_block(block, config)
    if family is not ECP5:
        raise InputError(f"place and route is for ecp5 only, not {family.name}")
    if pes > ECP5.capacity.multipliers:
        raise InputError(
            f"{config} needs {pes} multipliers; the {ECP5.device} has {ECP5.capacity.multipliers}"
        )
    top = Harness(design)
    with locked(folder):
        folder.mkdir(exist_ok=True)
        synthesize(top, family, folder, flatten=True)
        mapped = Report(config, block, family, pes, area_by_part(folder, top, family), folder)
        if mapped.exceeded:
            lacking = " and ".join(mapped.exceeded).replace("_", "-")
            raise InputError(f"{config} does not fit: the {ECP5.device} has too few {lacking}")
        pin_multipliers(folder, top.module_name)
        parts, timing = place_and_route(folder, target_mhz, seed)
    harness = parts.pop(HARNESS)
    return Report(config, block, family, pes, _in_order(parts), folder, timing, harness)


def _in_order(parts: dict[str, Area]) -> dict[str, Area]:
    return {part: parts[part] for part in PART_ORDER if part in parts}
