"""The core between cocotbext-axi's RAM and its AXI4-Lite master."""

import logging
from typing import Any

import numpy as np
from cocotb.triggers import ClockCycles, First, RisingEdge
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiRam, AxiResp

from mxu.isa import disassemble
from mxu.spec.isa.registers import PAGE_BYTES, Cause, Control, Register, counter_address
from mxu_sim.benches.common import FOLDER, TALLY, check, checkpoint, fail, pauses, start_clock
from mxu_sim.random_programs.expected import Trial

BASE = 3 * PAGE_BYTES
"""Of the window. The RAM around it holds sentinels."""
_RAM_BYTES = 1 << 17
_SENTINEL = 0xA5
_PATIENCE = 200_000


class Rig:
    """A host and a RAM on the core's two buses.

    Attributes:
        bad: The bytes of the window for which the RAM answers SLVERR.
    """

    def __init__(self, dut: Any) -> None:
        self.dut = dut
        self.bad = range(0)
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)
        clock = {"clock": dut.aclk, "reset": dut.aresetn, "reset_active_level": False}
        self.host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), **clock)
        self.ram = AxiRam(AxiBus.from_prefix(dut, "m_axi"), size=_RAM_BYTES, **clock)
        reads, writes = self.ram.read_if, self.ram.write_if
        reads._read, writes._write = self._failing(reads._read), self._failing(writes._write)
        self.channels = {
            **{name: getattr(reads, f"{name}_channel") for name in ("ar", "r")},
            **{name: getattr(writes, f"{name}_channel") for name in ("aw", "w", "b")},
        }

    @classmethod
    async def start(cls, dut: Any) -> "Rig":
        dut.aresetn.value = 0
        start_clock(dut.aclk)
        await ClockCycles(dut.aclk, 1)
        self = cls(dut)
        await ClockCycles(dut.aclk, 1)
        dut.aresetn.value = 1
        await self.set(INTERRUPT_ENABLE=1, WINDOW_BASE=BASE)
        return self

    def stall(self, rng: np.random.Generator, share: float) -> None:
        """Pause each of the RAM's channels on its own, for about this share of the cycles."""
        for channel in self.channels.values():
            channel.set_pause_generator(pauses(rng.spawn(1)[0], share) if share else None)
            channel.pause = False

    async def get(self, register: Register) -> int:
        return int(await self.host.read_dword(register.address))

    async def counter(self, name: str) -> int:
        return int(await self.host.read_qword(counter_address(name)))

    async def accepts(self, address: int, value: int) -> bool:
        reply = await self.host.write(address, value.to_bytes(4, "little"))
        return bool(reply.resp == AxiResp.OKAY)

    async def set(self, **values: int) -> None:
        for name, value in values.items():
            check(await self.accepts(Register[name].address, value), f"{name} refused {value:#x}")

    async def launch(self, window: bytes, entry_word: int) -> None:
        self.ram.write(0, bytes([_SENTINEL]) * _RAM_BYTES)
        self.ram.write(BASE, window)
        pages = len(window) // PAGE_BYTES
        await self.set(WINDOW_PAGES=pages, PROGRAM=2 * entry_word, CONTROL=Control.START)
        await ClockCycles(self.dut.aclk, 2)

    async def interrupt(self) -> None:
        if not self.dut.irq.value:
            await First(RisingEdge(self.dut.irq), ClockCycles(self.dut.aclk, _PATIENCE))
        check(self.dut.irq.value, f"no interrupt in {_PATIENCE} cycles")

    async def halts(self, cause: Cause, pc: int | None = None, *, busy: bool = False) -> None:
        await self.interrupt()
        got = Cause(await self.get(Register.CAUSE)), await self.get(Register.PC)
        wanted = cause, got[1] if pc is None else pc
        check(got == wanted, f"halted with {got[0].name} at {got[1]}, not {cause.name} at {pc}")
        check(await self.get(Register.BUSY) == busy, f"BUSY is not {busy:d} after {cause.name}")
        checkpoint()

    def window(self, size: int) -> bytes:
        """Its bytes, once all around it has been seen to be untouched."""
        everything = self.ram.read(0, _RAM_BYTES)
        outside = everything[:BASE] + everything[BASE + size :]
        check(set(outside) == {_SENTINEL}, "the core wrote outside its window")
        return bytes(everything[BASE : BASE + size])

    async def run(self, trial: Trial) -> None:
        """Memory must be as the model has it in the very cycle when the interrupt rises."""
        (FOLDER / "program.s").write_text(disassemble(trial.code))
        await self.launch(trial.before.tobytes(), trial.entry)
        await self.interrupt()
        got = np.frombuffer(self.window(trial.before.nbytes), "<u2")
        await self.halts(trial.cause, trial.pc)
        TALLY.compared += int(np.count_nonzero(trial.before != trial.after))
        if len(wrong := np.flatnonzero(got != trial.after)):
            at = wrong[0]
            fail(
                f"word {at} of the window differs ({len(wrong)} do): RTL 0x{got[at]:04x}, "
                f"model 0x{trial.after[at]:04x}; the program is {FOLDER / 'program.s'}"
            )
        checkpoint()

    def _failing(self, access: Any) -> Any:
        async def guarded(address: int, what: Any) -> Any:
            if address - BASE in self.bad:
                raise OSError("a planted bus error")
            return await access(address, what)

        return guarded
