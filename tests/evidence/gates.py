"""Simulating a block's Verilog as gates, 1,024 copies at once, for runs of billions of operands."""

import ctypes
import json
import platform
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mxu.support.cache import cached, digest
from mxu.support.process import run_tool
from mxu_fpga import yowasp
from mxu_sim.tools import toolchain
from mxu_sim.tools.verilator import verilog_of

LANES = 1024
_KINDS = "BUF", "NOT", "AND", "OR", "XOR", "NAND", "NOR", "XNOR", "ANDNOT", "ORNOT"
_CODES = {f"$_{kind}_": code for code, kind in enumerate(_KINDS)}
_FLIP_FLOP = "$_DFF_P_"
_CONSTANTS = {"0": 0, "1": 1}
_FIELD = np.dtype([("words", np.uintp), ("plane", np.uint32), ("bits", np.uint32)])
_SETTLING_CYCLES = 64
_GATES_A_FUNCTION = 250  # The compiler's time grows faster than a function's length.

# Registers lose their initial values, so that a tied input folds away the registers after it too.
_SCRIPT = """
read_verilog design.v; hierarchy -top {top}; proc; setattr -unset init w:*
{ties}
opt -nodffe -nosdff; wreduce; memory -nordff; opt -fine -nodffe -nosdff
techmap; opt -fast -nodffe -nosdff; dffunmap; setundef -zero -undriven
abc -g {gates} -script +strash;dc2;amap
opt_clean; flatten; opt_clean -purge; hierarchy -top {top}; rename -enumerate; write_json gates.json
"""


class Field(NamedTuple):
    """Up to 32 bits of a port."""

    port: str
    offset: int = 0
    bits: int | None = None


