"""torch.compile(backend="mxu") on the model device, against PyTorch itself."""

import numpy as np
import pytest

import mxu
from mxu.frontends.torch import SUPPORTED
from mxu.support.steps import require_each
from tests.support.manual import example, run_snippets
from tests.support.resnet import logits_on, resnet_and_input, resnet_picture

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional


@pytest.fixture
def device():
    torch.compiler.reset()
    torch.manual_seed(0)
    with mxu.open("model", mxu.Config(4, 4)) as opened:
        yield opened


def compiled(model, device, dynamic=None, **options):
    options["device"] = device
    return torch.compile(model, backend="mxu", fullgraph=True, dynamic=dynamic, options=options)


def agree(ours, theirs, tolerance=2e-2):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    scale = theirs.detach().double().nan_to_num(0, 0, 0).abs().max().item()
    torch.testing.assert_close(ours.double(), theirs.double(), rtol=0, atol=tolerance * scale)


def test_every_operator_claimed_agrees_with_pytorch(device, monkeypatch):
    from mxu.frontends.torch import pool_gradients
    from mxu.frontends.torch.operators import BUILDERS
    from tests.support.torch_cases import FUNCTIONS, convolutional

    used = set()
    for name, build in BUILDERS.items():
        spy = lambda *a, name=name, build=build, **k: used.add(name) or build(*a, **k)  # noqa: E731
        monkeypatch.setitem(BUILDERS, name, spy)
    x, i = torch.randn(5, 6), torch.randint(5, (5, 6))
    for function in FUNCTIONS:
        for ours, theirs in zip(compiled(function, device)(x, i), function(x, i), strict=True):
            agree(ours, theirs, 2e-6)
        assert device.stats.on_host == ()
    model, image = convolutional(), torch.randn(2, 4, 11, 10)
    agree(compiled(model, device)(image), model(image))
    used |= set(pool_gradients.BUILDERS)  # test_gradients.py has those.
    require_each(SUPPORTED, used, "use it in FUNCTIONS in tests/support/torch_cases.py")


def test_transposed_convolutions_and_overhanging_pools(device):
    def function(x, w):
        spread = functional.conv_transpose2d(x, w, w[0, :, 0, 0].repeat(2), (2, 3), 1, (1, 0), 2)
        return spread, functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True)

    x, w = torch.randint(4, (1, 4, 6, 5)).float(), torch.randint(4, (4, 3, 3, 2)).float()
    for ours, theirs in zip(compiled(function, device)(x, w), function(x, w), strict=True):
        agree(ours, theirs, 2e-6)


def conversions(x):
    half = x.bfloat16()
    totals = x.sum(dtype=torch.int64), x.cumsum(0, dtype=torch.int32), x.sum(dtype=torch.bool)
    return [*totals, half == 0.1, half > 0.1, half <= x[0], half == x, half != half.flip(0)]


def scalars(x):
    one = x[1]
    places = one.argmax(0), *one.max(0), one.long().cumsum(0), one.any(0), one.sum(0)
    return [*places, one.softmax(0), one.log_softmax(-1), one.var(0, correction=0)]


def norms(x):
    return [functional.normalize(x, dim=0), x.norm(1), torch.cosine_similarity(x, x + 1, 0)]


def infinities(x):
    return [(1 / (x - 1.5)).isinf(), (1 / (x - 1.5)).nan_to_num(posinf=7)]


@pytest.mark.parametrize("function", [conversions, scalars, norms, infinities])
def test_the_corners_of_pytorchs_definitions(device, function):
    x = torch.tensor([0.1, 1.5, 1.75, -0.5, 0.75])
    for ours, theirs in zip(compiled(function, device)(x), function(x), strict=True):
        agree(ours, theirs, 2e-6)


@pytest.mark.parametrize(("norm_first", "fused"), [(False, True), (True, True), (True, False)])
def test_transformer_layer(device, norm_first, fused):
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=fused, norm_first=norm_first).eval()
    x, padding = torch.randn(3, 3, 8), torch.tensor([[0, 0, 1], [0, 1, 1], [0, 0, 0]]).bool()
    with torch.no_grad():
        ours = compiled(model, device)(x, src_key_padding_mask=padding)
        agree(ours, model(x, src_key_padding_mask=padding), 1e-2)


def test_weights_are_sent_once_and_are_never_stale(device, monkeypatch):
    model, x = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64)).eval(), torch.randn(1, 64)
    run, target, sent = compiled(model, device), device._session.target, []
    write, largest = target.write, []
    monkeypatch.setattr(
        target, "write", lambda at, words: sent.append(len(words)) or write(at, words)
    )
    for change in (
        lambda: model[0].weight.data.mul_(-2),
        lambda: model[0].weight.detach().numpy().fill(0.1),
        lambda: model[1].running_mean.add_(3),
        lambda: setattr(model[0], "bias", nn.Parameter(torch.full([64], 9.0))),
    ):
        change()
        sent.clear()
        agree(run(x), model(x))
        largest.append(max(sent))
        sent.clear()
        agree(run(x + 1), model(x + 1))
        assert max(sent) < 64 * 64
    assert min(largest[:2]) >= 64 * 64 > largest[-1]  # A new bias leaves the matrix where it is.


