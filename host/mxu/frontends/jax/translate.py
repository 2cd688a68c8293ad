"""StableHLO to the graph: inlining calls, making loops and deciding what runs where."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxu.frontends.importer import HostOperator, Importer, require_exact, typed
from mxu.frontends.jax import elementwise, lookups, products, reductions, shapes
from mxu.frontends.jax.bookkeeping import Bookkeeper, is_bits
from mxu.frontends.jax.loops import Counted, counted
from mxu.frontends.jax.stablehlo import Block, HloOp, HostFunction, HostProgram, Value
from mxu.frontends.refusals import Refusal, Unsupported, users_line
from mxu.ir.arithmetic import add, equal, less, maximum, multiply, subtract, where
from mxu.ir.loops import loop
from mxu.ir.primitives import constant, convert, known
from mxu.ir.scopes import loops_call_host
from mxu.ir.tensor import Node, Tensor, layer
from mxu.spec.formats import BFLOAT16
from mxu.support.extras import require

Values = dict[Value, Tensor]

_BUILDERS = {
    **elementwise.BUILDERS,
    **shapes.BUILDERS,
    **products.BUILDERS,
    **reductions.BUILDERS,
    **lookups.BUILDERS,
}
SUPPORTED = tuple(sorted([*_BUILDERS, "call", "case", "composite", "while"]))

DEVICE_FLOATS = np.dtype(np.float32), BFLOAT16
_MOST_TURNS = 1 << 20  # Of a loop that stays a loop.
_MOST_ROUNDS, _MOST_UNROLLED = 512, 20_000  # Of one that is unrolled: its turns and operations.
_JAX_SCOPES = r"while|body|cond|branch_\d+_fun|closed_call|checkpoint|rematted_computation"


class Translator(Importer):
    """Builds the graph of one StableHLO function.

    Attributes:
        tables: On a pod, the inputs that it has added to the graph, with each core's values.
    """

    def __init__(
        self, for_host: Callable[[HostProgram], HostFunction], allow_host: bool, int8: bool
    ) -> None:
        super().__init__(allow_host, int8)
        self._for_host = for_host
        self._alone_on_host = functools.cache(lambda op: for_host(HostProgram.of(op)))
        self._bookkeeper = Bookkeeper((), ())
        self.tables: dict[Node, NDArray[Any]] = {}
        self._callers: list[HloOp] = []
        self._products: Counter[str] = Counter()
        self._unnamed, self._steps = "input", 0

    def translate(self, main: Block, inputs: Sequence[Tensor], host_counts: bool) -> list[Tensor]:
        """If the `host_counts`, it has even those counters that the device could add to."""
        self._bookkeeper = Bookkeeper(main.arguments, inputs)
        results = self._block(main, inputs, {}, "")
        if host_counts:
            results = list(map(self._bookkeeper.counted, results, main.results))
        if not self.refused:
            self._bookkeeper.finish(results, self._for_host)
        return self.finish(results)

    def _block(
        self, block: Block, arguments: Sequence[Tensor], values: Values, scope: str
    ) -> list[Tensor]:
        values.update(zip(block.arguments, arguments, strict=True))
        for op in block.ops:
            self._steps += 1
            here = f"{scope}/{op.location}"
            with layer(self._layer(op, here)):
                values.update(zip(op.results, self._op(op, values, here), strict=True))
        return [values[value] for value in block.results]

    def _op(self, op: HloOp, values: Values, scope: str) -> list[Tensor]:
        operands = [values[value] for value in op.operands]
        if op.name == "sharding_constraint":
            return operands
        taken = [*operands, *(values[value] for value in op.captured)]
        if results := self._bookkeeper.take(op, taken, lacking=False):
            return results
        if op.name in ("call", "composite"):
            self._callers.append(op)
            results = self._block(op.regions[0], operands, {}, _without_operator(scope))
            self._callers.pop()
            return results
        refused = dict(self.refused)
        try:
            if op.name == "while":
                results = self._loop(op, operands, values, scope)
            elif op.name == "case":
                results = self._case(op, operands[0], values, _without_operator(scope))
            elif exact := elementwise.in_base_two(op, values):
                results = [exact]
            else:
                results = self._on_device(op, operands)
        except Unsupported as reason:
            self.refused = refused
            kept = self._bookkeeper.take(op, taken, lacking=True)
            return kept or self._elsewhere(op, taken, f"{op.name} {reason}".strip())
        self._bookkeeper.note(op, taken, results)
        return results

    def _on_device(self, op: HloOp, operands: list[Tensor]) -> list[Tensor]:
        if op.name not in _BUILDERS:
            raise Unsupported
        real = all(x.dtype.kind != "c" for x in op.operands)
        to_float = op.name == "convert" and real and op.result.dtype in DEVICE_FLOATS
        if op.name != "constant" and not to_float:
            _require_device_types(op.operands + op.results)
        if not any(math.prod(y.shape) for y in op.results):
            return [constant(np.zeros(y.shape, y.dtype)) for y in op.results]
        built = _BUILDERS[op.name](op, *operands)
        results = [built] if isinstance(built, Tensor) else built
        # A reduction may start from the largest integer, which then only has to stay large.
        starts = len(results) if op.name in ("reduce", "reduce_window") else 0
        require_exact(() if to_float else operands[: len(operands) - starts])
        return _typed(op, results)

    def _loop(self, op: HloOp, state: list[Tensor], values: Values, scope: str) -> list[Tensor]:
        if all(x.is_integer for x in op.operands) and any(x.dtype == "u4" for x in op.operands):
            raise Unsupported("of uint32")  # The rounds of a random generator, best kept whole.
        (condition, body), scope = op.regions, _without_operator(scope)
        self._block(condition, state, values, scope)
        found, refused = counted(op, values), dict(self.refused)
        is_constant = all(known(values[x]) is not None for x in op.operands + op.captured)
        if found and 1 < found.turns <= _MOST_TURNS and not is_constant:
            with suppress(Unsupported):
                results = self._rolled(op, found, state, values, scope)
                if self.refused == refused and not loops_call_host(results):
                    return results
            if self.refused != refused and found.turns > _MOST_ROUNDS:
                return state  # Its body's operators have been refused, each by name.
            self.refused = refused  # Unrolled, what depends only on the counter is constant.
        if found and found.wanted is None and found.turns > _MOST_ROUNDS:
            raise Unsupported("too long to unroll")
        limit = self._steps + _MOST_UNROLLED
        for _ in range(_MOST_ROUNDS + 1):
            if (again := known(self._block(condition, state, values, scope)[0])) is None:
                raise Unsupported("with a count known only at run time")
            if not again:
                return state
            if self._steps > limit:
                break
            state = self._block(body, state, values, scope)
        raise Unsupported("too long to unroll")

    def _rolled(
        self, op: HloOp, found: Counted, state: list[Tensor], values: Values, scope: str
    ) -> list[Tensor]:
        dtypes = [x.dtype for x in op.operands]
        _require_device_types([op.operands[n] for n in found.carried])
        require_exact(state[n] for n in found.carried)

        def merged(carried: Sequence[Tensor], counters: Mapping[int, Tensor]) -> list[Tensor]:
            changed = {**dict(zip(found.carried, carried, strict=True)), **counters}
            return [changed.get(n, x) for n, x in enumerate(state)]

        def turn(counter: Tensor, carried: list[Tensor]) -> list[Tensor]:
            counters = {
                n: typed(add(multiply(counter, items.step), items.start), dtypes[n], "while")
                for n, items in found.counters.items()
            }
            following = self._block(op.regions[1], merged(carried, counters), values, scope)
            require_exact(following[n] for n in found.carried)
            return [following[n] for n in found.carried]

        initial = [convert(state[n], dtypes[n]) for n in found.carried]
        ends = {n: constant(np.array(items.stop, dtypes[n])) for n, items in found.counters.items()}
        if found.wanted is None:
            return merged(loop(found.turns, initial, turn), ends)
        # The core cannot skip a loop, so with no turns wanted it takes one and discards it.
        after = loop(found.turns, initial, turn, maximum(subtract(found.wanted, 1.0), 0.0))
        kept = (where(less(0.0, found.wanted), y, x) for y, x in zip(after, initial, strict=True))
        return merged([convert(y, x.node.dtype) for y, x in zip(kept, initial, strict=True)], ends)

    def _case(self, op: HloOp, index: Tensor, values: Values, scope: str) -> list[Tensor]:
        """Unless the index is known, every branch runs. Out of range, it means the last."""
        if (chosen := known(index)) is not None:
            number = int(chosen) if 0 <= chosen < len(op.regions) else -1
            return self._block(op.regions[number], [], values, scope)
        *branches, results = (self._block(region, [], values, scope) for region in op.regions)
        _require_device_types(op.results)
        for branch in *branches, results:
            require_exact(branch)
        for number, branch in enumerate(branches):
            pairs = zip(branch, results, strict=True)
            results = [where(equal(index, number), y, other) for y, other in pairs]
        return _typed(op, results)

    def _elsewhere(self, op: HloOp, operands: list[Tensor], description: str) -> list[Tensor]:
        def prepare() -> HostOperator:
            if op.needs_pod:
                raise Unsupported("it needs the cores of a pod, from mxu.open_pod")
            if "callback" in op.name:
                raise Unsupported("it calls back into Python")
            try:
                return HostOperator(op.name, self._alone_on_host(op))
            except RuntimeError:
                raise Unsupported("JAX cannot compile it alone") from None

        refusal, is_look_up = Refusal(description, self._line(op)), op.name in lookups.BUILDERS
        types = [(y.shape, y.dtype) for y in op.results]
        return self.elsewhere(op, refusal, prepare, operands, types, always_allowed=is_look_up)

    def _line(self, op: HloOp) -> str:
        """JAX's own functions are traced once, so only the call to one has this use's line."""
        locations = "".join(str(each.source.location) for each in (op, *self._callers[::-1]))
        return users_line(re.findall(r'"([^"]+)":(\d+):', locations), require("jax", "jax"))

    def _layer(self, op: HloOp, location: str) -> str:
        """The user's named scopes. Outside them, each product starts a layer."""
        path = re.sub(r"jit\([^()]*\)|\w+\(|\)", "", _without_operator(location))
        names = [n for n in path.split("/") if re.fullmatch(rf"(?!({_JAX_SCOPES})$)[^>]+", n)]
        direction = " (gradient)" if "transpose(" in location else ""
        if names:
            return "/".join(names) + direction
        if op.name in products.BUILDERS:
            self._products[op.name] += 1
            self._unnamed = f"{op.name} {self._products[op.name]}{direction}"
        return self._unnamed


def _without_operator(location: str) -> str:
    """A location ends in the operator's name, or else in the function that is called."""
    return re.sub(r"/\w*$", "", location)


def _require_device_types(values: Sequence[Value]) -> None:
    for value in values:
        is_held = value.dtype in (*DEVICE_FLOATS, np.float16) or value.dtype.kind in "biu"
        if is_bits(value) or not is_held:
            raise Unsupported(f"of {value.dtype.name}")


def _typed(op: HloOp, results: Sequence[Tensor]) -> list[Tensor]:
    return [typed(y, value.dtype, op.name) for y, value in zip(results, op.results, strict=True)]
