"""The sequencer, which follows the program and deals its instructions to the queues."""

import enum
from itertools import pairwise
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out, connect, flipped

from mxu import Config
from mxu.spec.isa.encoding import fields_of, reserved_bits
from mxu.spec.isa.instructions import (
    INSTRUCTIONS,
    LOCAL_INSTRUCTIONS,
    LOOP_DEPTH,
    MOST_TURNS,
    OPCODE_BITS,
    VERSION,
    Begin,
    End,
    Get,
    Instruction,
    Loop,
    Matmul,
    Message,
    Next,
    Queue,
    Queued,
    Send,
    Set,
    queues_of,
)
from mxu.spec.isa.registers import Cause
from mxu_hw.arithmetic.chains import sum_or_load
from mxu_hw.block import Block, add
from mxu_hw.bus.axi import reads
from mxu_hw.core.fetch import Fetch
from mxu_hw.core.index import NUMBER_BITS, Index
from mxu_hw.core.layouts import CAUSE, INSTRUCTION_BITS, PAGES, PC_BITS, WAITS, WORD_BITS, view
from mxu_hw.core.operands import OPERAND_LATENCY, Operands
from mxu_hw.core.queues import dispatch_port
from mxu_hw.core.scratchpad import READ_LATENCY, read_port
from mxu_hw.delay import past
from mxu_hw.ram import Ram
from mxu_hw.streams import fires

_TURN_BITS = MOST_TURNS.bit_length()


