"""The circuit switch, which rewires one axis of a pod without moving a cable."""

from amaranth import Cat, Module, Signal
from amaranth.lib.wiring import In

from mxu import Config
from mxu.spec.config import require_config, shown
from mxu.support.errors import ConfigError
from mxu_hw.block import Block
from mxu_hw.pod.cables import wires
from mxu_hw.pod.flits import flit
from mxu_hw.wrapper import Wires, Wrapper

USUAL_CORES, MOST_SWITCHED = 8, 64


class Switch(Block):
    """Joins the + port of any core to the - port of any, both ways. A pod has one for each axis.

    It only steers wires: it has no delay, and needs none of the cores' clocks. `plus[n]` and
    `minus[n]` face core n, and are named as that core names them. A pulse of `connect` makes
    `upper` the next core after `lower`, and disturbs no other pair. After a reset, the cores form
    one ring.
    """

    def __init__(self, config: Config, cores: int) -> None:
        require_config(config)
        if type(cores) is not int or not 2 <= cores <= MOST_SWITCHED:
            raise ConfigError(f"a switch joins 2 to {MOST_SWITCHED} cores, not {shown(cores)}")
        self.config, self.cores = config, cores
        ends = In(wires(flit(config.bus_bits).size)).array(cores)
        number = In(range(cores))
        super().__init__(
            {"connect": In(1), "lower": number, "upper": number, "plus": ends, "minus": ends}
        )

    def build(self, m: Module) -> None:
        for name, step, ends, others, this, that in (
            ("after", 1, self.plus, self.minus, self.lower, self.upper),
            ("before", -1, self.minus, self.plus, self.upper, self.lower),
        ):
            strobes, flits = (
                Cat(end.tx_strobe for end in others),
                Cat(end.tx_data for end in others),
            )
            for core, end in enumerate(ends):
                partner = Signal.like(this, name=f"{name}_{core}", init=(core + step) % self.cores)
                with m.If(self.connect & (this == core)):
                    m.d.sync += partner.eq(that)
                m.d.comb += [
                    end.rx_strobe.eq(strobes.bit_select(partner, 1)),
                    end.rx_data.eq(flits.word_select(partner, len(end.rx_data))),
                ]


class FlatSwitch(Wrapper):
    """A pod's circuit `Switch`, with flat ports. It only steers wires, and has no delay."""

    module_name = "mxu_pod_switch"

    def __init__(self, config: Config, cores: int = USUAL_CORES) -> None:
        self.unit = unit = Switch(config, cores)
        flat: Wires = dict(unit.ports())
        super().__init__(unit, flat)
