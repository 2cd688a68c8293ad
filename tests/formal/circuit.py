"""A word-level netlist, in yosys's BTOR2, unrolled through time into SMT-LIB terms."""

from amaranth import Value
from amaranth.lib import data

_WORDS = {name: f"bv{name}" for name in ("not", "neg", "and", "or", "xor", "xnor", "add", "sub")}
_WORDS |= {"sll": "bvshl", "srl": "bvlshr", "sra": "bvashr", "concat": "concat"}
_TRUTHS = {"eq": "=", "neq": "distinct"}
_TRUTHS |= {sign + name: f"bv{sign}{name[:2]}" for sign in "us" for name in ("lt", "gt")}
_TRUTHS |= {f"{sign}{side}te": f"bv{sign}{side}e" for sign in "us" for side in "lg"}


def number(value, width):
    return f"(_ bv{value % (1 << width)} {width})"


def bits(term, start, width=1):
    return f"((_ extract {start + width - 1} {start}) {term})"


def field(term, shape, *path):
    """A field of a term that has a `lib.data` layout."""
    for name in path:
        member = data.Layout.cast(shape)[name]
        term, shape = bits(term, member.offset, member.width), member.shape
    return term


class Circuit:
    """Terms for the ports of one design in any cycle from 0 on.

    Registers hold anything in cycle 0, and an input is anything unless it is driven. So what is
    proved of a pipeline holds at any time, whatever came before and whatever follows.
    """

    def __init__(self, query, name, btor, origin=None):
        self._query, self._name, self._btor, self._origin = query, name, btor, origin
        self._nodes, self._ports, self._following = {}, {}, {}
        self._terms, self._held = {}, {}
        widths = {}
        for line in btor.splitlines():
            if not (words := line.partition(";")[0].split()):
                continue
            node, kind, *rest = words
            if kind == "sort":
                widths[node] = int(rest[1])
            elif kind == "output":
                self._ports[rest[1]] = rest[0]
            elif kind == "next":
                self._following[rest[1]] = rest[2]
            elif kind != "bad":  # SymFPU's checks on itself.
                self._nodes[node] = kind, widths[rest[0]], rest[1:]
                if kind == "input" and rest[1:]:
                    self._ports[rest[1]] = node

    def at(self, port, cycle, *path):
        """A port, or a field of it, in this cycle."""
        term = self._term(self._node(port), cycle)
        return field(term, port.shape(), *path) if path else term

    def hold(self, port, term):
        """Drive an input with the same term in every cycle. Do so before reading anything."""
        self._held[self._node(port)] = term

    def drive(self, port, cycle, term):
        """Drive an input in one cycle. Do so before reading anything."""
        self._terms[self._node(port), cycle] = term

    def branch(self, name, cycle):
        """A copy with inputs of its own, whose cycle 0 starts from the state in this `cycle`."""
        return Circuit(self._query, name, self._btor, (self, cycle))

    def _node(self, port):
        return self._ports[port if isinstance(port, str) else Value.cast(port).name]

    def _term(self, node, cycle):
        """Defines what the node needs and then the node, with a stack since netlists are deep."""
        stack = [(node, cycle)]
        while stack:
            if (key := stack[-1]) in self._terms:
                stack.pop()
            elif missing := [need for need in self._needs(*key) if need not in self._terms]:
                stack += missing
            else:
                self._terms[key] = self._define(*key)
        return self._terms[node, cycle]

    def _needs(self, node, cycle):
        kind, _, rest = self._nodes[node]
        if kind == "state" and cycle and node in self._following:
            return [(self._following[node], cycle - 1)]
        if kind in ("state", "input", "const", "zero"):
            return []
        unary = kind in ("not", "neg", "slice", "uext", "sext") or kind.startswith("red")
        return [(operand, cycle) for operand in rest[: 1 if unary else 3 if kind == "ite" else 2]]

    def _define(self, node, cycle):
        kind, width, rest = self._nodes[node]
        name, needs = f"{self._name}.{node}@{cycle}", self._needs(node, cycle)
        if kind == "const":
            return f"#b{rest[0]}"
        if kind == "zero":
            return number(0, width)
        if self._origin and node in self._following and not cycle:
            trunk, then = self._origin
            return trunk._term(node, then)
        if kind in ("state", "input") and not needs:
            return self._held.get(node) or self._query.declare(name, width)
        operands = [self._terms[need] for need in needs]
        if kind == "state":
            return operands[0]
        term = self._apply(kind, operands, self._nodes[needs[0][0]][1], rest[1:])
        return self._query.define(name, width, term)

    def _apply(self, kind, operands, width, indices):
        first, every = operands[0], " ".join(operands)
        if kind in _WORDS:
            return f"({_WORDS[kind]} {every})"
        if kind in _TRUTHS:
            return f"(bit ({_TRUTHS[kind]} {every}))"
        match kind:
            case "mul":
                return self._query.multiply(*operands, width)
            case "ite":
                return f"(ite (= {first} #b1) {operands[1]} {operands[2]})"
            case "slice":
                return f"((_ extract {indices[0]} {indices[1]}) {first})"
            case "uext":
                return f"((_ zero_extend {indices[0]}) {first})"
            case "sext":
                return f"((_ sign_extend {indices[0]}) {first})"
            case "redor":
                return f"(bit (distinct {first} {number(0, width)}))"
            case "redand":
                return f"(bit (= {first} {number(-1, width)}))"
        raise NotImplementedError(f"the BTOR2 operator {kind}")
