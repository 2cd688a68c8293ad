"""What `mxu.jit` takes, gives, refuses and reports."""

import functools
import subprocess
import sys

import numpy as np
import pytest

import mxu
from mxu.runtime.compile_cache import RecompileWarning
from tests.support.manual import run_snippets

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

X = np.arange(12, dtype=np.float32).reshape(3, 4) - 5


@pytest.fixture
def device():
    with mxu.open("model", mxu.Config(4, 4)) as opened:
        yield opened


def same(ours, theirs):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for y, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_array_equal(np.asarray(y), np.asarray(expected), strict=True)


def test_importing_mxu_imports_no_framework():
    script = "import sys, mxu, mxu.frontends.torch; print({'jax', 'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_pytrees_keywords_and_every_kind_of_argument(device):
    def function(tree, unused, *, gain):
        y = tree["a"] * gain + tree["b"][0].T
        half = tree["b"][1] * gain
        return {"y": y, "rest": (y > 0, y.argmax(0), None, half, jnp.ones(2), tree["a"], 3)}

    def arguments(b):
        return {"a": X.astype(np.float64), "b": [b, jnp.asarray(X, jnp.bfloat16)]}, True

    ours = functools.partial(mxu.jit, device=device)(function)
    for b in X.T, device.array(X.T), device.array(X).T:
        result = ours(*arguments(b), gain=0.5)
        same(result, jax.jit(function)(*arguments(X.T), gain=0.5))
    on_device = [isinstance(y, mxu.Array) for y in jax.tree.leaves(result)]
    assert on_device == [False, False, True, True, True, False, True]


def test_results_fed_back_never_leave_the_device(device, monkeypatch):
    step = mxu.jit(lambda w: w - jax.grad(lambda w: (w * w).sum())(w) / 4, device=device)
    w = device.array(np.ones((64, 64)))
    with monkeypatch.context() as patch:
        target, write = device._session.target, device._session.target.write
        patch.setattr(target, "read", lambda *_: pytest.fail("something was read back"))
        sent = []
        patch.setattr(
            target, "write", lambda at, words: sent.append(len(words)) or write(at, words)
        )
        w = step(step(step(w)))
    assert sum(sent) < w.size
    same(w, np.full((64, 64), 1 / 8, np.float32))


def test_compiling_once_for_each_shape_and_static_value(device):
    traces = []

    def power(x, n):
        traces.append(n)
        return x**n

    function = mxu.jit(power, device=device, static_argnums=1)
    for n in 2, 3, 2:
        same(function(X, n), X**n)
    assert traces == [2, 3]
    with pytest.warns(RecompileWarning, match=r"power .* argument 0 went from float32\[3\] to"):
        for size in range(1, 5):
            function(X[0, :size], 2)


def mixed(x, i):
    y = lax.while_loop(lambda y: y.sum() < 500, lambda y: y + abs(x), x)
    return jnp.sort(jnp.cbrt(x * 0) - y) * 2, i & 6


def test_unsupported_operators_are_refused_together(device):
    loop, rest = (rf"\(test_jax.py:{mixed.__code__.co_firstlineno + n}\)" for n in (1, 2))
    listed = f"at run time {loop}, cbrt {rest}, sort {rest}, and of int32 {rest}; allow_host"
    jax.jit(jnp.sort)(X)  # JAX keeps this trace, and with it this line.
    with pytest.raises(mxu.InputError, match=listed):
        mxu.jit(mixed, device=device)(X, np.int32([7, 13]))
    assert device.stats.cycles == 0


def test_only_the_products_that_the_user_wrote_round_to_bf16(device):
    def products(x):
        row, patches = x[0], lax.conv_general_dilated_patches(x[None], (1,), (1,), "VALID")
        written = (x @ x.T)[0, 0], jnp.convolve(row, row)[0], jnp.einsum("i,i", row, row)
        return *written, jnp.cov(row), jnp.polymul(row, row)[0], patches[0, 0, 0]

    outputs = mxu.jit(products, device=device)(np.float32([[257, -257]]))
    assert [float(y.numpy()) for y in outputs] == [2**17, 2**16, 2**17, 2 * 257**2, 257**2, 257]
    assert "HIGHEST" not in jax.jit(jnp.cov).lower(np.float32([257, -257])).as_text()


def test_they_run_on_the_host_if_allowed(device):
    i = np.int32([7, 2**30 + 5])
    same(mxu.jit(mixed, device=device, allow_host=True)(X, i), jax.jit(mixed)(X, i))
    assert set(device.stats.on_host) == {"while", "cbrt", "sort", "and"}


