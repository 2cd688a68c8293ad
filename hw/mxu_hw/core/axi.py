"""The core as integrators expect it in Verilog."""

from amaranth import Const, Module, Signal
from amaranth.lib.wiring import In, Out, connect
from amaranth.utils import exact_log2

from mxu import Config
from mxu_hw.block import add
from mxu_hw.core.core import Core
from mxu_hw.pod.cables import WideCable
from mxu_hw.wrapper import Wires, Wrapper

_INCR = 0b01
_NORMAL_BUFFERABLE = 0b0011


class AxiCore(Wrapper):
    """A `Core` with an AXI4 master `m_axi` and an AXI4-Lite slave `s_axil`.

    It runs programs from memory, and either bus may stall at any time. When a program ends or
    fails, the core finishes its bursts, shows the cause in a register and, if enabled, raises
    `irq`. Each of its ports has a `WideCable`, whose wires are `link_0_tx_strobe` and so on.
    """

    module_name = "mxu_core"

    def __init__(self, config: Config) -> None:
        self.unit = unit = Core(config)
        wires: Wires = {"irq": (Out, unit.irq), "queue_trace": (Out, unit.trace)}
        for prefix, port in ("s_axil", "registers"), ("m_axi", "memory"):
            for name, member in unit.signature.members[port].signature.members.items():
                channel = getattr(getattr(unit, port), name)
                for field, _ in channel.payload.shape():
                    wires[f"{prefix}_{name}{field}"] = member.flow, channel.payload[field]
                wires[f"{prefix}_{name}valid"] = member.flow, channel.valid
                wires[f"{prefix}_{name}ready"] = member.flow.flip(), channel.ready

        fixed = {
            "id": Const(0, 1),
            "size": Const(exact_log2(config.bus_bits // 8), 3),
            "burst": Const(_INCR, 2),
            "lock": Const(0, 1),
            "cache": Const(_NORMAL_BUFFERABLE, 4),
            "prot": Const(0, 3),
        }
        for name in "ar", "aw":
            wires |= {f"m_axi_{name}{field}": (Out, value) for field, value in fixed.items()}
        wires |= {f"m_axi_{name}id": (In, Signal(name=f"unused_{name}id")) for name in "rb"}
        self._cables = [WideCable(config.bus_bits) for _ in range(config.ports)]
        for n, cable in enumerate(self._cables):
            for name, member in cable.wires.signature.members.items():
                wires[f"link_{n}_{name}"] = member.flow, getattr(cable.wires, name)
        super().__init__(unit, wires)

    def build(self, m: Module) -> None:
        super().build(m)
        for n, cable in enumerate(self._cables):
            add(m, f"cable_{n}", cable)
            connect(m, self.unit.links[n], cable.flits)
            m.d.comb += cable.rate.eq(self.unit.link_rate)
