"""No command loses a file: not to a full disk, and not by writing over what it reads."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import mxu
from mxu.files import save_arrays, write_together
from mxu_hw import Mxu, verilog
from tests.support.commands import command
from tests.support.disk import files_of_at_most

RUN = "run m.onnx --input x=d.npz:a"
MATMUL = "matmul d.npz:a d.npz:w --device model"
SWEEP = "sweep layers.csv --jobs 1"


def save_model(output="y"):
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [30, 30]) for n in ("x", output))
    w = numpy_helper.from_array(np.eye(30, dtype=np.float32), "w")
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], [output])], "g", [x], [y], [w]
    )
    onnx.save(helper.make_model(graph), "m.onnx", save_as_external_data=True, location="m.data")


@pytest.fixture(autouse=True)
def inputs(in_empty_folder):
    np.savez("d.npz", a=np.ones((30, 30), np.float32), w=np.eye(30, dtype=np.float32))
    Path("layers.csv").write_text("M,N,K\n4,4,4\n")
    Path("p.s").write_text("begin\nend\n")
    save_model()
    assert command("compile m.onnx -o m.mxu")[0] == 0


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(line, message, size_limit=1 << 30):
    before = contents()
    with files_of_at_most(size_limit):
        status, out, error = command(line)
    assert (status, out, error.count("\n")) == (1, "", 1) and message in error
    assert contents() == before


@pytest.mark.parametrize("name", ["y.npy", "y.npz", "y.safetensors", "y.csv"])
def test_a_full_disk_keeps_the_old_result(name):
    assert command(f"{MATMUL} -o {name}")[0] == 0
    Path(name).write_text("old")
    assert_refused(f"{MATMUL} -o {name}", f"{name}: cannot write it: File too large", 1024)


@pytest.mark.parametrize(
    "line",
    [
        f"{MATMUL} --timeline t.json",
        f"{RUN} -o y.npy",
        f"{RUN} --plot r.png",
        f"{RUN} --plot r.pdf",
        f"{SWEEP} --plot s.svg",
        f"{SWEEP} -o s.csv",
        "compile m.onnx -o n.mxu",
        "embed m.mxu -o m.h",
        "asm p.s -o p.bin",
        "explain --rows 1 --cols 1 -o e.html",
    ],
)
def test_a_disk_that_fills_at_the_very_end(line):
    output = Path(line.split()[-1])
    if output.suffix in (".png", ".pdf", ".svg"):
        pytest.importorskip("matplotlib")
    assert command(line)[0] == 0
    size = output.stat().st_size
    output.write_text("old")
    assert_refused(line, f"{output}: cannot write it", size - 20)


def test_an_export_is_replaced_whole_or_not_at_all():
    line = "verilog --rows 1 --cols 1 -o rtl"
    assert command(line)[0] == 0
    for path in Path("rtl").iterdir():
        path.write_text("old")
    before = contents()
    for sizes in (5, 2000), (2000, 5):
        new = {Path("rtl/mxu.v"): bytes(sizes[0]), Path("rtl/mxu.h"): bytes(sizes[1])}
        with pytest.raises(mxu.InputError, match="cannot write it"), files_of_at_most(1024):
            write_together(new)
    assert contents() == before
    Path("rtl/mxu.ys").unlink()
    Path("rtl/mxu.ys").mkdir()
    assert_refused(line, "mxu.ys: is a folder")
    Path("rtl/mxu.ys").rmdir()
    Path("rtl/mxu.ys").symlink_to("mxu.v")
    assert_refused(line, "is also an input or an output")


def test_verilog_that_yosys_cut_short_is_refused(monkeypatch, tmp_path):
    """On a full disk, yosys leaves part of its output and exits with 0."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(
        verilog, "run_tool", lambda *_, cwd, **__: (cwd / "design.v").write_text("module mxu(cl")
    )
    with pytest.raises(mxu.ToolError, match="cut short"):
        verilog.to_verilog(Mxu(mxu.Config(1, 1)))