class Gates:
    """`block`, with some inputs `tied` to constants. It starts as noise, and is then reset.

    Inputs keep their last values, and are zero at first. `compiled` costs some seconds, and then
    runs several times faster.
    """

    def __init__(self, block, verilog=None, *, compiled=False, **tied):
        folder = _mapped(block, verilog or verilog_of(block), tied)
        self._programs = np.load(folder / "programs.npy")
        self._ports = json.loads((folder / "ports.json").read_text())
        self._run = _library(_straight_line(self._programs) if compiled else None).run
        self._turn = 0

        size = 1 + max(int(self._programs.max()), *map(sum, self._ports.values()))
        words = LANES // 32
        noise = np.random.default_rng(0).integers(1 << 32, size=(size + 1) * words, dtype=np.uint32)
        aligned = noise[-noise.ctypes.data // 4 % words :][: size * words]
        self._planes = aligned.reshape(4 if compiled else 1, size, -1)
        self._planes[:, :2] = [[0], [0xFFFF_FFFF]]
        for first, bits in self._ports.values():
            self._planes[:, first : first + bits] = 0
        if "rst" in self._ports:
            self.run(_SETTLING_CYCLES, {Field("rst"): 1})
            self.run(1, {Field("rst"): 0})
        self.run(_SETTLING_CYCLES, {})

    def run(self, cycles, inputs, outputs=()):
        """Each input broadcasts to a word for each cycle and lane. Each output is given as such."""
        shape = cycles, LANES
        words = [
            np.ascontiguousarray(np.broadcast_to(x, shape), np.uint32) for x in inputs.values()
        ]
        words += [np.empty(shape, np.uint32) for _ in outputs]
        fields = np.zeros(len(words), _FIELD)
        for n, field in enumerate([*inputs, *outputs]):
            first, bits = self._ports[field.port]
            fields[n] = words[n].ctypes.data, first + field.offset, field.bits or bits
        assert (fields["bits"] <= 32).all()
        self._run(
            *(self._planes.ctypes, self._planes.shape[1]),
            *(self._programs.ctypes, self._programs.shape[1], self._turn),
            *(cycles, fields.ctypes, len(inputs), len(outputs)),
        )
        self._turn ^= cycles & 1
        return words[len(inputs) :]

    def through(self, field, x, output, latency):
        """What a pipeline gives for each of `x`, which has a row of `LANES` values a cycle."""
        (early,) = self.run(len(x), {field: x}, [output])
        (late,) = self.run(latency, {}, [output])
        return np.concatenate([early, late])[latency:]


def _library(code):
    source, compiler = Path(__file__).with_suffix(".cpp"), toolchain.compiler()
    flags = ["-O2", "-shared", "-fPIC"]
    if platform.machine() == "x86_64":
        flags.append("-march=native")
    if code:
        flags += ['-DCOMPILED="compiled.h"', "-O1"]

    def fill(folder):
        (folder / "compiled.h").write_text(code or "")
        command = [compiler.path, *flags, f"-I{folder}", source, "-o", folder / "gates.so"]
        run_tool(command, doing="compiling gates.cpp", log=folder / "build.log", timeout=600)

    key = digest([source.read_text(), code or "", compiler.version, platform.node(), *flags])
    return ctypes.CDLL(cached("gates", key, fill) / "gates.so")


def _straight_line(programs):
    """C++ for both programs at once, which differ only in which bank of the state is which."""
    banks = np.unique(programs[:, :, 1:][:, programs[0, :, 1:] != programs[1, :, 1:]])
    first, half = int(banks[0]), int(abs(np.diff(programs.astype(int), axis=0)).max())

    def place(plane):
        bank, n = divmod(plane - first, half)
        return f"{('now', 'next')[bank]}[{n}]" if bank in (0, 1) else f"p[{plane}]"

    functions, gates = [], programs[0].tolist()
    for start in range(0, len(gates), _GATES_A_FUNCTION):
        lines, latest = [], {}
        part = gates[start : start + _GATES_A_FUNCTION]
        last_write = {y: n for n, (_, y, _, _) in enumerate(part)}
        for n, (kind, y, a, b) in enumerate(part):
            operands = ", ".join(latest.get(x) or place(x) for x in (a, b))
            lines.append(f"const Part v{n} = {_KINDS[kind]}({operands});")
            if last_write[y] == n:
                lines.append(f"{place(y)} = v{n};")
            latest[y] = f"v{n}"
        head = f"void gates_{len(functions)}(Part* p, Part* now, Part* next)"
        functions.append("\n".join([f"__attribute__((noinline)) {head} {{", *lines, "}"]))
    arguments = f"p, p + {first} + {half} * turn, p + {first} + {half} * !turn"
    calls = [f"gates_{n}({arguments});" for n in range(len(functions))]
    return "\n".join([*functions, "void clock(Part* p, int turn) {", *calls, "}"])


def _mapped(block, verilog, tied):
    ties = [f"flatten; cd {block.module_name}"] if tied else []
    for port, value in tied.items():
        bits = len(block.ports()[port][1])
        ties += [f"delete -input w:{port}; connect -nomap -nounset -set {port} {bits}'d{value}"]
    gates = ",".join(_KINDS[2:])
    script = _SCRIPT.format(top=block.module_name, ties="; ".join([*ties, "cd"]), gates=gates)

    def fill(folder):
        (folder / "design.v").write_text(verilog)
        yowasp.yosys(script, folder, doing=f"mapping {block.module_name} to gates")
        netlist = folder / "gates.json"
        programs, ports = _schedule(json.loads(netlist.read_text())["modules"][block.module_name])
        netlist.unlink()
        np.save(folder / "programs.npy", programs)
        (folder / "ports.json").write_text(json.dumps(ports))

    key = digest([verilog, script, yowasp.version(yowasp.YOSYS), Path(__file__).read_text()])
    return cached("gates", f"{block.module_name}-{key}", fill)


def _schedule(module):
    """Gates in an order that works, on numbered planes; and each port's first plane and width.

    The state has two banks, so that no flip-flop is copied. One program reads the first bank and
    writes the second, and the other does the reverse.
    """
    cells = [(cell["type"], cell["connections"]) for cell in module["cells"].values()]
    flops = [(pins["D"][0], pins["Q"][0]) for kind, pins in cells if kind == _FLIP_FLOP]
    drivers = {
        pins["Y"][0]: (_CODES[kind], [pins[pin][0] for pin in "AB" if pin in pins])
        for kind, pins in cells
        if kind != _FLIP_FLOP
    }

    planes, ports, sinks, used = dict(_CONSTANTS), {}, [], len(_CONSTANTS)
    for name, port in module["ports"].items():
        places = zip(port["bits"], range(used, used + len(port["bits"])), strict=True)
        if port["direction"] == "input":
            planes.update(places)
        else:
            sinks += places
        ports[name] = used, len(port["bits"])
        used += len(port["bits"])
    state = np.arange(used, used + 2 * len(flops)).reshape(2, -1)
    planes |= {q: int(plane) for (_, q), plane in zip(flops, state[0], strict=True)}
    sinks += [(d, int(plane)) for (d, _), plane in zip(flops, state[1], strict=True)]

    order = _depth_first([net for net, _ in sinks], drivers)
    planes |= {net: plane for net, plane in sinks if net in drivers}
    copies = [(0, plane, planes[net], 0) for net, plane in sinks if planes[net] != plane]
    program, used = _allocate(order, drivers, planes, used + state.size)

    first = np.array(program + copies, np.uint32)
    other_bank = np.arange(used, dtype=np.uint32)
    other_bank[state] = state[::-1]
    second = np.column_stack([first[:, 0], other_bank[first[:, 1:]]])
    return np.stack([first, second]), ports


def _depth_first(nets, drivers):
    order = {}

    def visit(net):
        if net in drivers and net not in order:
            for source in drivers[net][1]:
                visit(source)
            order[net] = None

    for net in nets:
        visit(net)
    return list(order)


def _allocate(order, drivers, fixed, used):
    """Give other nets planes from `used` up, and reuse those soon, so that they stay in cache."""
    last_reader = {source: net for net in order for source in drivers[net][1]}
    planes, free, program = dict(fixed), [], []
    for net in order:
        code, sources = drivers[net]
        free += {planes[s] for s in sources if last_reader[s] == net and s not in fixed}
        if net not in fixed:
            if not free:
                free, used = [used], used + 1
            planes[net] = free.pop()
        first, second = planes[sources[0]], planes[sources[1]] if len(sources) > 1 else 0
        program.append((code, planes[net], first, second))
    return program, used
