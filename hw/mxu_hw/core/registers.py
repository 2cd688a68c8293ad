"""The AXI4-Lite registers."""

from functools import reduce
from operator import or_

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mxu import Config
from mxu.spec.isa import registers as spec
from mxu.spec.isa.instructions import VERSION
from mxu.spec.isa.registers import Control, PodRegister, PortRegister, Register
from mxu.spec.pod import MOST_CORES, RATE_BITS
from mxu_hw.block import Block
from mxu_hw.bus.axi import LITE_BITS, Response, axi_lite
from mxu_hw.core.counters import counter_words
from mxu_hw.core.layouts import CAUSE, PAGE_SHIFT, PAGES
from mxu_hw.delay import past
from mxu_hw.pod.links import Health

_AnyRegister = Register | PodRegister
_SETUP_BITS: dict[_AnyRegister, range] = {  # The bits of each setup register that may be set.
    Register.WINDOW_BASE: range(PAGE_SHIFT, LITE_BITS),
    Register.WINDOW_PAGES: range(PAGES[-1].bit_length()),
    Register.PROGRAM: range(exact_log2(spec.PROGRAM_ALIGNMENT), LITE_BITS),
    Register.PATIENCE: range(LITE_BITS),
}
_INITIAL = {Register.PATIENCE: spec.DEFAULT_PATIENCE, PodRegister.LINK_RATE: spec.DEFAULT_LINK_RATE}


