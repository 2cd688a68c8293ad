"""Turning the Verilog that yosys writes into a file that passes a strict lint in any design."""

import re
from collections import Counter
from collections.abc import Iterable

from mxu_hw.export.widths import NAME, signal_widths, with_explicit_widths

NO_INITIAL_VALUES = "MXU_NO_INITIAL_VALUES"
"""The macro that leaves every register and RAM unknown at power-on."""

TIMESCALE = "1ns / 1ps"
"""The logic has no delays, but simulators object to a module without one beside others with."""

WAIVERS = {
    "DECLFILENAME": "All the modules are in one file.",
    "UNUSEDSIGNAL": (
        "A struct's fields have wires of their own for waveforms, not every block reads every "
        "field, and some carries are dropped."
    ),
}
"""The warnings of Verilator's -Wall that are turned off, within this one file, and why."""

_MODULE = re.compile(r"(?ms)^module (\w+)\(.*?^endmodule\n")
_PARAMETERS = r"#\(\n(?:    .*\n)*  \) "
_INSTANCE = re.compile(rf"(?m)^  (?P<module>\w+) (?:{_PARAMETERS})?(?P<name>{NAME}) \($")
_HINT = re.compile(r"(?m)\(\* full_case = \S+ \*\) |^  \(\* init = .*\*\)\n")
_EMPTY = re.compile(rf"(?m)^  wire \[-1:0\] {NAME};\n")  # A signal of no bits, which nothing reads.
_REGISTER = re.compile(rf"(?m)^(  reg (?:signed )?(?:\[\d+:0\] )?({NAME})) = (.*);$")
_CONTENTS = re.compile(rf"(?m)^  initial begin\n    ({NAME})\[.*\n(?:    .*\n)*  end\n")
_WORD = re.compile(r"(?m)^    .*\[\d+\] = (.*);$")
_LONGEST_LOOP = 1024  # Vendors' tools refuse to unroll a few thousand turns: Quartus, over 5,000.
_ONE_HOT = re.compile(r"(?m)^    casez \(s\)$|^      \d+'b\?*1(\?*):$")


def cleaned(verilog: str) -> str:
    """The same logic, with widths spelt out, initial values optional, `TIMESCALE` and `WAIVERS`."""
    verilog = _EMPTY.sub("", _HINT.sub("", verilog))
    modules = {module[1]: module[0] for module in _MODULE.finditer(verilog)}
    signals = {name: signal_widths(text) for name, text in modules.items()}

    def apart(instance: re.Match[str]) -> str:
        """Verilator objects to an instance that has the name of a signal inside it."""
        kind, name = instance["module"], instance["name"]
        return f"  {kind} {name}_i (" if name in signals.get(kind, ()) else instance[0]

    waivers = [f"// {why}\n/* verilator lint_off {rule} */" for rule, why in WAIVERS.items()]
    texts = (
        _with_optional_initial_values(with_explicit_widths(_ONE_HOT.sub(_by_bit, text)))
        for text in modules.values()
    )
    body = (_INSTANCE.sub(apart, text) for text in texts)
    head = [f"`timescale {TIMESCALE}", "/* verilator lint_save */", *waivers, ""]
    return "\n".join([*head, *body, "/* verilator lint_restore */"]) + "\n"


def prefixed(verilog: str, prefix: str) -> str:
    """With `prefix` before the name of each module that it defines. Primitives keep theirs."""
    defined = set(re.findall(r"(?m)^module (\w+)\(", verilog))
    verilog = _INSTANCE.sub(lambda i: f"  {prefix * (i[1] in defined)}{i[0].lstrip()}", verilog)
    return re.sub(r"(?m)^module ", f"module {prefix}", verilog)


def instances(verilog: str, top: str) -> Counter[str]:
    """How many copies of each module there are in all of `top`."""
    children = {
        module[1]: Counter(kind for kind, _ in _INSTANCE.findall(module[0]))
        for module in _MODULE.finditer(verilog)
    }
    totals: Counter[str] = Counter()

    def visit(module: str, copies: int) -> None:
        for kind, count in children.get(module, {}).items():
            totals[kind] += copies * count
            visit(kind, copies * count)

    visit(top, 1)
    return totals


def _by_bit(line: re.Match[str]) -> str:
    """A one-hot multiplexer as `case (1'b1)`, since its patterns in a `casez` overlap."""
    return "    case (1'b1)" if line[1] is None else f"      s[{len(line[1])}]:"


def _with_optional_initial_values(module: str) -> str:
    def contents(block: re.Match[str]) -> str:
        is_ram = re.search(rf"(?m)^ +{re.escape(block[1])}\[.*\] <= ", module)
        if not is_ram:
            return block[0]
        words = _WORD.findall(block[0])
        alike = len(set(words)) == 1
        return _optional(_filling(block[1], len(words), words[0]) if alike else [block[0]])

    module = _CONTENTS.sub(contents, module)
    values = [f"  initial {name} = {value};\n" for _, name, value in _REGISTER.findall(module)]
    body = _REGISTER.sub(r"\1;", module).removesuffix("endmodule\n")
    return f"{body}{_optional(values) if values else ''}endmodule\n"


def _filling(ram: str, depth: int, value: str) -> list[str]:
    """The lines of a loop that gives every word of a RAM one value."""
    counters, address = "word", "word"
    nest = [f"for (word = 0; word < {min(depth, _LONGEST_LOOP)}; word = word + 1)"]
    if depth > _LONGEST_LOOP:
        counters, address = "first, word", "first + word"
        nest.insert(0, f"for (first = 0; first < {depth}; first = first + {_LONGEST_LOOP})")
        if depth % _LONGEST_LOOP:
            nest.append(f"if ({address} < {depth})")
    nest.append(f"{ram}[{address}] = {value};")
    indented = (f"    {'  ' * level}{line}\n" for level, line in enumerate(nest))
    label = re.sub(r"\W", "", ram)
    return [f"  initial begin : fill_{label}\n", f"    integer {counters};\n", *indented, "  end\n"]


def _optional(lines: Iterable[str]) -> str:
    return f"`ifndef {NO_INITIAL_VALUES}\n{''.join(lines)}`endif\n"
