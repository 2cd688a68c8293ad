"""Spelling out the widths that yosys's Verilog leaves to the language's rules.

yosys writes one operator to a line, as `assign y = a + b;`, with each operand as narrow as it can
be. That is well defined, but a linter cannot tell it from a mistake. Each line is rewritten here
to mean the same with operands of one width.
"""

import operator
import re
from typing import NamedTuple

NAME = r"(?:\\\S+ |[A-Za-z_][\w$]*)"
_NUMBER = r"(\d+)'([bdh])([0-9a-fx]+)"
_PIECE = re.compile(rf"{_NUMBER}|({NAME})(?:\[(\d+)(?::(\d+))?\])?")
_PLAIN = rf"(?:\{{ [^{{}}]* \}}|\d+'[bdh]\w+|{NAME}(?:\[[\d:]+\])?)"
_OPERAND = rf"\$signed\({_PLAIN}\)|{_PLAIN}"
_OPERATION = re.compile(
    rf"(?m)^  assign (?P<y>{_PLAIN}) = "
    rf"(?:(?P<a>{_OPERAND}) )?(?P<operator>[-+*&|^~!<>=]+) (?P<b>{_OPERAND});$"
)
_DECLARED = re.compile(rf"(?m)^  (?:wire|reg) (?:signed )?(?:\[(\d+):0\] )?({NAME})")
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ARITHMETIC = "+", "-", "*", "&", "|", "^"
_SHIFTS = "<<", ">>", "<<<", ">>>"
_RADIX = {"b": 2, "d": 10, "h": 16}


class _Operand(NamedTuple):
    text: str
    width: int
    signed: bool
    top_bit: str
    value: int | None
    """Its bits, if it is a number."""

    def extended(self, width: int, *, signed: bool) -> str:
        extra = width - self.width
        if not extra:
            text = self.text
        elif self.value is not None:
            negative = signed and self.value >> self.width - 1
            text = f"{width}'h{self.value + ((1 << width) - (1 << self.width)) * negative:x}"
        else:
            fill = f"{{{extra}{{{self.top_bit}}}}}" if signed else f"{extra}'h0"
            text = f"{{ {fill}, {self.text} }}"
        return f"$signed({text})" if signed else text

    @property
    def extremes(self) -> tuple[int, int]:
        return (0, (1 << self.width) - 1) if self.value is None else (self.value, self.value)


def signal_widths(module: str) -> dict[str, int]:
    """The bits of each wire and register that the text of one module declares."""
    return {name: int(high or 0) + 1 for high, name in _DECLARED.findall(module)}


def with_explicit_widths(module: str) -> str:
    """The text of one module, with no operand left to be extended or result to be cut."""
    widths = signal_widths(module)

    def rewritten(line: re.Match[str]) -> str:
        y, b, symbol = _operand(line["y"], widths), _operand(line["b"], widths), line["operator"]
        if line["a"]:
            width, text = _binary(_operand(line["a"], widths), symbol, b, y.width)
        elif symbol in ("-", "~"):
            width = max(y.width, b.width)
            text = f"{symbol} {b.extended(width, signed=b.signed)}"
        else:
            width, text = 1, f"{'~|' if symbol == '!' and b.width > 1 else symbol} {b.text}"
        if width < y.width:
            text = f"{{ {y.width - width}'h0, {text} }}"
        if width <= y.width:
            return f"  assign {y.text} = {text};"
        spare = f"_unused_{len(widths)}_"
        widths[spare] = width - y.width
        declaration = f"  wire [{widths[spare] - 1}:0] {spare};"
        return f"{declaration}\n  assign {{ {spare}, {y.text} }} = {text};"

    return _OPERATION.sub(rewritten, module)


def _binary(a: _Operand, symbol: str, b: _Operand, result_width: int) -> tuple[int, str]:
    """The width at which Verilog works out `a symbol b`, and the expression at that width."""
    if symbol in _SHIFTS:
        width = max(result_width, a.width)
        return width, f"{a.extended(width, signed=a.signed)} {symbol} {b.text}"
    signed, compares = a.signed and b.signed, symbol in (*_ORDERINGS, "==", "!=")
    if not compares and symbol not in _ARITHMETIC:
        raise NotImplementedError(f"the operator {symbol} has no rule for its widths")
    if symbol in _ORDERINGS and not signed:
        outcomes = {_ORDERINGS[symbol](x, y) for x in a.extremes for y in b.extremes}
        if len(outcomes) == 1:  # As where a counter of one bit is held to at most 1.
            return 1, f"1'h{outcomes.pop():d}"
    width = max(a.width, b.width, 1 if compares else result_width)
    text = f"{a.extended(width, signed=signed)} {symbol} {b.extended(width, signed=signed)}"
    return 1 if compares else width, text


def _operand(text: str, widths: dict[str, int]) -> _Operand:
    if signed := text.startswith("$signed("):
        text = text.removeprefix("$signed(").removesuffix(")")
    pieces = [_piece(piece, widths) for piece in _PIECE.finditer(text)]
    value = pieces[0].value if len(pieces) == 1 else None
    return _Operand(text, sum(piece.width for piece in pieces), signed, pieces[0].top_bit, value)


def _piece(piece: re.Match[str], widths: dict[str, int]) -> _Operand:
    bits, radix, digits, name, high, low = piece.groups()
    if name and high:
        width, top_bit, value = int(high) - int(low or high) + 1, f"{name}[{high}]", None
    elif name:
        width, value = widths[name], None
        top_bit = f"{name}[{width - 1}]" if width > 1 else name
    elif "x" in digits:
        width, top_bit, value = int(bits), "1'hx", None
    else:
        width, value = int(bits), int(digits, _RADIX[radix])
        top_bit = f"1'h{value >> width - 1}"
    return _Operand(piece[0], width, False, top_bit, value)
