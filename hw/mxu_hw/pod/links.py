"""A core's links, which run on between programs so that neighbours can always be told apart."""

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from mxu import Config
from mxu.spec.isa.registers import ERROR_BITS, RUN_BITS
from mxu.spec.pod import BUFFER_FLITS, MOST_CORES, SPARE_FLITS
from mxu_hw.block import Block, add
from mxu_hw.delay import past
from mxu_hw.layout import pack
from mxu_hw.pod.flits import WARMEST, Identity, Kind, State, flits, words
from mxu_hw.pod.framing import Checker, Sealer
from mxu_hw.pod.replay import Receiver, Transmitter
from mxu_hw.reset import add_with_late_reset

_SILENCE_FLITS = 256  # Flit times with no sound frame, after which a link is down.
_WARMTH_FLITS = (
    128  # Flit times between changes of warmth. A frame is shorter, so each value is sent.
)


class Health(data.Struct):
    """`neighbour` sent the last sound frame. The counts wrap, and only a reset clears them."""

    neighbour: Identity
    up: 1
    bad_frames: ERROR_BITS
    replays: ERROR_BITS


class PodLink(Block):
    """One port: a reliable stream of `words` each way, over a cable that may corrupt `flits`.

        words --> transmitter --> sealer --> leaving
                    ^ receipts
        words <-- receiver <---- checker <-- arriving

    `restart` empties both directions. Only while the port is `used`, and only from frames of the
    same run as its own `state`, does it take data, `halted` and `warmth`.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(
            {"words": In(words(width)), "flits": Out(flits(width))}
            | {"state": In(State), "used": In(1), "restart": In(1), "health": Out(Health)}
            | {"moved": Out(1), "halted": Out(1), "warmth": Out(range(WARMEST + 1))}
        )

    def build(self, m: Module) -> None:
        width, cable = self.width, self.flits
        transmitter = Transmitter(width, BUFFER_FLITS, SPARE_FLITS)
        add_with_late_reset(m, "transmitter", transmitter, also=self.restart)
        receiver = add_with_late_reset(m, "receiver", Receiver(width, BUFFER_FLITS), self.restart)
        sealer, checker = add(m, "sealer", Sealer(width)), add(m, "checker", Checker(width))
        connect(m, flipped(self.words.outgoing), transmitter.words)
        connect(m, receiver.words, flipped(self.words.incoming))
        ours = checker.ours & self.used
        m.d.comb += [
            transmitter.take.eq(cable.take),
            transmitter.own_receipt.eq(receiver.own_receipt),
            transmitter.far_receipt.eq(receiver.far_receipt),
            transmitter.heard.eq(receiver.heard),
            sealer.blank.eq(transmitter.leaving),
            sealer.state.eq(self.state),
            sealer.take.eq(cable.take),
            cable.leaving.eq(sealer.leaving),
            cable.sound.eq(checker.sound),
            checker.arriving.eq(cable.arriving),
            checker.arrived.eq(cable.arrived),
            checker.run.eq(self.state.run),
            receiver.arriving.eq(checker.checked),
            receiver.arrived.eq(checker.valid),
            receiver.good.eq(checker.sound & ours),
            self.moved.eq(receiver.moved),
        ]

        with m.If(self.restart | past(m, "restarted", self.restart, reset=True)):
            m.d.sync += [self.halted.eq(0), self.warmth.eq(0)]
        with m.Elif(checker.sound):
            m.d.sync += self.halted.eq(ours & checker.state.halted)
            m.d.sync += self.warmth.eq(Mux(ours, checker.state.warmth, 0))
        self._watch(m, checker, transmitter.replays)

    def _watch(self, m: Module, checker: Checker, replays: Value) -> None:
        health, silence = self.health, Signal(range(_SILENCE_FLITS + 1), init=_SILENCE_FLITS)
        with m.If(checker.sound):
            m.d.sync += [silence.eq(0), health.neighbour.eq(checker.state.identity)]
        with m.Elif(self.flits.take & ~silence[-1]):
            m.d.sync += silence.eq(silence + 1)
        m.d.sync += health.up.eq(~silence[-1])
        bad = checker.valid & (checker.checked.kind == Kind.CHECK) & ~checker.sound
        with m.If(past(m, "bad", bad, reset=True)):
            m.d.sync += health.bad_frames.eq(health.bad_frames + 1)
        with m.If(replays):
            m.d.sync += health.replays.eq(health.replays + 1)


class Links(Block):
    """All of a core's ports. A `start` takes the ports that are `wanted` as those now `used`.

    `failed` says that the core's program halted before its end. That spreads from neighbour to
    neighbour, and `halted_by` has the ports on which it was heard. `down` has the used ports that
    are silent. `warm` says that this core is `active`, or that another of its slice lately was.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        width, ports = config.bus_bits, config.ports
        super().__init__(
            {"words": In(words(width)).array(ports), "flits": Out(flits(width)).array(ports)}
            | {"start": In(1), "wanted": In(ports), "failed": In(1), "active": In(1)}
            | {"run": In(RUN_BITS), "core": In(range(MOST_CORES))}
            | {"used": Out(ports), "down": Out(ports), "halted_by": Out(ports), "warm": Out(1)}
            | {"health": Out(Health).array(ports)}
        )

    def build(self, m: Module) -> None:
        links = [add(m, f"link_{n}", PodLink(self.config.bus_bits)) for n in range(len(self.used))]
        run, halted = Signal(RUN_BITS), Signal()
        warmth = self._warmth(m, links)
        with m.If(self.start):
            m.d.sync += [self.used.eq(self.wanted), halted.eq(0)]
            m.d.sync += run.eq(Mux(self.wanted.any(), self.run, 0))  # Alone, it is in no run.
        with m.Elif(self.failed | self.halted_by.any()):
            m.d.sync += halted.eq(1)

        for port, link in enumerate(links):
            connect(m, flipped(self.words[port]), link.words)
            connect(m, link.flits, flipped(self.flits[port]))
            identity = pack(Identity, core=self.core, port=port)
            m.d.comb += [
                link.state.eq(
                    pack(State, identity=identity, run=run, halted=halted, warmth=warmth)
                ),
                link.used.eq(self.used[port]),
                link.restart.eq(self.start),
                self.health[port].eq(link.health),
            ]
            m.d.sync += self.halted_by[port].eq(link.halted & ~self.start)
            m.d.sync += self.down[port].eq(self.used[port] & ~link.health.up)

    def _warmth(self, m: Module, links: list[PodLink]) -> Signal:
        """A neighbour's warmth is never passed on whole, so a slice that is stuck cools to 0."""
        warmth, warmest = (Signal(range(WARMEST + 1), name=name) for name in ("warmth", "warmest"))
        turn, flit_times, was_active = (
            Signal(range(len(links))),
            Signal(range(_WARMTH_FLITS + 1)),
            Signal(),
        )
        heard = past(m, "heard", Array(link.warmth for link in links)[turn], reset=True)
        m.d.sync += [
            turn.eq(Mux(turn == len(links) - 1, 0, turn + 1)),
            flit_times.eq(flit_times[:-1] + self.flits[0].take),
            was_active.eq(self.active | Cat(link.moved for link in links).any() | was_active),
            self.warm.eq(self.used.any() & warmth.any()),
        ]
        with m.If(flit_times[-1]):
            m.d.sync += warmth.eq(Mux(was_active, WARMEST, warmest - warmest.any()))
            m.d.sync += [warmest.eq(0), was_active.eq(0)]
        with m.Elif(heard > warmest):
            m.d.sync += warmest.eq(heard)
        return warmth
