"""Each family of JAX's operators, and its gradient, on the model device against JAX itself."""

import functools
import re

import numpy as np
import pytest

import mxu
from mxu.frontends.jax import SUPPORTED
from mxu.support.steps import require_each

jax = pytest.importorskip("jax")
jnp, lax, nn = jax.numpy, jax.lax, jax.nn

EXACT, FP32, BF16 = 0, 2e-6, 2e-2


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def whole(*shape, low=-3, high=4, dtype=np.float32):
    """Products of these are exact in bf16, so any difference is a mistake."""
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def with_gradient(function):
    """The value, and the gradient of a weighted sum of it for every float argument."""

    def both(*arguments):
        y, pull_back = jax.vjp(function, *arguments)
        return y, [g for g in pull_back(whole(*y.shape)) if g.dtype != jax.dtypes.float0]

    return both


def convolution(layout=("NHWC", "HWIO", "NHWC"), steps=(1, 1), padding="SAME", **options):
    return with_gradient(
        lambda x, w: lax.conv_general_dilated(
            x, w, steps, padding, dimension_numbers=layout, **options
        )
    )


def pooling(start, combine, *window):
    return with_gradient(lambda x: lax.reduce_window(x, start, combine, *window))


def each(*functions):
    return lambda *arguments: [function(*arguments) for function in functions]


def mlp(x, w1, b1, w2, labels):
    logs = nn.log_softmax(nn.gelu(x @ w1 + b1) @ w2)
    return -jnp.take_along_axis(logs, labels[:, None], 1).mean()