@pytest.mark.parametrize(
    ("line", "source"),
    [
        (f"{MATMUL} -o", "d.npz"),
        (f"{MATMUL} -c layers.csv -o", "layers.csv"),
        (f"{MATMUL} --timeline", "d.npz"),
        (f"{RUN} -o", "d.npz"),
        (f"{RUN} --timeline", "m.data"),
        ("run m.mxu --input x=d.npz:a --timeline", "m.mxu"),
        ("compile m.onnx -o", "m.onnx"),
        ("compile m.onnx -o", "m.data"),
        ("compile m.onnx --input x=d.npz:a -o", "d.npz"),
        ("embed m.mxu -o", "m.mxu"),
        ("asm p.s -o", "p.s"),
        (f"{SWEEP} --layers", "layers.csv"),
        ("sweep m.onnx -o", "m.data"),
        ("sweep m.mxu -o", "m.mxu"),
        ("explain --a d.npz:a[:2,:2] --w d.npz:w[:2,:2] -o", "d.npz"),
    ],
)
def test_an_output_is_never_an_input(line, source):
    os.link(source, f"hard-{source}")
    Path(f"soft-{source}").symlink_to(source)
    for name in source, f"hard-{source}", f"soft-{source}":
        assert_refused(f"{line} {name}", f"{name}: is also an input")


@pytest.mark.parametrize(
    "line",
    [f"{MATMUL} -o y.csv --timeline", f"{RUN} -o y.csv --timeline", f"{SWEEP} -o y.csv --layers"],
)
def test_two_outputs_are_never_one_file(line):
    Path("soft.csv").symlink_to("y.csv")
    assert_refused(f"{line} soft.csv", "is also an input or an output")
    Path("y.csv").write_text("old")
    os.link("y.csv", "hard.csv")
    assert_refused(f"{line} hard.csv", "is also an input or an output")


def test_a_simulation_does_not_clear_away_its_own_matrices():
    folder = Path("build/sim/2x2-fused-icarus/matrices")
    folder.mkdir(parents=True)
    Path("d.npz").rename(job := folder / "job0.npz")
    assert_refused(f"sim --rows 2 --cols 2 --a {job}:a --w {job}:w", "folder that this run empties")


@pytest.mark.parametrize("source", ["m.onnx", "m.data"])
def test_the_library_keeps_a_models_files(source):
    before = contents()
    with mxu.open("model") as device:
        with pytest.raises(mxu.InputError, match="also an input"), device.timeline(source):
            model = mxu.load_onnx("m.onnx", device)
        with pytest.raises(mxu.InputError, match="also an input"), device.timeline(source):
            pytest.fail("it must be refused before the work")
        with pytest.raises(mxu.InputError, match="also an input"):
            model.save(source)
        Path("r.png").symlink_to(source)
        with pytest.raises(mxu.InputError, match="also an input"):
            model.profile({"x": np.ones((30, 30))}).plot("r.png")
        Path("r.png").unlink()
        mxu.load("m.mxu", device).save("m.mxu")
    assert contents().keys() == before.keys() and contents()[Path(source)] == before[Path(source)]


def test_a_reserved_name():
    Path("m.data").unlink()
    save_model("__metadata__")
    assert_refused(f"{RUN} -o y.safetensors", "reserves the name '__metadata__'")
    assert command(f"{RUN} -o y.npz")[0] == 0
    with np.load("y.npz") as saved:
        assert saved["__metadata__"].tolist() == [[1] * 30] * 30
    for names in ["y", "y.npy"], ["y\0z"]:
        with pytest.raises(mxu.InputError, match="reserves the name"):
            save_arrays(Path("z.npz"), dict.fromkeys(names, np.ones(1)))


def test_a_pod_writes_no_timeline_over_a_model_of_its_cores():
    before = Path("m.onnx").read_bytes()
    with mxu.open_pod("model", 2) as pod:
        mxu.load_onnx("m.onnx", pod.cores[1])
        with pytest.raises(mxu.InputError, match="also an input"), pod.timeline("m.onnx"):
            pass
    assert Path("m.onnx").read_bytes() == before
