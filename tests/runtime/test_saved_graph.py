"""Files of version 2, which hold a graph. These need no framework."""

import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open

import mxu
from mxu.runtime.stored.nodes import OPERATIONS
from mxu.support.steps import require_each
from mxu_cli.main import main
from tests.support.cores import SMALL
from tests.support.paths import ROOT
from tests.support.stored_models import GRAPH_INPUTS, VERSION_1, edited, graph_model, places_in


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "graph.mxu"
    with mxu.open("model", SMALL, memory=mxu.Memory(bytes_per_cycle=2, latency=7)) as device:
        graph_model(device).save(path)
    return path


def results(path, config=None, memory=None):
    with mxu.open("model", config, memory=memory) as device:
        return [y.tobytes() for y in mxu.load(path, device).run(GRAPH_INPUTS)]


def contents(path):
    with safe_open(path, "numpy") as file:
        return file.metadata(), {name: file.get_tensor(name) for name in set(file.keys())}


def test_it_runs_on_any_core_and_only_rows_and_arithmetic_matter(saved):
    wide = mxu.Config(SMALL.rows, 16, accumulator_depth=8)
    assert results(saved, wide, mxu.Memory(bytes_per_cycle=1)) == results(saved, SMALL)
    for config in SMALL, mxu.Config(3, 5, "ieee"):
        with mxu.open("model", config) as device:
            wanted = graph_model(device).run(GRAPH_INPUTS)
        assert results(saved, config) == [y.tobytes() for y in wanted]


def test_a_weight_is_kept_once_and_as_the_device_holds_it(saved):
    matrices = [x for x in contents(saved)[1].values() if x.size == 36]
    assert [x.dtype.name for x in matrices] == ["bfloat16"]


def test_the_manual_names_every_operation():
    page = (ROOT / "docs/reference/model-format.md").read_text()
    named = [name for name in OPERATIONS if f"`{name}`" in page]
    require_each(OPERATIONS, named, "list it in docs/reference/model-format.md")


@pytest.mark.parametrize("name", ["version-1.mxu", "version-1-mean.mxu"])
def test_version_1_is_saved_again_as_it_was(name, tmp_path):
    with mxu.open("model") as device:
        mxu.load(VERSION_1.with_name(name), device).save(tmp_path / name)
    np.testing.assert_equal(contents(tmp_path / name), contents(VERSION_1.with_name(name)))


def test_the_commands_default_to_what_it_was_saved_for(saved, tmp_path, monkeypatch, capsys):
    def run(*flags):
        inputs = [f"--input={name}=in.npz:{name}" for name in GRAPH_INPUTS]
        assert main(["run", str(saved), *inputs, "--json", "--report", *flags]) == 0
        report = json.loads(capsys.readouterr().out)["report"]
        return mxu.Config(**report["config"]), report["bytes_per_cycle"]

    monkeypatch.chdir(tmp_path)
    np.savez("in.npz", **GRAPH_INPUTS)
    assert run() == (SMALL, 2)
    assert run("--arithmetic=ieee") == (replace(SMALL, arithmetic="ieee"), 2)
    with mxu.open("model:ulx3s-85f") as board:
        assert run("--device=model:ulx3s-85f") == (board.config, board.memory.bytes_per_cycle)
    with mxu.open("model") as device:
        graph_model(device).save(saved := tmp_path / "usual.mxu")
    assert run("--rows=16", "--cols=16") == (mxu.Config(16, 16), 32)


def first(model, op):
    return next(node for node in model["nodes"] if node["op"] == op)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, _: first(m, "matmul")["operands"][0].update(node=999), "before it is made"),
        (lambda m, _: first(m, "matmul")["operands"][0].update(offset=99), "reaches outside"),
        (lambda m, _: first(m, "matmul").update(op="pickle"), "malformed"),
        (lambda m, _: first(m, "host").update(size=1), "a call's nodes differ"),
        (lambda m, _: first(m, "host")["value"].update(kind="pickle"), "no kind of"),
        (lambda m, _: first(m, "offset")["value"].update(limit=99), "reaches outside"),
        (lambda m, _: first(m, "assemble")["value"][0].update(offset=1), "cover"),
        (lambda m, _: first(m, "row_max")["operands"][0]["axes"][1].clear(), "do not suit"),
        (lambda m, _: first(m, "offset")["operands"][1].update(node=2), "index is a constant"),
        (lambda m, _: m["outputs"][0].update(echoed=True), "echoes no input"),
        (lambda m, _: m["inputs"][0].update(shape=[7]), "two shapes differ"),
        (lambda m, _: m["memory"].update(latency=0), "corrupt"),
    ],
)
def test_a_wrong_description_is_refused(change, message, saved, tmp_path):
    with pytest.raises(mxu.InputError, match=message):
        results(edited(tmp_path / "a.mxu", change, saved))


@pytest.mark.parametrize("count", [150, pytest.param(4000, marks=pytest.mark.long)])
def test_any_changed_value_gives_a_result_or_one_line(count, saved, tmp_path):
    rng, refused = np.random.default_rng(count), 0
    numbers = [0, 1, 2, 3, 6, 12, 2**31, 2**39]
    others = [-1, 1.5, True, None, [], [[]], {}, "bfloat16", "int8", "bool", "constant.0"]

    def change(model, _):
        places = list(places_in(model))
        container, key = places[rng.integers(len(places))]
        values = {int: numbers, str: [*OPERATIONS] if key == "op" else others}
        values = values.get(type(container[key]), others) if rng.random() < 0.8 else others
        container[key] = values[rng.integers(len(values))]

    with mxu.open("model", SMALL, memory=mxu.Memory(size=1 << 20)) as device:
        for _ in range(count):
            try:
                mxu.load(edited(tmp_path / "a.mxu", change, saved), device).profile(GRAPH_INPUTS)
            except mxu.InputError as error:
                refused += 1
                assert str(error).isprintable()
    assert count // 2 < refused < count
