"""The core, put together: starting a program, and stopping it whatever it does."""

from amaranth import Cat, ClockDomain, ClockSignal, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out, connect, flipped
from amaranth.utils import exact_log2

from mxu import Config
from mxu.spec.config import require_config
from mxu.spec.isa.instructions import INSTRUCTION_BYTES
from mxu.spec.isa.registers import ADDRESS_BITS, Cause
from mxu.spec.pod import RATE_BITS
from mxu_hw.block import Block, add
from mxu_hw.bus.axi import axi, axi_lite
from mxu_hw.core.counters import Counters, events
from mxu_hw.core.engine import Engine, trace
from mxu_hw.core.layouts import PAGE_SHIFT, PAGES
from mxu_hw.core.port import Port
from mxu_hw.core.registers import Registers
from mxu_hw.pod.flits import flits
from mxu_hw.pod.links import Links
from mxu_hw.streams import fires


class Core(Block):
    """A small TPU, which runs programs from `memory` under the control of `registers`.

    Its parts::

        registers --> engine: sequencer --> queues --> load, matrix, vector, store <--> scratchpad
                                  ^                      ^                     |
        memory <--> port ---------+----------------------+---------------------'

    Whatever halts a program, the engine is reset and the port finishes its bursts, so the next
    program starts clean. Only the scratchpad and the accumulators keep their contents. `busy` and
    `irq` are as in the registers. docs/use/programming.md is the programmer's view.

    With ports, it has `links`, each of which needs a cable that is paced by `link_rate`.
    """

    module_name = "mxu_core_unit"

    def __init__(self, config: Config) -> None:
        require_config(config)
        self.config = config
        pod = {
            "links": Out(flits(config.bus_bits)).array(config.ports),
            "link_rate": Out(RATE_BITS),
        }
        super().__init__(
            {
                "registers": In(axi_lite(ADDRESS_BITS)),
                "memory": Out(axi(config.bus_bits)),
                "irq": Out(1),
                "busy": Out(1),
                "trace": Out(trace(config)),
                **(pod if config.ports else {}),
            }
        )

    def build(self, m: Module) -> None:
        running, stopped = Signal(), Signal(init=1)
        m.domains.program = program = ClockDomain(local=True)
        m.d.comb += [program.clk.eq(ClockSignal()), program.rst.eq(stopped)]
        registers = add(m, "registers", Registers(self.config))
        engine = add(m, "engine", Engine(self.config), domain="program")
        port = add(m, "port", Port(self.config.bus_bits))
        connect(m, flipped(self.registers), registers.bus)
        connect(m, engine.bus, port.inner)
        connect(m, port.outer, flipped(self.memory))

        # The window ends where the bus's addresses do, if it would otherwise wrap.
        base = registers.window_base[PAGE_SHIFT:]
        to_the_end, pages = Signal(PAGES), Signal(PAGES)
        asked = registers.window_pages[: len(pages)]
        m.d.sync += [
            to_the_end.eq(PAGES[-1] - base),
            pages.eq(Mux(asked < to_the_end, asked, to_the_end)),
        ]
        m.d.comb += [
            engine.entry.eq(registers.program[exact_log2(INSTRUCTION_BYTES) :]),
            engine.pages.eq(pages),
            port.open.eq(running),
            port.base.eq(base),
            port.pages.eq(pages),
            registers.busy.eq(self.busy | registers.start),
            self.irq.eq(registers.irq),
            self.trace.eq(Mux(running, engine.trace, 0)),
        ]

        links = add(m, "links", Links(self.config)) if self.config.ports else None
        stuck = self._watchdog(m, registers.patience, engine.active, links)
        cause = Mux(stuck, Cause.DEADLOCK, Mux(registers.abort, Cause.ABORTED, Cause.NONE))
        goes_on = (
            registers.start | running & (engine.cause == Cause.NONE) & ~stuck & ~registers.abort
        )
        if links:
            cause = self._join(m, links, registers, engine, running, stuck, cause)
            goes_on &= registers.start | ~links.halted_by.any()
        m.d.sync += [running.eq(goes_on), stopped.eq(~goes_on)]
        with m.If(registers.start):
            m.d.sync += [self.busy.eq(1), registers.cause.eq(Cause.NONE)]
        with m.Elif(running):
            m.d.sync += [
                registers.cause.eq(Mux(engine.cause == Cause.NONE, cause, engine.cause)),
                registers.pc.eq(engine.pc),
            ]
        with m.Elif(port.quiet):
            m.d.sync += self.busy.eq(0)
        # A bus that never answers keeps the core busy, and the host must hear of that too.
        m.d.comb += registers.halted.eq(stuck | self.busy & ~running & port.quiet)
        self._count(m, registers, engine, running, waiting=~port.quiet)

    def _join(
        self,
        m: Module,
        links: Links,
        registers: Registers,
        engine: Engine,
        running: Value,
        stuck: Value,
        cause: Value,
    ) -> Value:
        """Connect the links. Returns `cause`, with those that come from them."""
        for port in range(self.config.ports):
            connect(m, engine.links[port], links.words[port])
            connect(m, links.flits[port], flipped(self.links[port]))
            m.d.comb += registers.health[port].eq(links.health[port])
        failed = ~registers.cause.matches(Cause.NONE.value, Cause.DONE.value)
        m.d.comb += [
            self.link_rate.eq(registers.link_rate),
            engine.used.eq(links.used),
            links.start.eq(registers.start),
            links.wanted.eq(registers.links),
            links.run.eq(registers.run),
            links.core.eq(registers.core_number),
            links.active.eq(running & engine.active),
            links.failed.eq(failed),
        ]
        cut, told = stuck & links.down.any(), links.halted_by.any()
        with m.If(running):
            ports = Mux(cut, links.down, Mux(told, links.halted_by, engine.fault_ports))
            own = engine.cause != Cause.NONE
            m.d.sync += registers.fault_ports.eq(Mux(own, engine.fault_ports, ports))
        return Mux(cut, Cause.LINK_DOWN, Mux(told, Cause.NEIGHBOUR_HALTED, cause))

    def _watchdog(self, m: Module, patience: Value, active: Value, links: Links | None) -> Signal:
        """Returns a pulse when nothing has moved, inside or on the bus, for `patience` cycles.

        In a pod, another core's progress counts too, and none counts while a link is down.
        """
        bus = self.memory
        moved, stuck = Signal(), Signal()
        # It starts at 1 and stops once it overflows, so a patience of 0 is never reached.
        waited = Signal(len(patience) + 1, reset_less=True)
        restart = moved | ~self.busy
        channels = Cat(map(fires, (bus.ar, bus.r, bus.aw, bus.w, bus.b)))
        m.d.sync += [moved.eq(active | channels.any()), stuck.eq(~restart & (waited == patience))]
        if links:
            m.d.sync += moved.eq((active | channels.any() | links.warm) & ~links.down.any())
        with m.If(restart):
            m.d.sync += waited.eq(1)
        with m.Elif(~waited[-1]):
            m.d.sync += waited.eq(waited + 1)
        return stuck

    def _count(
        self, m: Module, registers: Registers, engine: Engine, running: Value, waiting: Value
    ) -> None:
        counters = add(m, "counters", Counters(self.config))
        read, written = fires(self.memory.r), fires(self.memory.w)
        now = Signal(events(self.config))
        m.d.comb += [
            now.eq(engine.events),
            now.cycles.eq(1),
            now.bytes_read.eq(read),
            now.bytes_written.eq(written),
            now.bus_wait.eq(waiting & ~read & ~written),
            counters.clear.eq(registers.start),
            registers.counter.eq(counters.number),
            registers.count.eq(counters.total),
        ]
        m.d.sync += counters.events.eq(Mux(running, now, 0))
