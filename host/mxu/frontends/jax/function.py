"""What `mxu.jit` returns: tracing, caching, and passing pytrees in and out."""

import functools
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mxu.frontends import ports
from mxu.frontends.importer import require_fit
from mxu.frontends.jax.stablehlo import Block
from mxu.frontends.jax.translate import DEVICE_FLOATS, Translator
from mxu.ir.primitives import placeholder, to_bf16, to_fp32
from mxu.ir.quantization import has_int8_weights, multiplied_inputs
from mxu.ir.tensor import Kind, Tensor
from mxu.runtime.array import Array, Given
from mxu.runtime.compile_cache import CompileCache, Signature
from mxu.runtime.compiled import Compiled
from mxu.runtime.device import Device, session_of
from mxu.runtime.interface import listed
from mxu.runtime.model import Model, fixed_model
from mxu.runtime.pod.sharded import ShardedArray
from mxu.runtime.report import Report
from mxu.runtime.specialization import Specialization, graph_of
from mxu.spec.config import shown
from mxu.spec.formats import BFLOAT16
from mxu.support.errors import InputError
from mxu.support.extras import require


class _Convention(NamedTuple):
    """`results` is a pytree of JAX's shapes and dtypes. `on_pod` is for `PodFunction`."""

    results: Any
    integer_inputs: list[int]
    on_pod: Any = None


class _Call(NamedTuple):
    """One call's arguments, flattened, with what messages call them."""

    names: list[str]
    inputs: list[Given]
    signature: Signature
    specialize: Callable[..., Specialization]
    donated: list[int]