X, Y = normal(5, 6), normal(6, 5).T
INTS = whole(5, 6, low=-900, high=900, dtype=np.int32)
IMAGE, ROWS = whole(2, 7, 6, 4), np.int32([4, 0, -1, 4, 9])
CASES = {
    "arithmetic": (
        lambda x, y: [x + y, x - y, x * y, x / y, -x, abs(x), jnp.square(x), x**3, abs(x) ** y],
        *(FP32, X, Y),
    ),
    "functions": (
        lambda x: [
            each(jnp.exp, jnp.expm1, lax.erf, lax.erfc)(x),
            each(jnp.sin, jnp.cos, jnp.tan, jnp.atan, jnp.sinh, jnp.cosh)(x),
            each(jnp.asin, jnp.acos)(x / 4),
            jnp.atan2(x, x[0]),
            each(jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt)(abs(x)),
        ],
        *(FP32, X),
    ),
    "activations": (
        each(
            *map(with_gradient, [nn.relu, nn.sigmoid, nn.silu, nn.elu, nn.softplus, jnp.tanh]),
            *map(with_gradient, [nn.gelu, functools.partial(nn.gelu, approximate=False)]),
        ),
        *(FP32, X),
    ),
    "rounding": (
        each(jnp.floor, jnp.ceil, jnp.round, lax.round, jnp.sign, jnp.int32, jnp.bool),
        *(EXACT, whole(40) * 1.25),
    ),
    "float16": (
        lambda x, y: [x.astype(jnp.float16), y * np.float16([1, 2, 0.5, -4, 8, 0]), y @ y.T, y > 1],
        *(EXACT, X * 30_000, whole(5, 6, dtype=np.float16)),
    ),
    "remainders": (lambda x, y: [x // y, x % y, x % -0.1, lax.rem(x * 1e9, 3.0)], EXACT, X, Y),
    "top_k": (
        lambda x, i: [lax.top_k(x, 4), lax.top_k(i, 5, axis=0)],
        *(EXACT, np.where(X > 1, np.nan, np.where(X < -1, -np.inf, whole(5, 6))), INTS // 400),
    ),
    "large scatters": (
        lambda x, i: [
            x.at[:, ::2].set(1),
            x.at[1:3, ::2].multiply(2),
            x.at[i].set(x[:5]),
            x.at[i].max(x[:5]),
            x.at[np.array([7, 2])].add(1),
        ],
        *(EXACT, whole(300, 440), np.int32([5, 299, -300, 300, -301])),
    ),
    "bfloat16": (
        lambda x, y: [
            x.astype(jnp.bfloat16).astype(jnp.float32),
            y
            * jnp.arange(6, dtype=y.dtype)
            * np.arange(6).astype(y.dtype).clip(1, 2).astype(y.dtype),
            lax.reduce_precision(x, 8, 7),
        ],
        *(EXACT, X, whole(5, 6, dtype=jnp.bfloat16)),
    ),
    "comparisons": (
        lambda x, y: [
            [x < y, x <= y, x > y, x >= y, x == y, x != y, jnp.isfinite(x), jnp.isnan(x)],
            [
                (x < y) & (y < 1),
                (x < y) | ~(y < 1),
                (x < 0) ^ (y < 0),
                (x < y).any(0),
                (x < y).all(1),
            ],
            [jnp.where(x < y, x, y), jnp.minimum(x, y), lax.clamp(-1.0, x, y)],
        ],
        *(EXACT, np.where(X > 1, np.nan, np.where(X < -1, np.inf, whole(5, 6))), whole(6, 5).T),
    ),
    "integers": (
        lambda i: [i * i - i, i // 7, i % -7, -i, i.sum(0), i.min(1), i.cumsum(1), 1 / (i * 0)],
        *(EXACT, INTS),
    ),
    "shapes": (
        each(
            lambda x: x.transpose(2, 0, 3, 1).reshape(12, -1)[1:9:3, ::-2],
            lambda x: jnp.concatenate([x, x[:, :2] * 2], 1),
            lambda x: lax.broadcast_in_dim(x[0, 0], (4, 2, 6), (2, 0)),
            lambda x: [x[:0], x[:0].sum(0), lax.optimization_barrier(x), jnp.tril(x[0, 0])],
            with_gradient(
                lambda x: lax.pad(x, 7.0, [(0, 1, 0), (-1, 2, 1), (1, -2, 2), (0, 0, 0)])
            ),
        ),
        *(EXACT, IMAGE),
    ),
    "reductions": (
        lambda x: [
            [x.sum((0, 2)), x.max(1), x.min(), x.prod(3), x.argmax(1), x.argmin(2)],
            [x.cumsum(1), lax.cummax(x, 2, reverse=True), lax.reduce(x, 5.0, lax.add, [1])],
        ],
        *(EXACT, IMAGE),
    ),
    "dots": (
        with_gradient(lambda a, w: jnp.einsum("kbml,lnbk->nbm", a, w)),
        *(EXACT, whole(4, 2, 3, 5), whole(5, 6, 2, 4)),
    ),
    "vectors": (lambda a, v: [a @ v, v @ v, jnp.outer(v, v)], EXACT, whole(5, 6), whole(6)),
    "highest": (lambda x, y: jnp.dot(x, y.T, precision="highest"), FP32, X, Y),
    "high": (lambda x, y: jnp.dot(x, y.T, precision="high"), 1e-4, X, Y),
    "convolution": (convolution(steps=(2, 1)), EXACT, IMAGE, whole(3, 2, 4, 5)),
    "dilated": (
        convolution(
            ("NCHW", "OIHW", "NCHW"),
            padding=[(2, -1), (0, 1)],
            lhs_dilation=(1, 2),
            rhs_dilation=(2, 1),
        ),
        *(EXACT, IMAGE, whole(3, 7, 2, 2)),
    ),
    "grouped": (convolution(feature_group_count=2), EXACT, IMAGE, whole(2, 2, 2, 6)),
    "depthwise": (convolution(feature_group_count=4), EXACT, IMAGE, whole(2, 2, 1, 4)),
    "precise convolution": (
        convolution(("NWC", "WIO", "NWC"), (1,), feature_group_count=2, precision="highest"),
        *(FP32, normal(2, 5, 4), normal(3, 2, 4)),
    ),
    "pooling": (
        each(
            pooling(-np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"),
            pooling(np.inf, lax.min, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"),
            pooling(0.0, lax.add, (1, 3, 2, 1), (1, 2, 2, 1), "SAME"),
        ),
        *(EXACT, IMAGE),
    ),
    "norms": (
        each(*map(with_gradient, [nn.softmax, nn.log_softmax, nn.standardize])),
        *(FP32, X),
    ),
    "attention": (
        with_gradient(functools.partial(nn.dot_product_attention, is_causal=True)),
        *(BF16, normal(1, 5, 2, 4), normal(5, 2, 4)[None], normal(5, 8).reshape(1, 5, 2, 4)),
    ),
    "mlp": (
        jax.value_and_grad(mlp, (1, 2, 3)),
        *(BF16, X, normal(6, 9), normal(9), normal(9, 4), np.int32([3, 0, 1, -1, 2])),
    ),
    "known indices": (
        each(
            with_gradient(lambda x: x[:, np.array([5, 1, 1]), :, np.array([0, 3, 3])]),
            lambda x: [x.at[1, 2:5].set(9), x.at[:, 1:3, 4].add(x[:, :2, 0]), x.at[:, ::2].max(1)],
        ),
        *(EXACT, IMAGE),
    ),
    "run-time indices": (
        lambda x, i: [
            with_gradient(lambda x: x[i])(x),
            with_gradient(lambda x: x[i, i[::-1]])(x),
            jax.vmap(lambda row, n: lax.dynamic_slice(row, [n], [3]), (1, 0))(x[:, :5], i),
            [x.at[i].set(x * 2), lax.dynamic_slice(x, [i[0], 1], [2, 3]), nn.one_hot(i, 5)],
            lax.dynamic_update_slice(x, x[:1], [i[4], i[0]]),
        ],
        *(EXACT, whole(5, 6), ROWS),
    ),
    "control": (
        lambda x: [
            with_gradient(lambda x: lax.scan(lambda c, r: (c * r + 1, c), x[0], x)[1])(x),
            lax.fori_loop(0, 3, lambda n, c: c * n + x, x),
            [lax.cond(x[0, 0] > limit, lambda: x + 1, lambda: x * 2) for limit in (-9, 9)],
            with_gradient(jax.checkpoint(lambda x: x * x * x))(x),
            lax.composite(lambda x: x * 3, "tests.triple")(x),
        ],
        *(EXACT, whole(5, 6)),
    ),
    "constants": (
        lambda x: [x * jnp.cbrt(jnp.arange(6.0)), x + jax.random.uniform(jax.random.key(1), (6,))],
        *(FP32, X),
    ),
}


@pytest.fixture(scope="module")
def device():
    with mxu.open("model", mxu.Config(4, 4)) as opened:
        yield opened


@pytest.mark.parametrize("case", CASES)
def test_against_jax(device, case):
    function, tolerance, *arguments = CASES[case]
    ours, theirs = mxu.jit(function, device=device)(*arguments), jax.jit(function)(*arguments)
    assert device.stats.on_host == ()
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    pairs = zip(jax.tree.leaves(ours), jax.tree.leaves_with_path(theirs), strict=True)
    for y, (path, expected) in pairs:
        assert (y.shape, y.dtype) == (expected.shape, expected.dtype), path
        y, expected = (np.asarray(x).astype(np.float64) for x in (y, expected))
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(y, expected, 0, tolerance * scale, err_msg=str(path))


def test_every_operator_claimed_has_a_case():
    text = "".join(jax.jit(f).lower(*arguments).as_text() for f, _, *arguments in CASES.values())
    used = set(re.findall(r"(?:stablehlo|chlo|func)\.(\w+)", text))
    used.add("dot")  # Only XLA writes it, as it does in test_pods.py.
    require_each(SUPPORTED, used, "use it in CASES in tests/frontends/jax/test_operators.py")
