"""LSTM, GRU and RNN, each as a loop on the core for each of its directions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mxu.frontends.onnx.operators.table import OnnxOp, operator
from mxu.frontends.refusals import Unsupported
from mxu.ir import composites, functions, recurrent
from mxu.ir.arithmetic import add, clamp, maximum, multiply, where
from mxu.ir.fixed_point import Quantized, scaled_matmul
from mxu.ir.indexing import gather, moved, split_up, with_axis
from mxu.ir.layers import affine
from mxu.ir.primitives import concatenate, constant
from mxu.ir.recurrent import Cell, Function
from mxu.ir.tensor import Tensor

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "elu": (composites.elu, (1.0,)),
    "hardsigmoid": (lambda x, a, b: clamp(add(multiply(x, a), b), 0.0, 1.0), (0.2, 0.5)),
    "leakyrelu": (composites.leaky_relu, (0.01,)),
    "relu": (lambda x: maximum(x, 0.0), ()),
    "sigmoid": (functions.sigmoid, ()),
    "softplus": (composites.softplus, ()),
    "tanh": (functions.tanh, ()),
}
"""Each function, and the defaults of its alpha and beta."""

_NOTE = "`activations`: Elu, HardSigmoid, LeakyRelu, Relu, Sigmoid, Softplus, Tanh"


class _Direction(NamedTuple):
    """What a cell is made from. `w` is the state's weights, [gates × hidden, hidden]."""

    number: int
    w: Tensor | Quantized
    bias: Tensor | None
    activations: Sequence[Function]