def test_sizes_and_numbers_that_vary(device):
    def function(x, gain):
        return x.view(x.shape[0] * 2, -1) * gain + x.shape[0], x.shape[0] + 1

    run = compiled(function, device, dynamic=True)
    for rows, gain in (2, 0.5), (3, 0.5), (3, 0.25):
        x = torch.randn(rows, 4)
        assert run(x, gain)[1] == rows + 1
        agree(run(x, gain)[0], function(x, gain)[0], 0)


def test_unsupported_operators_are_refused_together_or_run_on_the_host(device):
    def function(x):
        return (x * 2).lgamma().sort().values + (x.long() & 6)

    x = torch.randn(3, 8) * 9
    line = rf"\(test_torch.py:{function.__code__.co_firstlineno + 1}\)"
    listed = f"device: lgamma {line}, sort {line}, bitwise_and of integers {line}; allow_host"
    with pytest.raises(mxu.InputError, match=listed):
        compiled(function, device)(x)
    assert device.stats.cycles == 0
    agree(compiled(function, device, allow_host=True)(x), function(x), 1e-6)
    assert set(device.stats.on_host) == {"lgamma", "sort", "bitwise_and"}


def test_a_view_as_another_dtype_keeps_the_bits_or_is_refused(device):
    def function(x):
        return x.view(torch.float16) * 2, x.view(torch.bfloat16) * 2, x.view(torch.float32) * 2

    x = torch.tensor([1.0, 2.5, -3.0, 4.0], dtype=torch.bfloat16)
    with pytest.raises(mxu.InputError, match="view as another dtype"):
        compiled(function, device)(x)
    on_host = compiled(function, device, allow_host=True)(x)
    for ours, theirs in zip(on_host, function(x), strict=True):
        agree(ours, theirs, 0)


def test_a_product_that_the_user_did_not_write_has_full_precision(device):
    points = torch.zeros(26, 2)
    points[:2] = torch.tensor([[100, 100], [101, 100]])
    assert compiled(lambda x: torch.cdist(x, x), device)(points)[0, 1].round(decimals=5) == 1


@pytest.mark.parametrize(("precision", "square"), [("default", 256**2), ("highest", 257**2)])
def test_the_users_products_have_the_precision_asked_for(device, precision, square):
    def products(x):
        image, zero = x[None, None], x[0] * 0
        return x @ x, functional.linear(x, x, zero), functional.conv2d(image, image)

    outputs = compiled(products, device, precision=precision)(torch.full((1, 1), 257.0))
    assert [y.item() for y in outputs] == [square] * 3


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_resizing_picks_pytorchs_pixels(device, mode):
    def resized(x):
        sizes = [functional.interpolate(x, size, mode=mode) for size in (6, 14, 44, 82)]
        return [*sizes, functional.interpolate(x, scale_factor=2.2, mode=mode)]

    x = torch.arange(20.0)[None, None]
    for ours, theirs in zip(compiled(resized, device)(x), resized(x), strict=True):
        agree(ours, theirs, 0)


def test_integers_are_exact_or_refused(device):
    run = compiled(lambda i: i * i, device)
    assert run(torch.tensor([4095])).item() == 4095**2
    with pytest.raises(mxu.InputError, match="an integer mul overflowed"):
        run(torch.tensor([4097]))
    with pytest.raises(mxu.InputError, match="has integers past 2"):
        run(torch.tensor([2**24 + 1]))


def test_a_graph_break_is_announced(device):
    def function(x):
        return x * 2 if x.sum() > 0 else x

    with pytest.warns(UserWarning, match=r"graph breaks at .*test_torch\.py:\d+, .* on the host"):
        assert torch.compile(function, backend="mxu")(torch.ones(2)).tolist() == [2, 2]


def test_bad_options(device):
    with pytest.raises(mxu.InputError, match="no option is called 'alow_host'"):
        compiled(nn.ReLU(), device, alow_host=True)(torch.ones(1))
    with pytest.raises(mxu.InputError, match="precision must be default, high or highest"):
        compiled(nn.ReLU(), device, precision="fp32")(torch.ones(1))
    with pytest.raises(mxu.InputError, match=r"device must come from mxu\.open"):
        compiled(nn.ReLU(), "rtl")(torch.ones(1))


@pytest.mark.long
def test_resnet_agrees_with_pytorch():
    (model, x), reports = resnet_and_input(), []
    with mxu.open("model", mxu.Config(16, 16)) as device:
        ours, theirs = logits_on(device, model, x, reports.append)[0], model(x)[0].detach().numpy()
    assert ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs) >= 0.999
    # These logits share a large mean, which alone would give a high cosine.
    assert np.corrcoef(ours, theirs)[0, 1] >= 0.999
    assert reports[0].on_host == ()
    assert {"conv1", "layer4.1.conv2", "fc"} <= {layer.name for layer in reports[0].layers}


@pytest.mark.long
def test_the_resnet_example(tmp_path, monkeypatch, capsys):
    model, x = resnet_and_input()
    resnet_picture().save(tmp_path / "picture.png")
    monkeypatch.setattr("sys.argv", ["resnet.py", str(tmp_path / "picture.png")])
    example("resnet").main()
    assert capsys.readouterr().out.startswith(f"ImageNet class {model(x).argmax():3}:")


def test_the_manual(device, in_empty_folder):
    names = run_snippets("use/pytorch.md")
    agree(names["y"], names["model"](names["x"]))
    assert torch.equal(torch.from_numpy(names["again"]), names["y"])