def test_a_large_table_is_read_and_added_to_on_the_core(device):
    table, tokens = np.arange(64_000, dtype=np.float32).reshape(-1, 64) % 7, np.int32([999, 3] * 4)
    function = jax.value_and_grad(lambda table, tokens: (table[tokens] ** 2).sum())
    same(mxu.jit(function, device=device)(table, tokens), function(table, tokens))
    assert device.stats.on_host == ()


@pytest.mark.parametrize(
    ("function", "good", "bad", "message"),
    [
        (lambda i: i * i, np.int32(4095), np.int32(4097), "multiply overflowed"),
        (lambda i: i + i, np.int8(-64), np.int8(64), "add overflowed"),
        (lambda i: i.sum(), np.int32([2**22] * 3), np.int32([2**23, 2**23, 1]), "reduce overf"),
        (jnp.cumsum, np.int32([-5, 5, 5]), np.int32([-1, 1, 1]) * (2**24 - 1), "window overf"),
        (lambda i: lax.div(9, i), np.int32(2), np.int32(0), "divide overflowed"),
        (lambda i: lax.rem(i, 60), np.int32(2**24), np.int32(1_700_000_000), "remainder overf"),
        (jnp.uint8, np.float32(255.5), np.float32(-3), "convert overflowed"),
        (lambda i: i == 5, np.int32(2**24), np.int32(2**24 + 1), "argument 0 has integers past"),
        (lambda i: i < 0, np.int64(-1), np.int64(2**31), "do not fit JAX's int32"),
    ],
)
def test_integers_are_exact_or_refused(device, function, good, bad, message):
    ours = mxu.jit(function, device=device)
    same(ours(good), jax.jit(function)(good))
    with pytest.raises(mxu.InputError, match=message):
        ours(bad)


def test_large_integers_pass_by_the_device(device):
    def function(i):
        return i, i.astype(jnp.float32), i.astype(jnp.bfloat16), jnp.int32(2**30) + 1

    i = np.int32([2**30 + 1])
    same(mxu.jit(function, device=device)(i), jax.jit(function)(i))


def test_the_report_names_scopes_and_products(device):
    def loss(w):
        with jax.named_scope("first"):
            y = jax.nn.relu(X @ w)
        return jax.nn.softmax(y @ w)[0, 0]

    function = mxu.jit(jax.grad(loss), device=device)
    report = function.profile(np.eye(4))
    products = {layer.name: layer.macs for layer in report.layers if layer.macs}
    assert [*products.values()] == [3 * 4 * 4] * 5
    assert {"first", "first (gradient)", "dot_general 1", "dot_general 2 (gradient)"} < {*products}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda jit: jit(3), "needs a function"),
        (lambda jit: jit(abs, device="model"), "device must come from mxu.open"),
        (lambda jit: jit(abs, static_argnums=[0.5]), "static_argnums must be whole"),
        (lambda jit: jit(abs, static_argnums=0)([1]), "static argument 0 must be hashable"),
        (lambda jit: jit(abs)({"w": "text"}), r"argument 0\['w'\] must be an array"),
        (lambda jit: jax.grad(jit(abs))(1.0), "must be outermost"),
        (lambda jit: jit(abs)(mxu.open("model").array(X)), "on another device"),
        (lambda jit: jit(abs)(X.astype(np.complex64)), "abs of complex64"),
        (lambda jit: jit(lambda i: i @ i)(np.int32([1])), "dot_general of integers"),
        (lambda jit: jit(lambda x: jax.debug.print("{}", x))(X), "side effects"),
        (lambda jit: jit(lambda x: jax.pure_callback(abs, x, x), allow_host=True)(X), r"Python\)$"),
        (lambda jit: jit(lambda x: lax.fori_loop(0, 10**7, lambda *a: a[1] * 2, x))(X), "too long"),
    ],
)
def test_bad_input_gets_one_line(device, call, message):
    with pytest.raises(mxu.InputError, match=message) as raised:
        call(functools.partial(mxu.jit, device=device))
    assert "\n" not in str(raised.value)


def test_the_manual(in_empty_folder):
    names = run_snippets("use/jax.md")
    np.testing.assert_allclose(names["fitted"], names["true"], atol=0.02)
    np.testing.assert_allclose(names["y"], names["x"] @ names["true"], atol=0.2)