class JitFunction:
    """A JAX function that runs on a device. Get one from `mxu.jit`, and call it as usual."""

    def __init__(
        self,
        function: Callable[..., Any],
        device: Device,
        allow_host: bool,
        int8: bool,
        static: Sequence[int],
        donated: Sequence[int],
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._jax = require("jax", "jax")
        session_of(device)
        self._function, self._device, self._int8 = function, device, int8
        self._allow_host, self._static, self._donated = allow_host, static, donated
        self._name = getattr(self, "__name__", "a function")
        self._cache = CompileCache(self._name, device)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        compiled, inputs = self._prepare(args, kwargs)
        wanted, tree = self._jax.tree.flatten(compiled.source.convention.results)
        return tree.unflatten(map(self._delivered, compiled(inputs), wanted))

    def profile(self, *args: Any, **kwargs: Any) -> Report:
        """Run once on these arguments, and report on each layer: each `jax.named_scope`."""
        compiled, inputs = self._prepare(args, kwargs)
        reports: list[Report] = []
        compiled(inputs, reports.append)
        return reports[0]

    def model(self, *args: Any, **kwargs: Any) -> Model:
        """A `Model`, which can be saved, for arguments of these shapes and dtypes.

        Each array among the arguments becomes a named input. Those that the function closes over
        become the model's weights.
        """
        source = self._flattened(args, kwargs).specialize((), to_save=True)
        return fixed_model(self._name, self._device, source)

    def _prepare(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Compiled, list[Given]]:
        call = self._flattened(args, kwargs)
        compiled = self._cache.get(
            call.signature, lambda: call.specialize(call.donated, to_save=False)
        )
        self._require_fit(compiled, call.inputs, call.names)
        return compiled, call.inputs

    def _require_fit(self, compiled: Compiled, inputs: Sequence[Given], names: list[str]) -> None:
        for n in compiled.source.convention.integer_inputs:
            require_fit(np.asarray(inputs[n]), names[n])

    def _flattened(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        jax = self._jax
        fixed = {n: x for n, x in enumerate(args) if {n, n - len(args)} & {*self._static}}
        traced = [None if n in fixed else x for n, x in enumerate(args)]
        leaves, tree = jax.tree.flatten_with_path((traced, kwargs))
        spelt = jax.tree_util.keystr
        names = [f"argument {spelt(p[1:2], simple=True)}{spelt(p[2:])}" for p, _ in leaves]
        taken = [self._taken(name, x) for name, (_, x) in zip(names, leaves, strict=True)]
        inputs, specs = [x for x, _ in taken], [spec for _, spec in taken]

        signature: dict[str, Hashable] = {
            name: f"{'weak ' if spec.weak_type else ''}{spec.dtype}{list(spec.shape)}"
            + (f" cut by {spec.sharding}" if spec.sharding else "")
            for name, spec in zip(names, specs, strict=True)
        }
        for n, x in fixed.items():
            try:
                hash(x)
            except TypeError:
                raise InputError(f"static argument {n} must be hashable, not {shown(x)}") from None
            signature |= {f"argument {n}": x, f"the type of argument {n}": type(x).__name__}
        signature["the arguments' structure"] = tree
        for setting in "jax_enable_x64", "jax_default_matmul_precision":
            signature[setting] = getattr(jax.config, setting)

        def flat(*values: Any) -> Any:
            positional, named = tree.unflatten(values)
            return self._function(*(fixed.get(n, x) for n, x in enumerate(positional)), **named)

        paths = [path for path, _ in leaves]
        given = {n % len(args) for n in self._donated if -len(args) <= n < len(args)}
        # A path starts with 0 for a positional argument, and then its position.
        donated = [n for n, (kind, at, *_) in enumerate(paths) if kind.idx == 0 and at.idx in given]
        specialize = functools.partial(self._specialize, flat, specs, paths)
        return _Call(names, inputs, signature, specialize, donated)

    def _taken(self, name: str, x: Any) -> tuple[Given, Any]:
        """An argument as the runner takes it, and its type as JAX sees it."""
        jax = self._jax
        if isinstance(x, Array):
            return x, jax.ShapeDtypeStruct(x.shape, x.dtype)
        if isinstance(x, ShardedArray):
            raise InputError(f"{name} is on a pod; pass its numpy(), or one of its shards")
        if isinstance(x, jax.core.Tracer):
            raise InputError("mxu.jit must be outermost: write mxu.jit(jax.grad(f), ...)")
        try:
            seen = jax.typeof(x)
        except (TypeError, OverflowError):
            raise InputError(
                f"{name} must be an array or a number that JAX can take, not {shown(x)}; "
                "see static_argnums"
            ) from None
        spec = jax.ShapeDtypeStruct(seen.shape, seen.dtype, weak_type=seen.weak_type)
        if self._is_key(seen):
            return np.asarray(jax.random.key_data(x)), spec
        values = np.asarray(x)
        narrowed = values.astype(seen.dtype, copy=False)
        if values.dtype.kind in "iu" and (narrowed != values).any():
            raise InputError(f"{name} has integers that do not fit JAX's {seen.dtype}")
        return narrowed, spec

    def _specialize(
        self,
        flat: Callable[..., Any],
        specs: Sequence[Any],
        paths: Sequence[ports.Path],
        donated: Sequence[int],
        *,
        to_save: bool,
    ) -> Specialization:
        from mxu.frontends.jax.host import compile_program
        from mxu.frontends.jax.reader import ModuleReader

        lowered = self._lowered(flat, specs)
        reader = ModuleReader(lowered.compiler_ir("stablehlo"))
        translator = Translator(
            functools.partial(compile_program, reader), self._allow_host, self._int8
        )
        main = reader.function("main")
        return self._translated(translator, main, lowered.out_info, paths, donated, to_save)

    def _lowered(self, flat: Callable[..., Any], specs: Sequence[Any]) -> Any:
        from mxu.frontends.jax.library import own_products_exact

        traced = self._jax.jit(flat, keep_unused=True).trace(*specs)
        if traced.jaxpr.effects:
            raise InputError("the function has side effects, such as jax.debug.print; remove them")
        with own_products_exact(traced.jaxpr.jaxpr):
            return traced.lower(lowering_platforms=("cpu",))

    def _translated(
        self,
        translator: Translator,
        main: Block,
        wanted: Any,
        paths: Sequence[ports.Path],
        donated: Sequence[int],
        to_save: bool,
    ) -> Specialization:
        inputs = [placeholder(x.shape, x.dtype) for x in main.arguments]
        results = translator.translate(main, inputs, host_counts=not to_save)
        names = ports.input_names(self._function, paths)
        if self._int8:
            _require_weights(dict(zip(names, inputs, strict=True)), results)

        outputs, echoed = [], set()
        for position, (y, value) in enumerate(zip(results, main.results, strict=True)):
            if value.dtype in DEVICE_FLOATS:
                y = to_bf16(y) if value.dtype == BFLOAT16 else to_fp32(y)
            elif y.node.op is Kind.INPUT:  # The device might not hold it exactly.
                echoed.add(position)
            outputs.append(y)
        leaves, _ = self._jax.tree.flatten_with_path(wanted)
        interface = ports.interface_from(
            zip(names, main.arguments, strict=True),
            zip(ports.output_names(path for path, _ in leaves), main.results, strict=True),
        )
        tables = [node.flat for node in translator.tables]
        graph = graph_of(inputs + tables, outputs + translator.guards.flags, echoed)
        graph = graph._replace(donated=donated, resident=True)
        exact = [n for n, x in enumerate(inputs) if x.node in translator.guards.inputs]
        convention = _Convention(wanted, exact)
        return Specialization(interface, graph, translator.guards.names, convention=convention)

    def _delivered(self, y: Given, wanted: Any) -> Any:
        if self._is_key(wanted):
            data = np.asarray(y, np.uint32)
            return self._jax.random.wrap_key_data(data, dtype=wanted.dtype)
        if wanted.dtype == self._jax.dtypes.float0:  # The gradient of an integer.
            return np.zeros(wanted.shape, wanted.dtype)
        if wanted.dtype not in DEVICE_FLOATS:
            return np.asarray(y).astype(wanted.dtype)
        return y if isinstance(y, Array) else self._device.array(y, wanted.dtype)

    def _is_key(self, spec: Any) -> bool:
        return bool(self._jax.dtypes.issubdtype(spec.dtype, self._jax.dtypes.prng_key))


def _require_weights(inputs: Mapping[str, Tensor], outputs: Sequence[Tensor]) -> None:
    """Parameters are usually arguments in JAX, so say when the option has passed them by."""
    multiplied = multiplied_inputs(outputs)
    names = listed(name for name, x in inputs.items() if x.node in multiplied)
    advice = "close over the parameters, as in functools.partial(f, params)"
    if not has_int8_weights(outputs):
        raise InputError(
            'weights="int8" rounds constants, and no product of the default precision has one; '
            + advice
        )
    if multiplied:
        warnings.warn(
            f'weights="int8" does not round arguments; if any of {names} is a weight, {advice}',
            stacklevel=1,
        )