def _layer(
    op: OnnxOp,
    cell: Callable[[_Direction], Cell],
    usual: Sequence[str],
    x: Tensor,
    w: Tensor | Quantized,
    r: Tensor | Quantized,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial: Sequence[Tensor | None] = (),
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[bytes] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> list[Tensor]:
    """Every step's output, and then the last states. `usual` are a cell's default activations."""
    orders = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    names = [name.decode() for name in activations] or [*usual] * len(orders)
    chosen = _activations(names, activation_alpha, activation_beta)
    if layout:
        x, initial = moved(x, [0], [1]), [each and moved(each, [0], [1]) for each in initial]
    if lengths:  # A look-up, so that a length out of range raises an error.
        lengths = gather(constant(np.arange(x.shape[0] + 1.0)), [lengths], wraps=False)
    hidden = (r if isinstance(r, Tensor) else r.integers).shape[2]
    zeros = constant(0.0).broadcast_to((x.shape[1], hidden))
    results = []
    for n, backwards in enumerate(orders):
        own = chosen[n * len(usual) :][: len(usual)]
        if clip is not None:  # onnxruntime spares the third, which an LSTM's cell goes through.
            own[:2] = (functools.partial(_clipped, each, clip) for each in own[:2])
        w_bias, r_bias = split_up(_item(b, n), [b.shape[1] // 2] * 2) if b else (None, None)
        y, *last = recurrent.through_time(
            cell(_Direction(n, _weights(r, n), r_bias, own)),
            _linear(op, _weights(w, n), w_bias)(x),
            [_item(each, n) if each else zeros for each in initial],
            backwards=backwards,
            lengths=lengths,
        )
        if lengths:  # As in onnxruntime, an empty sequence ends in zeros.
            last = [where(lengths.reshape((lengths.size, 1)), each, 0.0) for each in last]
        results.append([each.reshape((*each.shape[:-2], 1, *zeros.shape)) for each in (y, *last)])
    joined = [concatenate(each, -3) for each in zip(*results, strict=True)]
    return [moved(each, [-2], [0]) for each in joined] if layout else joined


@operator("RNN", note=_NOTE, attributes_of=_layer)
def rnn(op: OnnxOp, *inputs: Any, **attributes: Any) -> list[Tensor]:
    def cell(own: _Direction) -> Cell:
        return recurrent.Rnn(_linear(op, own.w, own.bias), own.activations[0])

    x, w, r, b, lengths, h = _all_of(inputs, 6)
    return _layer(op, cell, ["Tanh"], x, w, r, b, lengths, [h], **attributes)


@operator("GRU", note=_NOTE, attributes_of=_layer)
def gru(op: OnnxOp, *inputs: Any, linear_before_reset: int = 0, **attributes: Any) -> list[Tensor]:
    def cell(own: _Direction) -> Cell:
        if linear_before_reset:
            return recurrent.Gru(_linear(op, own.w, own.bias), "zr", None, *own.activations)
        assert isinstance(own.w, Tensor)
        sizes = [2 * own.w.shape[1], own.w.shape[1]]
        biases = split_up(own.bias, sizes) if own.bias else (None, None)
        gates, candidate = map(functools.partial(_linear, op), split_up(own.w, sizes), biases)
        return recurrent.Gru(gates, "zr", candidate, *own.activations)

    x, w, r, b, lengths, h = _all_of(inputs, 6)
    return _layer(op, cell, ["Sigmoid", "Tanh"], x, w, r, b, lengths, [h], **attributes)


@operator("LSTM", note=_NOTE, attributes_of=_layer)
def lstm(op: OnnxOp, *inputs: Any, input_forget: int = 0, **attributes: Any) -> list[Tensor]:
    x, w, r, b, lengths, h, c, p = _all_of(inputs, 8)

    def cell(own: _Direction) -> Cell:
        gate, candidate, output = own.activations
        peepholes = p and recurrent.Peepholes(
            *split_up(_item(p, own.number), [p.shape[1] // 3] * 3)
        )
        recur = _linear(op, own.w, own.bias)
        return recurrent.Lstm(recur, "iofc", gate, candidate, output, peepholes, bool(input_forget))

    return _layer(op, cell, ["Sigmoid", "Tanh", "Tanh"], x, w, r, b, lengths, [h, c], **attributes)


@operator(
    "com.microsoft.DynamicQuantizeLSTM",
    note="its inputs and states round to bf16, and not to 8 bits",
    attributes_of=_layer,
)
def quantized_lstm(op: OnnxOp, *inputs: Any, input_forget: int = 0, **attributes: Any) -> Any:
    """Its weights are transposed, and their scales and zeros follow the other inputs."""

    def weights(integers: Tensor, *rest: Tensor) -> Quantized:
        each = (x.reshape((x.shape[0], x.size // x.shape[0], 1)) for x in rest)
        return Quantized(moved(integers, [1], [2]), *each)

    w, r = weights(inputs[1], *inputs[8:10]), weights(inputs[2], *inputs[10:])
    return lstm(op, inputs[0], w, r, *inputs[3:8], input_forget=input_forget, **attributes)


def _all_of(inputs: Sequence[Any], count: int) -> list[Any]:
    return [*inputs, *[None] * (count - len(inputs))]


def _item(x: Tensor, direction: int) -> Tensor:
    return with_axis(x.slice(0, direction, 1), 0, ())


def _weights(w: Tensor | Quantized, direction: int) -> Tensor | Quantized:
    return _item(w, direction) if isinstance(w, Tensor) else w.moved(lambda x: _item(x, direction))


def _linear(op: OnnxOp, w: Tensor | Quantized, bias: Tensor | None) -> Function:
    if isinstance(w, Tensor):
        return recurrent.linear(w, bias, op.precision)
    turned = w.moved(lambda x: moved(x, [0], [1]))
    return lambda x: affine(scaled_matmul(x, turned), None, bias)


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Function]:
    """Only the functions that take an alpha or a beta use one up."""
    given, found = (iter(alphas), iter(betas)), []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise Unsupported(f"the activation {name}")
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = [next(values, usual) for values, usual in zip(given, defaults, strict=False)]
        found.append(_bound(function, parameters))
    return found


def _bound(function: Callable[..., Tensor], parameters: Sequence[float]) -> Function:
    return lambda x: function(x, *parameters)


def _clipped(function: Function, limit: float, x: Tensor) -> Tensor:
    return function(clamp(x, -limit, limit))