class Sequencer(Block):
    """Runs from `entry` after a reset, one instruction at a time, until `cause` is not NONE.

    An instruction enters its queue only once it is known to be legal and in range. So faults are
    precise: all before `dispatch.pc` goes on to finish, and nothing after it starts. A `get` reads
    the `scratchpad`, and only while the queues are idle.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "entry": In(PC_BITS),
                "pages": In(PAGES),
                "bus": Out(reads(config.bus_bits)),
                "dispatch": Out(dispatch_port(config)),
                "scratchpad": Out(read_port(config, NUMBER_BITS // WORD_BITS)),
                "cause": Out(CAUSE),
                "executed": Out(1),
                "fetch_wait": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        fetch = add(m, "fetch", Fetch(self.config.bus_bits))
        operands = add(m, "operands", Operands(self.config))
        index = add(m, "index", Index())
        connect(m, fetch.bus, flipped(self.bus))

        instruction = Signal(INSTRUCTION_BITS, reset_less=True)
        pc = Signal(PC_BITS)
        depth = Signal(range(LOOP_DEPTH + 1))
        dispatch, request = self.dispatch, self.scratchpad.request
        m.d.comb += [
            fetch.entry.eq(self.entry),
            fetch.pages.eq(self.pages),
            self.fetch_wait.eq(fetch.waiting),
            operands.pages.eq(self.pages),
            operands.instruction.eq(instruction),
            operands.index.eq(index.index),
            request.payload.eq(operands.index_place),
            index.start.eq(past(m, "index_read", fires(request), READ_LATENCY, reset=True)),
            index.number.eq(self.scratchpad.data),
            index.bound.eq(view(Get, instruction).bound),
            dispatch.operand.eq(operands.operand),
            dispatch.waits.eq(Cat(view(Queued, instruction)[name] for name in WAITS)),
            dispatch.pc.eq(pc),
        ]

        kinds = _decode(m, instruction, depth, self.config.ports)
        if self.config.ports:
            sends, receives = (
                ~view(Send, instruction).wait_send,
                ~view(Send, instruction).wait_receive,
            )
            m.d.comb += [
                dispatch.waits[Queue.SEND].eq(Mux(kinds[Matmul], receives, sends)),
                dispatch.waits[Queue.RECEIVE].eq(receives),
            ]
        bound_for = Cat(
            Cat(kinds[k] for k in kinds if getattr(k, "queue", None) is queue).any()
            for queue in queues_of(self.config)
        )
        # The queues hear of a job in the cycle before its first operand.
        soon = past(m, "decoded", operands.start, OPERAND_LATENCY - 2, reset=True)
        m.d.sync += dispatch.start.eq(bound_for & soon.replicate(len(bound_for)))

        opens = Signal()
        turns = operands.operand.address
        last_turn = _loop_stack(m, fetch, depth, opens, turns)
        turns_fit = past(m, "turns_fit", turns[:_TURN_BITS].any() & ~turns[_TURN_BITS:].any())
        idle = past(m, "idle", dispatch.idle)

        def halt(cause: Any) -> None:
            m.d.sync += self.cause.eq(cause)
            m.next = "halted"

        def go_on() -> None:
            m.d.sync += self.executed.eq(1)
            m.next = "fetch"

        m.d.sync += self.executed.eq(0)
        with m.FSM():
            with m.State("fetch"):
                fetched = fetch.instructions.payload
                m.d.comb += fetch.instructions.ready.eq(1)
                m.d.sync += [instruction.eq(fetched.bits), pc.eq(fetched.pc)]
                with m.If(fetch.instructions.valid & (fetched.fault != Cause.NONE)):
                    halt(fetched.fault)
                with m.Elif(fetch.instructions.valid):
                    m.next = "decode"
            with m.State("decode"):
                m.d.comb += operands.start.eq(1)
                m.next = "execute"
            with m.State("execute"):
                with m.If(kinds[End]):
                    m.d.sync += self.executed.eq(1)
                    halt(Cause.DONE)
                with m.If(kinds[Next] & last_turn):
                    m.d.sync += depth.eq(depth - 1)
                m.d.comb += fetch.jump.eq(kinds[Next] & ~last_turn)
                with m.If(kinds[Begin] | kinds[Next] | kinds[Set] & operands.done):
                    go_on()
                with m.If(kinds[Loop] & operands.done):
                    m.d.comb += opens.eq(1)
                    m.next = "open loop"
                with m.If((bound_for.any() | kinds[Get]) & operands.done):
                    with m.If(operands.fault != Cause.NONE):
                        halt(operands.fault)
                    with m.Elif(kinds[Get]):
                        m.next = "drain"
                    with m.Else():
                        m.d.sync += dispatch.offered.eq(bound_for)
                        m.next = "dispatch"
                with m.If(~Cat(*kinds.values()).any()):
                    halt(Cause.ILLEGAL_INSTRUCTION)
            with m.State("dispatch"), m.If((dispatch.offered & dispatch.room).any()):
                m.d.sync += dispatch.offered.eq(0)
                go_on()
            with m.State("open loop"):
                m.d.sync += depth.eq(depth + 1)
                with m.If(turns_fit):
                    go_on()
                with m.Else():
                    halt(Cause.INDEX_RANGE)
            with m.State("drain"), m.If(idle):
                m.d.sync += request.valid.eq(1)
                m.next = "read index"
            with m.State("read index"):
                with m.If(request.ready):
                    m.d.sync += request.valid.eq(0)
                with m.If(index.done & index.valid):
                    m.d.comb += operands.resume.eq(1)
                with m.Elif(index.done):
                    halt(Cause.INDEX_RANGE)
                with m.If(operands.done):
                    go_on()
            with m.State("halted"):
                pass


def _loop_stack(m: Module, fetch: Fetch, depth: Value, opens: Value, count: Value) -> Value:
    """Each open loop's first instruction, and the turns that it has left, less one for each jump.

    Loop n is at address n, modulo the stack's size. Returns whether this is the innermost's last.
    """
    bodies = add(m, "bodies", Ram(PC_BITS, LOOP_DEPTH))
    turns = add(m, "turns", Ram(_TURN_BITS, LOOP_DEPTH))
    left = sum_or_load(m, "left", turns.read_data, -1, load=opens, value=count[:_TURN_BITS])
    for ram in bodies, turns:
        m.d.comb += [
            ram.read.eq(1),
            ram.read_address.eq(depth),
            ram.write_address.eq(depth + opens),
        ]
    m.d.comb += [
        bodies.write.eq(opens),
        bodies.write_data.eq(fetch.instructions.p.pc),  # The fetch is one instruction ahead.
        fetch.target.eq(bodies.read_data),
        turns.write.eq(opens | fetch.jump),
        turns.write_data.eq(left),
    ]
    return past(m, "last_turn", turns.read_data == 1)


def _decode(m: Module, bits: Value, depth: Value, ports: int) -> dict[type[Instruction], Signal]:
    """A cycle later, the flag of the kind that `bits` is. An illegal instruction is of no kind."""
    reserved = {
        kind: reserved_bits(kind, ports=ports > 0)
        for kind in (INSTRUCTIONS if ports else LOCAL_INSTRUCTIONS)
    }
    # Tests for zero share the runs of bits between the edges of the fields.
    fields = [field for kind in reserved for field in fields_of(kind)]
    masks = [(1 << field.bits) - 1 << field.offset for field in fields if field.least]
    masks += reserved.values()
    edges = [n for n in range(len(bits) + 1) if any((mask ^ mask << 1) >> n & 1 for mask in masks)]
    runs = {low: bits[low:high].any() for low, high in pairwise(edges)}

    def any_in(mask: int) -> Value:
        return Cat(run for low, run in runs.items() if mask >> low & 1).any()

    flags: dict[type[Instruction], Signal] = {}
    for kind in reserved:
        i = view(kind, bits)
        rules = [bits[:OPCODE_BITS] == kind.opcode, ~any_in(reserved[kind])]
        for field in fields_of(kind):
            if field.least:
                rules.append(any_in((1 << field.bits) - 1 << field.offset))
            elif issubclass(field.type, enum.Enum):
                rules.append(i[field.name].matches(*(member.value for member in field.type)))
        if kind is Begin:
            rules.append(i.version.matches(*range(1, VERSION + 1)))
        if issubclass(kind, Message):
            rules.append(i.port.matches(*range(ports)))
        if kind in (Loop, Next):
            rules.append(depth != (LOOP_DEPTH if kind is Loop else 0))
        flags[kind] = Signal(name=f"is_{kind.__name__.lower()}", reset_less=True)
        m.d.sync += flags[kind].eq(Cat(rules).all())
    return flags
