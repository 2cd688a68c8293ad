"""The stored format. Most of this starts from a file of version 1, and needs no onnx."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

import mxu
from mxu.spec.isa.encoding import decode, encode
from mxu.spec.isa.instructions import INSTRUCTION_BYTES, Address, Load, Store
from tests.support.cores import ODD
from tests.support.paths import DATA
from tests.support.stored_models import IDS, VERSION_1, edited, places_in

TABLE, W, B = np.arange(20).reshape(5, 4) - 9, np.arange(12).reshape(4, 3) % 5 - 2, [1, 0, -1]


@pytest.fixture
def device():
    with mxu.open("model") as opened:
        yield opened


@pytest.fixture
def cases():
    pytest.importorskip("onnx")
    from tests.support import onnx_cases

    return onnx_cases


def refusal(path, device):
    with pytest.raises(mxu.InputError) as caught:
        mxu.load(path, device)
    assert str(caught.value).startswith(str(path)) and str(caught.value).isprintable()
    return str(caught.value)


def test_version_1_still_opens(device):
    model = mxu.load(VERSION_1, device)
    for ids in IDS, IDS[:2]:  # It has a bucket of 3.
        y, negated = model.run({"ids": ids})
        np.testing.assert_array_equal(y, np.maximum(TABLE[ids] @ W + B, 0).astype("f"), strict=True)
        np.testing.assert_array_equal(negated, -ids, strict=True)
    assert "dense" in [layer.name for layer in model.profile({"ids": IDS}).layers]


def test_version_1_gives_the_bits_that_it_gave_when_it_was_written():
    """A layer norm, GELU, tanh, and the root and quotient of that day. Never write them again."""
    then = dict(np.load(DATA / "version-1-functions.npz"))
    with mxu.open("model", ODD) as device:
        model = mxu.load(DATA / "version-1-functions.mxu", device)
        results = model.run({"ids": then["ids"]})
    for name, y in zip(model.output_names, results, strict=True):
        assert y.tobytes() == then[name].tobytes(), name


def test_version_1_runs_on_its_core_with_another_bus(device):
    """The boards with DDR3 have one of 64 bits, whatever they had before."""
    wanted = mxu.load(VERSION_1, device).run({"ids": IDS})
    with mxu.open("model", mxu.Config(bus_bits=64, ports=2)) as other:
        np.testing.assert_equal(mxu.load(VERSION_1, other).run({"ids": IDS}), wanted)


def test_version_1_with_a_mask_and_an_operator_on_the_host(cases, device):
    """It sums sin(x) * mask, in a bucket of 4. Never write it again."""
    model = mxu.load(VERSION_1.with_name("version-1-host.mxu"), device)
    (y,) = model.run({"x": [1, 2, 3], "mask": [1, 1, 0]})
    assert y.item() == pytest.approx(1.7507684, abs=2e-7)


def test_loading_needs_no_onnx():
    script = (
        "import sys; sys.modules['onnx'] = None; import mxu; "
        "mxu.load(sys.argv[1], mxu.open('model')).run({'ids': [1]})"
    )
    subprocess.run([sys.executable, "-c", script, VERSION_1], check=True, timeout=120)


def test_a_saved_model_gives_the_same_bits_and_report(cases, tmp_path, device):
    model = mxu.load_onnx(cases.written(tmp_path, cases.classifier()), device)
    with pytest.raises(mxu.InputError, match=r"'ids' is open, \[batch, length\]"):
        model.save(tmp_path / "a.mxu")
    model.save(tmp_path / "a.mxu", {"ids": (2, 5)})
    wanted = model.run(inputs := cases.sentences())
    model.save(tmp_path / "b.mxu")
    mxu.load(tmp_path / "b.mxu", device).save(tmp_path / "c.mxu")
    for name in "abc":
        again = mxu.load(tmp_path / f"{name}.mxu", device)
        for ours, theirs in zip(again.run(inputs), wanted, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
    assert again.profile(inputs).macs == model.profile(inputs).macs
    with pytest.raises(mxu.InputError, match=r"must have the shape \[2, 5\], not \[2, 4\]"):
        again.run(cases.sentences(length=4))


def test_host_operators_and_pinned_inputs_are_saved(cases, tmp_path, device, monkeypatch):
    nodes = [cases.node("Asinh", "x", "a"), cases.node("Reshape", "a,shape")]
    inputs = [cases.declared("x"), cases.declared("shape", int)]
    model = cases.loaded(tmp_path, device, nodes, inputs, allow_host=True)
    wanted = model.run(given := {"x": np.arange(6), "shape": [2, 3]})
    model.save(tmp_path / "a.mxu")
    again = mxu.load(tmp_path / "a.mxu", device)
    assert np.array_equal(again.run(given), wanted)
    with pytest.raises(mxu.InputError, match=r"'shape' as \[2, 3\], not \[3, 2\]"):
        again.run(given | {"shape": [3, 2]})
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(mxu.ToolError, match="pip install"):
        mxu.load(tmp_path / "a.mxu", device)


def test_a_failed_save_leaves_the_old_file(tmp_path, device, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "a.mxu").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(mxu.InputError, match="No space left"):
        mxu.load(VERSION_1, device).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_other_files(tmp_path, device):
    path, data = tmp_path / "a.mxu", VERSION_1.read_bytes()
    assert "no such file" in refusal(path, device)
    for content, message in [
        (data[:-1], "truncated"),
        (data[:100], "truncated"),
        (data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (data.replace(b"dense", b"dunce"), "checksum"),
        (b"\x08\x0a\x12\x07pytorch", "is not a compiled mxu model"),
        (safetensors.numpy.save({"w": W}), "holds tensors, but is not"),
    ]:
        path.write_bytes(content)
        assert message in refusal(path, device)
    assert "version 3 of the format" in refusal(edited(path, lambda *_: None, version="3"), device)
    with mxu.open("model", mxu.Config(rows=4)) as other:
        assert "compiled for rows=8, but the device has rows=4" in refusal(VERSION_1, other)


def moved_transfer(kind, address):
    def change(model, tensors):
        code = tensors[name := model["stages"][-1]["code"]].reshape(-1, INSTRUCTION_BYTES)
        program = [decode(row.tobytes()) for row in code]
        pc = next(pc for pc, i in enumerate(program) if isinstance(i, kind) and i.words > 1)
        constants = len(tensors[model["stages"][-1]["constants"]])
        program[pc] = replace(program[pc], memory=Address(address(constants)))
        tensors[name] = np.frombuffer(encode(program), np.uint8)

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, _: m["stages"][0]["arguments"][0].update(offset=1), "reaches outside slot"),
        (lambda m, _: m["stages"][0]["arguments"][0].update(offset=-1), "out of range"),
        (lambda m, _: m["stages"][0]["arguments"][0].update(slot=99), "before it is filled"),
        (lambda m, _: m["stages"][0]["arguments"][1].update(axes=[[[2**39, 0]]]), "too large"),
        (lambda m, _: m["stages"][0].update(kind="pickle"), "no kind of stage"),
        (lambda m, _: m["stages"][1]["inputs"][0].update(shape=[1]), "wrong size"),
        (lambda m, _: m["outputs"][0]["view"].update(axes=[]), "only part"),
        (lambda m, _: m["inputs"][0].update(shape=[2]), "two shapes differ"),
        (lambda m, _: m.pop("stages"), "malformed"),
        (lambda _, t: t["stage.1.layer_of"].fill(9), "in no layer"),
        (lambda _, t: t["stage.1.code"].fill(0), "opcode 0"),
        (moved_transfer(Load, lambda constants: constants - 1), "outside its segment"),
        (moved_transfer(Store, lambda _: 0), "writes over weights"),
    ],
)
def test_a_wrong_description_is_refused(change, message, tmp_path, device):
    assert message in refusal(edited(tmp_path / "a.mxu", change), device)


def test_any_changed_value_gives_a_result_or_one_line(tmp_path, device):
    rng, refused = np.random.default_rng(0), 0
    values = [0, 1, 2, 7, 2**31, -1, 1.5, True, None, "x", [], [[]], {}]

    def change(model, _):
        places = list(places_in(model))
        container, key = places[rng.integers(len(places))]
        container[key] = values[rng.integers(len(values))]

    for _ in range(400):
        try:
            mxu.load(edited(tmp_path / "a.mxu", change), device).profile({"ids": IDS})
        except mxu.InputError as error:
            refused += 1
            assert str(error).isprintable()
    assert refused > 200
