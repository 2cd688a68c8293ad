"""Ordinary PyTorch training loops on the device, against the same loops without it."""

import copy
import io
import warnings

import pytest

import mxu
from tests.support import fashion
from tests.support.manual import run_snippets

torch = pytest.importorskip("torch")
nn, functional, optim = torch.nn, torch.nn.functional, torch.optim


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def device():
    with mxu.open("model:ulx3s-85f") as opened:
        yield opened


def on(device, **options):
    return lambda f: torch.compile(f, backend="mxu", options={"device": device, **options})


def eagerly(f):
    return f


def agree(ours, theirs, tolerance=1e-4):
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


def test_parameters_and_state_stay_on_the_device_and_are_never_stale(device):
    first = nn.Sequential(nn.Linear(200, 100, bias=False), nn.BatchNorm1d(100), nn.Dropout(0.2))
    x, weight_bytes = torch.randn(4, 200), 4 * 200 * 100

    def trained(compiled):
        torch.manual_seed(1)
        model = copy.deepcopy(first)
        optimizer = optim.Adam(model.parameters(), 1e-3, eps=1e-3)
        run, step, seen = compiled(model), compiled(optimizer.step), []

        def train(steps):
            for _ in range(steps):
                optimizer.zero_grad()
                (run(x) - 1).square().mean().backward()
                step()

        with device.overlap():
            train(10)  # By then its programs have met all the addresses that they will.
            before = device.stats.link_bytes
            train(2)
            cost = (device.stats.link_bytes - before) // 2, device.stats.on_host
        file = io.BytesIO()
        torch.save([model.state_dict(), optimizer.state_dict()["state"]], file)
        seen.append(torch.load(io.BytesIO(file.getvalue())))
        train(1)
        seen += [model[0].weight.sum(), model[0].weight.grad.clone(), model.eval()(x)]
        model.train().load_state_dict(seen[0][0])
        train(1)
        return cost, seen, model.state_dict()

    with warnings.catch_warnings(action="error", category=UserWarning):
        (link_bytes, on_host), *ours = trained(on(device, precision="highest"))
    agree(ours, list(trained(eagerly)[1:]), 1e-3)
    print(f"{link_bytes:,} bytes on the link in each step")
    assert on_host == ("random bits",)
    assert x.nbytes < link_bytes < weight_bytes / 4


@pytest.mark.long
def test_a_model_that_might_be_for_inference_trains_once_backward_is_called(device):
    first, x = nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 2)), torch.randn(3, 2, 4, 6)

    def trained(compiled):
        model, hooked = copy.deepcopy(first), []
        model[0].weight.register_hook(lambda gradient: hooked.append(gradient.sum()))
        model[2].bias.requires_grad_(False)
        optimizer, run = optim.SGD(model.parameters(), 0.1, momentum=0.9), compiled(model)
        for one, other in x:
            optimizer.zero_grad()
            (run(one) * run(other)).sum().backward()
            (run(one).sum() + model[0].weight.square().sum()).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        with torch.no_grad():
            return model.state_dict(), hooked, run(x[0, 0])

    agree(trained(on(device, precision="highest")), trained(eagerly))


OPTIMIZERS = {
    "sgd": lambda w: optim.SGD(w, 0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
    "adamw": lambda w: optim.AdamW(w, 0.1, amsgrad=True),
    "adam, foreach": lambda w: optim.Adam(w, 0.1, foreach=True),
    "rmsprop, its rate a tensor": lambda w: optim.RMSprop(w, torch.tensor(0.1)),
}


@pytest.mark.long
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_compiled_clipping_and_steps_on_a_schedule(device, name, monkeypatch):
    from mxu.frontends.torch import graph

    gradients, specialize, compilations = torch.randn(12, 3, 5), graph.specialize, []
    monkeypatch.setattr(graph, "specialize", lambda *x: compilations.append(1) or specialize(*x))

    def trained(compiled):
        w = nn.Parameter(torch.ones(3, 5))
        optimizer = OPTIMIZERS[name]([w])
        schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, len(gradients))

        @compiled
        def step():
            nn.utils.clip_grad_norm_([w], 1.0)
            optimizer.step()

        for gradient in gradients:
            w.grad = gradient.clone()
            with device.overlap(), warnings.catch_warnings(action="error", category=UserWarning):
                step()
            schedule.step()
        return device.stats, w.detach()

    last, ours = trained(on(device))
    agree(ours, trained(eagerly)[1])
    assert last.cycles and len(compilations) <= 6


