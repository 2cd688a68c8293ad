"""Choosing faults in a netlist, and building them all into it behind one select.

A mutant is one bit of one pin of one cell, inverted or stuck. It is named after the expression that
the cell computes, and is chosen by a hash of that name and the seed. An edit to the hardware so
changes only the mutants in what was edited. Like a slip in the source, a mutant is in every
instance of its block, whatever the size: in each `mxu_fifo_*`, for example.
"""

import json
import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from mxu.support.cache import cached, digest
from mxu_fpga.yowasp import yosys

SELECT = "mutant"
VARIABLE = "MXU_MUTANT"
"""The environment variable from which a simulation takes its select. 0 is no mutant."""
MODES = "inv", "const0", "const1"
_SELECT_BITS = 16
_DEPTH = 3  # Of the expression in a name.
_READ = """
read_verilog design.v; hierarchy -top {top}; proc -norom
opt -nodffe -nosdff -fine; wreduce; opt -nodffe -nosdff; memory_collect
write_rtlil design.il; write_json design.json
"""


class Mutant(NamedTuple):
    cell: str
    pin: str
    bit: int
    mode: str

    def __str__(self):
        return f"{self.cell}; {self.pin}[{self.bit}] {self.mode}"


def kind_of(module):
    """A module's block, whatever its size."""
    return re.sub(r"^mxu_|_\d+(x\d+)?$", "", module)


def block_of(cell):
    return cell.partition(":")[0]


class Netlist:
    """Verilog as yosys's cells, less what is plainly unused.

    Attributes:
        cells: For each name, the modules that have such a cell, with its own name and its pins.
    """

    def __init__(self, verilog, top):
        script = _READ.format(top=top)

        def fill(folder):
            # These repeat a register's initial value on its aliases, which trips `wreduce`.
            (folder / "design.v").write_text(re.sub(r"\(\* init = .*? \*\)", "", verilog))
            yosys(script, folder, doing=f"reading {top}")

        self.top, self.key = top, digest([verilog, script])
        self._folder = cached("mutants", f"{top}-{self.key}", fill)
        self.cells = defaultdict(list)
        modules = json.loads((self._folder / "design.json").read_text())["modules"]
        for module, contents in sorted(modules.items()):
            for name, cell in _named_cells(contents):
                pins = contents["cells"][cell]["connections"]
                self.cells[f"{kind_of(module)}: {name}"].append((module, cell, pins))

    @property
    def blocks(self):
        return sorted(set(map(block_of, self.cells)))

    def choose(self, count, seed, blocks=None):
        """Each cell of `blocks` is as likely as another, then each of its pins, bits and modes."""
        names = [name for name in self.cells if not blocks or block_of(name) in blocks]
        chosen = []
        for name in sorted(names, key=lambda name: digest([str(seed), name]))[:count]:
            rng = np.random.default_rng(int(digest([name, str(seed)]), 16))
            pins = min((pins for *_, pins in self.cells[name]), key=lambda p: len(str(p)))
            live = {
                pin: places
                for pin, nets in sorted(pins.items())
                if pin != "CLK"
                and (places := [n for n, net in enumerate(nets) if net not in ("0", "1", "x")])
            }
            pin = list(live)[rng.integers(len(live))]
            chosen.append(Mutant(name, pin, int(rng.choice(live[pin])), MODES[rng.integers(3)]))
        return chosen

    def commands(self, mutant, options=""):
        """For each module that has the mutant's bit, the yosys command that plants it there."""
        # The unit on its own is built by the same code as the core's bare one.
        alike = self.cells.get(mutant.cell) or self.cells.get(mutant.cell.removeprefix("bare_"), [])
        return {
            module: f"mutate -mode {mutant.mode} -module {module} -cell {cell} "
            f"-port {mutant.pin} -portbit {mutant.bit} {options}"
            for module, cell, pins in alike
            if mutant.bit < len(pins[mutant.pin])
        }

    def run(self, script, doing):
        """Run a yosys script on the netlist, once. Returns the folder that it ran in."""

        def fill(folder):
            (folder / "design.il").write_text((self._folder / "design.il").read_text())
            yosys(f"read_rtlil design.il\n{script}", folder, doing=doing)
            (folder / "design.il").unlink()

        return cached("mutants", f"{self.top}-{digest([self.key, script])}", fill)

    def with_select(self, mutants):
        """Verilog with one more input, whose value n plants mutant n - 1."""
        script = [
            command
            for n, mutant in enumerate(mutants, 1)
            for command in self.commands(mutant, f"-ctrl {SELECT} {_SELECT_BITS} {n}").values()
        ]
        script += ["opt_clean; write_verilog -noattr -noparallelcase mutated.v"]
        return (self.run("\n".join(script), "planting mutants") / "mutated.v").read_text()

    def for_verilator(self, mutants):
        """The same with the design's own ports, and the select taken from `VARIABLE`."""
        value = f'$c32("std::atoi(std::getenv(\\"{VARIABLE}\\"))")'
        verilog, count = re.subn(
            rf"(?s)(module {self.top}\([^)]*), {SELECT}\b(.*?)"
            rf"input (\S+) {SELECT};\s+wire \S+ {SELECT};",
            lambda m: f"{m[1]}{m[2]}reg {m[3]} {SELECT};\n  initial {SELECT} = {value};",
            self.with_select(mutants),
        )
        assert count == 1
        return verilog


def _named_cells(module):
    """Each cell's name: the signal that it feeds, and what it computes."""
    cells = {
        name: cell
        for name, cell in module["cells"].items()
        if cell["type"].startswith("$") and not cell["type"].startswith("$mem")
    }
    names = {}
    for name in sorted(module["netnames"], key=lambda name: (len(name), name), reverse=True):
        if not re.match(r"[$_\\]", name):
            names |= dict.fromkeys(module["netnames"][name]["bits"], name)

    def pins(cell, direction):
        ports = cells[cell]["port_directions"]
        chosen = [pin for pin in sorted(ports) if ports[pin] == direction and pin != "CLK"]
        return [
            [n for n in cells[cell]["connections"][pin] if isinstance(n, int)] for pin in chosen
        ]

    drivers, readers = {}, defaultdict(set)
    for cell in cells:
        drivers |= dict.fromkeys(pins(cell, "output")[0], cell)
        for net in (net for nets in pins(cell, "input") for net in nets):
            readers[net].add(cell)

    def expression(cell, depth):
        def describe(name, driver):
            if name:
                return name
            return expression(driver, depth - 1) if depth and driver else "?"

        def operand(nets):
            """Its first two sources, each a named signal or else the cell that drives it."""
            sources = dict.fromkeys(
                (names[net], None) if net in names else (None, drivers.get(net)) for net in nets
            )
            return "+".join(describe(*source) for source in list(sources)[:2]) or "constant"

        return f"{cells[cell]['type'][1:]}({', '.join(map(operand, pins(cell, 'input')))})"

    def fed(cell):
        front, seen = {cell}, set()
        while front:
            nets = [net for each in front for net in pins(each, "output")[0]]
            if named := [names[net] for net in nets if net in names]:
                return min(named)
            seen |= front
            front = {reader for net in nets for reader in readers[net]} - seen
        return "?"

    def written_order(cell):
        return [int(number) for number in re.findall(r"\d+", cell)], cell

    repeats = Counter()
    for cell in sorted(cells, key=written_order):
        name = f"{fed(cell)} < {expression(cell, _DEPTH - 1)}"
        repeats[name] += 1
        yield name + f" #{repeats[name]}" * (repeats[name] > 1), cell
