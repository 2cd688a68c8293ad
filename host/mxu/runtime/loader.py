"""Running compiled programs on a device's arrays."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial

from mxu.compiler.lowering import lower
from mxu.compiler.program import Program, Weights
from mxu.ir.primitives import placeholder
from mxu.ir.tensor import Tensor
from mxu.ir.verify import verify
from mxu.runtime.array import Array, StoredLayout, empty, layout_of, place_of, taken_over
from mxu.runtime.heap import Allocation
from mxu.runtime.session import Session
from mxu.spec.config import Config
from mxu.spec.isa.registers import Cause
from mxu.spec.isa.walk import Halted
from mxu.spec.memory import Memory


def run(
    session: Session,
    program: Program,
    inputs: Sequence[Array],
    explain: Callable[[Halted], Exception] | None = None,
) -> list[Array]:
    """Each input's memory is taken as it is, so it must be as the program expects."""
    with session.call():
        weights = send_weights(session, program.weights)
        session.wait()  # The run before this one gives up its workspace.
        outputs = {
            n: empty(session, *output, "the result")
            for n, output in enumerate(program.outputs)
            if n not in program.replaced
        }
        workspace = session.allocate(program.workspace_words, "the activations")
        segments: list[Allocation | Array] = [*weights, workspace, *inputs, *outputs.values()]
        code = program.linked([segment.address for segment in segments], session.target.coordinates)
        taken = {n: taken_over(inputs[n]) for n in program.overwritten}
        for n, donor in program.replaced.items():
            outputs[n] = Array(session, taken[donor], *program.outputs[n])
        results = [*map(place_of, outputs.values())]

        def halted(halt: Halted) -> Exception:
            """A bad index stops all that follows it, so what was donated may well be whole."""
            if halt.cause is Cause.INDEX_RANGE:
                for n in taken.keys() - program.inputs_stored_before(halt.pc):
                    place_of(inputs[n]).take_back(taken[n])
            return explain(halt) if explain else halt

        session.execute(code, uses=[segments, taken], results=results, explain=halted)
    return [outputs[n] for n in range(len(outputs))]


def send_weights(
    session: Session, weights: Sequence[Weights], spare_words: Sequence[int] = ()
) -> list[Allocation]:
    """Those that are not there yet. Each stays for as long as someone keeps its place.

    Sending is slow, so all room is found first, and room for buffers of `spare_words` besides.
    """
    places = {x.digest: session.weights.get(x.digest) for x in weights}
    missing = {x.digest: x.words for x in weights if not places[x.digest]}
    sizes = [*map(len, missing.values()), *spare_words]
    found = [session.allocate(words, "a weight") for words in sizes]
    for (digest, words), place in zip(missing.items(), found, strict=False):
        session.target.write(place.address, words)
        session.weights[digest] = place
    return [session.weights[x.digest] for x in weights]


def compiled(
    session: Session, function: Callable[..., Tensor], arrays: Sequence[Array], *static: Hashable
) -> Callable[[Sequence[Array]], list[Array]]:
    """`function` takes the `static` values, and then a tensor for each array."""
    layouts = tuple(map(layout_of, arrays))
    program = _program(function, static, layouts, session.config, session.memory)
    return partial(run, session, program)


@lru_cache(maxsize=64)
def _program(
    function: Callable[..., Tensor],
    static: tuple[Hashable, ...],
    layouts: tuple[StoredLayout, ...],
    config: Config,
    memory: Memory,
) -> Program:
    stored = [placeholder(x.stored_shape, x.dtype) for x in layouts]
    tensors = (x.transpose(layout.order) for x, layout in zip(stored, layouts, strict=True))
    outputs = [function(*static, *tensors)]
    verify(stored, outputs)
    return lower([x.node for x in stored], outputs, config, memory)
