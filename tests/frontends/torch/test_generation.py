"""A tiny Llama generates, with a cache that grows and with one of a fixed size."""

import pytest

import mxu
from mxu.runtime import compile_cache
from tests.support.board_rig import virtual_board  # noqa: F401
from tests.support.cores import SMALL

torch = pytest.importorskip("torch")
llama = pytest.importorskip("tests.support.llama")


@pytest.fixture(autouse=True)
def compilations(monkeypatch):
    torch.compiler.reset()
    torch.manual_seed(0)
    made, make = [], compile_cache.Compiled
    monkeypatch.setattr(compile_cache, "Compiled", lambda *args: made.append(1) or make(*args))
    return made


def decoded(model, device, caches, text, prompt):
    """Each step's stats, having checked its logits against PyTorch's."""
    theirs = llama.steps(model, model.caches(), text, prompt)
    for ours in llama.steps(llama.compiled(model, device), caches, text, prompt):
        torch.testing.assert_close(ours, next(theirs), atol=0.03, rtol=0)
        yield device.stats


@pytest.mark.parametrize(
    ("size", "fused"),
    [
        (None, True),
        (96, False),
        pytest.param(None, False, marks=pytest.mark.long),
        pytest.param(96, True, marks=pytest.mark.long),
    ],
)
def test_one_program_serves_every_length_and_its_work_follows_that(
    size, fused, compilations, monkeypatch
):
    monkeypatch.setattr("mxu.frontends.torch.aten._FEWEST_REPEATS", 0)  # As for many layers.
    model, text = llama.Llama(fused=fused), torch.randint(llama.WORDS, (1, 36))
    with mxu.open("model", SMALL) as device:
        caches = model.caches(size)
        _, *stats = decoded(model, device, caches, text, 29)
        assert len(compilations) == 2
        assert [x.macs - stats[0].macs for x in stats] == [0] * 3 + [2 * 32 * 16] * 4
        assert len({x.memory_bytes for x in stats[1:]}) == 1
        assert type(caches[0].keys).__name__ == "Resident"
    expected = model.caches(size)
    list(llama.steps(model, expected, text, 36))
    torch.testing.assert_close(caches[0].keys, expected[0].keys, atol=0.03, rtol=0)


def attending(cache, x):
    cache = torch.cat([cache, x], 1)
    return cache, (x @ cache.mT).softmax(-1) @ cache


def test_a_cache_may_branch_be_cut_and_outgrow_its_room(compilations, monkeypatch):
    monkeypatch.setattr("mxu.frontends.torch.caches._LEAST_CAPACITY", 8)
    x = torch.randn(9, 2, 1, 4)
    with mxu.open("model", SMALL) as device:
        run = torch.compile(attending, backend="mxu", options={"device": device})

        def both(caches, x):
            (ours, y), (theirs, expected) = run(caches[0], x), attending(caches[1], x)
            torch.testing.assert_close(y, expected, atol=0.03, rtol=0)
            return ours, theirs

        trunk = [torch.randn(2, 3, 4)] * 2
        trunk = both(both(trunk, x[0]), x[1])
        left, right = both(trunk, x[2]), both(trunk, x[3])
        assert len(compilations) == 2
        left = both(both(both(left, x[4]), x[5]), x[6])
        assert len(compilations) == 3
        cut = both([cache[:, :-2].clone() for cache in right], x[7])
        for ours, theirs in trunk, left, right, cut:
            assert torch.equal(ours, theirs)


def test_an_operator_that_padding_would_reach_gives_exact_programs():
    def averaging(cache, x):
        cache = torch.cat([cache, x], 1)
        return cache, cache.mean(1).softmax(-1)

    cache, x = torch.ones(2, 3, 4), torch.randn(2, 1, 4)
    with mxu.open("model", SMALL) as device:
        run = torch.compile(averaging, backend="mxu", options={"device": device})
        for _ in range(3):
            expected = averaging(cache, x)[1]
            cache, y = run(cache, x)
            torch.testing.assert_close(y, expected)


def test_a_prompt_past_the_cache_and_a_model_past_the_memory_are_refused_before_any_work():
    model, text = llama.Llama(), torch.randint(llama.WORDS, (1, 9))
    with mxu.open("model", SMALL, memory=mxu.Memory(size=4096)) as device:
        with pytest.raises(mxu.InputError, match="9 items do not fit a cache of 8"):
            next(decoded(model, device, model.caches(8), text, 9))
        with pytest.raises(mxu.InputError, match=r"needs [\d,]+ bytes, .* memory has 4,096"):
            next(decoded(model, device, model.caches(), text, 9))
        assert device.stats.cycles == 0


@pytest.mark.long
@pytest.mark.parametrize("name", ["rtl", "virtual board"])
def test_the_hardware_generates_the_models_bits(name, request):
    model, prompt = llama.Llama(), torch.randint(llama.WORDS, (1, 30))

    @torch.no_grad()
    def generated(device):
        forward, caches = llama.compiled(model, device, weights="int8"), model.caches()
        logits = [forward(prompt, caches)]
        for _ in range(4):
            logits.append(forward(logits[-1].argmax(-1, keepdim=True), caches))
        return torch.stack(logits).view(torch.int32)

    place = ("rtl", SMALL) if name == "rtl" else (request.getfixturevalue("virtual_board")(),)
    with mxu.open(*place) as hardware, mxu.open("model", hardware.config) as software:
        assert torch.equal(generated(hardware), generated(software))
        assert hardware.stats.macs == software.stats.macs


class Talker(torch.nn.Module):
    """As in `transformers`, its `generate` calls the model itself, and its encoder directly."""

    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = torch.nn.Linear(4, 3), torch.nn.Linear(3, 3)

    def forward(self, x):
        return self.decoder(x)

    @torch.no_grad()
    def generate(self, x):
        return self.forward(self(self.encoder(x)))


class Streamer(Talker):
    @torch.no_grad()
    def generate(self, x):
        yield from super().generate(x)


@pytest.mark.parametrize("kind", [Talker, Streamer])
def test_a_compiled_models_generate_runs_on_the_device_and_the_originals_does_not(kind):
    model, x = kind(), torch.randn(1, 4)
    expected = [*model.generate(x)]
    with mxu.open("model", SMALL) as device:
        compiled = llama.compiled(model, device)
        with device.overlap():
            ours = [*compiled.generate(x)]
        assert device.stats.macs == 4 * 3 + 2 * 3 * 3
        with pytest.raises(TypeError):
            [*compiled.generate()]
        torch.testing.assert_close([*model.generate(x)], expected, atol=0, rtol=0)
    torch.testing.assert_close(ours, expected, atol=0.02, rtol=0)
    assert not any("forward" in vars(module) for module in model.modules())


def test_a_model_compiled_for_another_backend_is_left_alone():
    torch.compile(Talker(), backend="mxu")
    compiled = torch.compile(model := Talker(), backend="eager")
    assert type(compiled) is torch._dynamo.OptimizedModule
    assert compiled.generate == model.generate