@pytest.mark.long
def test_batch_norm_and_dropout_learn_and_drop_without_autograd(device):
    norm = nn.BatchNorm1d(4)
    first, x = nn.Sequential(norm, nn.Dropout(), norm, nn.Dropout1d()), torch.randn(5, 4, 3)

    @torch.no_grad()
    def outcome(compiled):
        torch.manual_seed(1)
        run = compiled(model := copy.deepcopy(first))
        return run(x), run(x + 1), model.state_dict()

    agree(outcome(on(device)), outcome(eagerly))
    assert device.stats.on_host == ("random bits",)


@pytest.mark.long
def test_each_draw_of_noise_is_its_own_and_the_backward_pass_sees_the_same(device):
    def dropped(y):
        return functional.dropout(y.tanh())

    def noisy(w):
        two = torch.randn_like(w) - torch.randn_like(w) + torch.empty_like(w).uniform_()
        return two * w + torch.utils.checkpoint.checkpoint(dropped, w, use_reentrant=False)

    def outcome(compiled):
        torch.manual_seed(1)
        y = compiled(noisy)(w := nn.Parameter(torch.ones(5)))
        return y, torch.tensor(torch.autograd.grad(y.sum(), w)[0].tolist())

    agree(outcome(on(device)), outcome(eagerly))


@pytest.mark.long
def test_what_cannot_have_a_right_gradient_is_refused(device):
    model, x = nn.Linear(4, 2), torch.randn(3, 4)
    with pytest.raises(mxu.InputError, match='"int8" is for inference'):
        on(device, weights="int8")(model)(x).sum().backward()
    with pytest.raises(mxu.InputError, match="no second derivatives"):
        torch.autograd.grad(on(device)(model)(x).sum(), model.weight, create_graph=True)
    y = on(device)(model)(x)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.long
def test_a_cnn_is_as_accurate_as_in_float32():
    steps = 900
    first = nn.Sequential(
        *(nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3), nn.ReLU()),
        *(nn.Flatten(), nn.Dropout(0.25), nn.Linear(800, 10)),
    )

    def accuracy(compiled):
        torch.manual_seed(1)
        model = copy.deepcopy(first)
        optimizer = optim.Adam(model.parameters(), 5e-3)
        schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        run, step = compiled(lambda images: model(images[:, None] / 255)), compiled(optimizer.step)
        for images, labels in fashion.batches(steps, 64):
            optimizer.zero_grad()
            functional.cross_entropy(
                run(torch.tensor(images)), torch.tensor(labels).long()
            ).backward()
            step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            return fashion.accuracy(lambda images: run(torch.tensor(images)).argmax(1).numpy())

    with mxu.open("model", mxu.Config(16, 16)) as device:
        ours, theirs = accuracy(on(device)), accuracy(eagerly)
    print(f"test accuracy: {ours:.2%} on the model device, {theirs:.2%} in float32 PyTorch")
    assert ours > 0.85 and abs(ours - theirs) < 0.01


@pytest.mark.long
def test_the_manual(in_empty_folder):
    pytest.importorskip("flax")
    names = run_snippets("use/training.md")
    assert names["flax_loss"] < 0.2 and names["loss"] < 0.2
    agree(torch.load("net.pt"), names["net"].state_dict(), 0)
