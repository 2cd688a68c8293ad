"""Decoding commands into flags that the gate can use as they are."""

from amaranth import Module
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from mxu import Config
from mxu.spec.isa.instructions import Finish, Start
from mxu_hw.arithmetic.integers import at_least
from mxu_hw.block import Block
from mxu_hw.ram import address_width
from mxu_hw.streams import feeding, offer
from mxu_hw.unit.ports import Command, packets


def decoded_command(config: Config) -> data.StructLayout:
    """A command, decoded. `past_end` says that its address is beyond the last accumulator."""
    flags = ["past_end", "reads", "writes", "emits", "add_initial", "to_bf16", "hold_weights"]
    flags += ["last", "unknown"]
    return data.StructLayout(
        {"address": address_width(config.accumulator_depth), **dict.fromkeys(flags, 1)}
    )


class Decoder(Block):
    """Decodes a command a cycle, one cycle late, with a register on every output.

    Either stream may stall. A command with reserved bits or codes is passed on as `unknown`.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "commands": In(packets(Command)),
                "decoded": Out(stream.Signature(decoded_command(config))),
            }
        )

    def build(self, m: Module) -> None:
        command, outgoing = self.commands.payload.data, feeding(m, "skid", self.decoded)
        reads = command.start == Start.ACCUMULATOR
        writes = command.finish == Finish.ACCUMULATOR
        emits = (command.finish == Finish.FP32) | (command.finish == Finish.BF16)
        add_initial = command.start == Start.INITIAL
        known = (reads | add_initial | (command.start == Start.NOTHING)) & (writes | emits)
        offer(
            m,
            outgoing,
            self.commands.valid,
            address=command.address,
            past_end=at_least(command.address, self.config.accumulator_depth),
            reads=reads,
            writes=writes,
            emits=emits,
            add_initial=add_initial,
            to_bf16=command.finish == Finish.BF16,
            hold_weights=command.hold_weights,
            last=self.commands.payload.last,
            unknown=~known | command.reserved.any(),
        )
        m.d.comb += self.commands.ready.eq(outgoing.ready)