class Registers(Block):
    """The core's AXI4-Lite slave, for one read and one write at a time. `start` and `abort` pulse.

    It answers SLVERR, and changes nothing, for an address that has no register, for a write that is
    partial or not allowed, and for a value that the register cannot hold. Reading a counter waits
    for its turn in `Counters`.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self._setup, pod = dict(_SETUP_BITS), {}
        if config.ports:
            self._setup |= {
                PodRegister.CORE_NUMBER: range(exact_log2(MOST_CORES)),
                PodRegister.RUN: range(spec.RUN_BITS),
                PodRegister.LINKS: range(config.ports),
                PodRegister.LINK_RATE: range(RATE_BITS),
            }
            pod = {"fault_ports": In(config.ports), "health": In(Health).array(config.ports)}
        super().__init__(
            {
                "bus": In(axi_lite(spec.ADDRESS_BITS)),
                **{register.name.lower(): Out(LITE_BITS) for register in self._setup},
                "start": Out(1),
                "abort": Out(1),
                "irq": Out(1),
                "busy": In(1),
                "halted": In(1),
                "cause": In(CAUSE),
                "pc": In(LITE_BITS),
                "counter": In(range(counter_words(config))),
                "count": In(LITE_BITS),
                **pod,
            }
        )

    def build(self, m: Module) -> None:
        values: dict[_AnyRegister, Value] = {
            r: Const(value) for r, value in spec.config_values(self.config).items()
        }
        values |= {
            Register.IDENTITY: Const(spec.IDENTITY),
            Register.VERSION: Const(VERSION),
            Register.BUSY: self.busy,
            Register.CAUSE: self.cause,
            Register.PC: self.pc,
        }
        values |= self._write(m)
        readable = {register.address: values.get(register, 0) for register in Register}
        if self.config.ports:
            readable[Register.CONTROL.address] = self.config.ports
            values[PodRegister.FAULT_PORTS] = self.fault_ports
            readable |= {register.address: values[register] for register in PodRegister}
            for port, health in enumerate(self.health):
                readable |= {
                    PortRegister.NEIGHBOUR.of(port): Cat(health.neighbour, health.up),
                    PortRegister.BAD_FRAMES.of(port): health.bad_frames,
                    PortRegister.REPLAYS.of(port): health.replays,
                }
        self._read(m, readable)

    def _write(self, m: Module) -> dict[_AnyRegister, Value]:
        """Returns what the registers that can be written hold."""
        aw, w, b = self.bus.aw, self.bus.w, self.bus.b
        have_address, have_data = Signal(), Signal()
        address = Signal(len(aw.p.addr), name="write_address", reset_less=True)
        value = Signal(LITE_BITS, reset_less=True)
        whole = Signal(reset_less=True)
        m.d.comb += [aw.ready.eq(~have_address), w.ready.eq(~have_data)]
        with m.If(aw.ready):
            m.d.sync += [have_address.eq(aw.valid), address.eq(aw.p.addr)]
        with m.If(w.ready):
            m.d.sync += [have_data.eq(w.valid), value.eq(w.p.data), whole.eq(w.p.strb.all())]

        # A write is decoded in one cycle, and acts in the next.
        acts = Signal()
        m.d.sync += acts.eq(have_address & have_data & ~b.valid & ~acts)
        with m.If(b.ready):
            m.d.sync += b.valid.eq(0)
        with m.If(acts):
            m.d.sync += [have_address.eq(0), have_data.eq(0), b.valid.eq(1)]
            m.d.sync += b.p.resp.eq(Response.SLVERR)

        def writing(register: _AnyRegister, bits: range, allowed: Value | int = 1) -> Value:
            others = Cat(bit for n, bit in enumerate(value) if n not in bits)
            accepted = Signal(name=f"write_{register.name.lower()}")
            wanted = whole & (address == register.address) & ~others.any()
            m.d.comb += accepted.eq(acts & past(m, f"{accepted.name}_wanted", wanted) & allowed)
            with m.If(accepted):
                m.d.sync += b.p.resp.eq(Response.OKAY)
            return accepted

        held = {}
        for register, bits in self._setup.items():
            name = register.name.lower()
            setting = Signal(len(bits), name=f"{name}_bits", init=_INITIAL.get(register, 0))
            with m.If(writing(register, bits, ~self.busy)):
                m.d.sync += setting.eq(value[bits.start : bits.stop])
            if register is PodRegister.LINKS:
                with m.If(self.start):
                    m.d.sync += setting.eq(0)
            held[register] = setting.shift_left(bits.start)
            m.d.comb += getattr(self, name).eq(held[register])

        starts, aborts = (value[exact_log2(flag)] for flag in (Control.START, Control.ABORT))
        control = writing(Register.CONTROL, range(len(Control)), ~(starts & (self.busy | aborts)))
        m.d.sync += [self.start.eq(control & starts), self.abort.eq(control & aborts)]

        enabled, raised = Signal(), Signal()
        with m.If(writing(Register.INTERRUPT_ENABLE, range(1))):
            m.d.sync += enabled.eq(value)
        cleared = writing(Register.INTERRUPT, range(1)) & value[0] | self.start
        m.d.sync += [raised.eq(self.halted | raised & ~cleared), self.irq.eq(enabled & raised)]
        return held | {Register.INTERRUPT_ENABLE: enabled, Register.INTERRUPT: raised}

    def _read(self, m: Module, values: dict[int, Value | int]) -> None:
        ar, r = self.bus.ar, self.bus.r
        asked, decoded = Signal(), Signal()
        address = Signal(len(ar.p.addr), name="read_address", reset_less=True)
        m.d.comb += ar.ready.eq(~asked & ~r.valid)
        with m.If(ar.ready):
            m.d.sync += [asked.eq(ar.valid), address.eq(ar.p.addr)]
        with m.If(r.ready):
            m.d.sync += r.valid.eq(0)

        # A read is decoded in one cycle, and answered from the next on.
        names = spec.counters_of(self.config)
        counters = [spec.counter_address(name) + half for name in names for half in (0, 4)]
        sources = [(address == known, value) for known, value in values.items()]
        sources.append((address.matches(*counters), self.count))
        chosen = past(m, "chosen", Cat(hit for hit, _ in sources))
        its_turn = address[2:][: len(self.counter)] == self.counter
        m.d.sync += decoded.eq(asked)
        with m.If(asked & decoded & (its_turn | ~chosen[-1])):
            m.d.sync += [asked.eq(0), r.valid.eq(1)]
        with m.If(asked):
            words = (Mux(on, value, 0) for on, (_, value) in zip(chosen, sources, strict=True))
            m.d.sync += [
                r.p.data.eq(reduce(or_, words)),
                r.p.resp.eq(Mux(chosen.any(), Response.OKAY, Response.SLVERR)),
            ]
