"""Hugging Face's `generate`, on models from huggingface.co and on a tiny random Llama."""

import pytest

import mxu
from mxu.runtime import compile_cache
from tests.support.manual import example, run_snippets

pytestmark = pytest.mark.long
torch = pytest.importorskip("torch")
SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"


@pytest.fixture(autouse=True)
def _fresh_compiler():
    pytest.importorskip("transformers")
    torch.compiler.reset()
    torch.manual_seed(0)


def generated(name, where, **settings):
    from tests.support import language

    with mxu.open(where) as device:
        return language.generated(name, device, **settings), device.memory


def tiny_llama(words):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(vocab_size=words, initializer_range=0.3, pad_token_id=0, **sizes, **heads)
    return LlamaForCausalLM(config).eval()


@pytest.mark.parametrize("cache", [None, "static"])
@pytest.mark.parametrize("name", [GPT2, SMOL])
def test_100_tokens_take_few_compilations_and_flat_memory_and_are_pytorchs(name, cache):
    run, _ = generated(name, "model", cache=cache)
    third, last = run.tokens[2], run.tokens[-1]
    assert last.compilations <= 3
    assert last.stats.memory_bytes == third.stats.memory_bytes
    assert last.stats.macs > third.stats.macs
    assert run.agreement >= 0.98 - 1e-6


@pytest.mark.parametrize(("weights", "least"), [("bf16", 0.98), ("int8", 0.95)])
def test_smollm2s_top_token_and_perplexity_are_pytorchs(weights, least):
    from tests.support.language import at_once

    with mxu.open("model", mxu.Config(16, 16, scratchpad_kib=1024)) as device:
        run = at_once(SMOL, device, weights)
    ours, theirs = run.perplexity(run.ours), run.perplexity(run.theirs)
    print(f"{run.agreement:.1%} of {len(run.tokens)}; perplexity {ours:.3f} to {theirs:.3f}")
    assert run.agreement >= least
    assert ours == pytest.approx(theirs, rel=0.01)


def test_the_ecpix5_decodes_int8_weights_at_its_memorys_pace():
    run, memory = generated(SMOL, "model:ecpix5-85f", weights="int8", dtype="bfloat16")
    stats = run.tokens[-1].stats
    assert 1 / (stats.seconds + stats.link_seconds) >= 4.5
    moved = stats.counters["bytes_read"] + stats.counters["bytes_written"]
    assert moved / stats.cycles >= 0.9 * memory.bytes_per_cycle


@pytest.mark.parametrize("settings", [{}, {"cache_implementation": "static"}, {"num_beams": 2}])
def test_a_padded_batch_and_beams_get_pytorchs_logits(settings):
    model, ids = tiny_llama(40), torch.tensor([[0, 0, 5, 6], [7, 8, 9, 10]])
    settings = {"max_new_tokens": 4, "attention_mask": (ids > 0).long(), **settings}
    settings |= {"output_logits": True, "return_dict_in_generate": True, "eos_token_id": None}
    theirs = model.generate(ids, **settings)
    with mxu.open("model") as device:
        model.compile(backend="mxu", fullgraph=True, options={"device": device})
        ours = model.generate(ids, **settings)
        assert device.stats.macs
    torch.testing.assert_close(ours.logits, theirs.logits, atol=0.1, rtol=0)


def test_a_compiled_models_generate_takes_two_programs(monkeypatch):
    made, make = [], compile_cache.Compiled
    monkeypatch.setattr(compile_cache, "Compiled", lambda *args: made.append(1) or make(*args))
    model, ids = tiny_llama(40), torch.tensor([[7, 8, 9, 10]])
    settings = {"max_new_tokens": 6, "output_logits": True, "return_dict_in_generate": True}
    theirs = model.generate(ids, eos_token_id=None, **settings)
    with mxu.open("model") as device:
        compiled = torch.compile(model, backend="mxu", fullgraph=True, options={"device": device})
        ours = compiled.generate(ids, eos_token_id=None, **settings)
        assert device.stats.macs and len(made) == 2
    torch.testing.assert_close(ours.logits, theirs.logits, atol=0.1, rtol=0)


def test_the_chat_example_takes_a_folder(tmp_path, monkeypatch, capsys):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    tokenizer.save_pretrained(tmp_path)
    tiny_llama(len(tokenizer)).save_pretrained(tmp_path)
    line = [
        "chat.py",
        "Hello",
        "--model",
        str(tmp_path),
        "--device",
        "model:ecpix5-85f",
        "--tokens",
    ]
    monkeypatch.setattr("sys.argv", [*line, "4"])
    example("chat").main()
    assert capsys.readouterr().out.endswith(" tokens a second, modelled on the board\n")
    monkeypatch.setattr("sys.argv", [*line, "5000"])
    with pytest.raises(SystemExit):
        example("chat").main()
    assert "5,000 more do not suit a model of 2,048" in capsys.readouterr().err


def test_the_manual():
    pytest.importorskip("jax")
    names = run_snippets("use/language-models.md")
    assert names["tokens"].shape == (1, 10)
    assert names["work"][-1] == 2 * names["work"][0]
