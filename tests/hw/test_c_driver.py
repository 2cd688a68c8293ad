"""The C driver, compiled as C99, runs a saved model on the Verilated core."""

import ctypes
import mmap
import re
import tempfile
from contextlib import chdir

import numpy as np
import pytest

import mxu
from mxu.spec.formats import BFLOAT16, to_bf16
from mxu.spec.isa.registers import PAGE_BYTES, Cause, Register, counter_address
from mxu_cli.main import main
from mxu_hw.core.axi import AxiCore
from mxu_hw.export.design import Design
from mxu_hw.export.headers import design_header
from mxu_sim.verilated.pipe import Simulator, Trouble, build_simulator
from tests.support.c_driver import HOOK, PAUSE, READ, WRITE, CDevice, Status, library
from tests.support.cores import SMALL
from tests.support.paths import ROOT

pytest.importorskip("onnx")
from tests.support.onnx_cases import declared, model_of, node, written

BASE, PAGES, NOISE = 5 * PAGE_BYTES, 8, 0xFF
ODD_NAME = 'é"\\\n*/??/'
ACCESS = """
const struct mxu_model *the_model(void) { return &classifier_model; }
const char *second_output(void) { return classifier_model.outputs[1].name; }
"""


def dense_model():
    rng = np.random.default_rng(0)
    shapes = {"w1": (8, 10), "b1": (10,), "w2": (10, 3)}
    nodes = [
        node("Cast", "x", "wide", to=1),
        node("Gemm", "wide,w1,b1", "product"),
        node("Relu", "product", "hidden"),
        node("MatMul", "hidden,w2", "logits"),
        node("Softmax", "logits", "scores"),
        node("Add", "logits,bias", ODD_NAME),
    ]
    inputs = [declared("x", BFLOAT16, [3, 8]), declared("bias", shape=[3])]
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return model_of(nodes, inputs, [declared("scores"), declared(ODD_NAME)], weights)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The manual's commands and its C, carried out."""
    folder = tmp_path_factory.mktemp("firmware")
    page = (ROOT / "docs/use/integration.md").read_text()
    written(folder, dense_model(), "classifier.onnx")
    with chdir(folder):
        for command in re.findall(r"(?m)^mxu ((?:compile|embed) .*)", page):
            assert main(command.split()) == 0
    (folder / "mxu_core.h").write_text(design_header(Design(AxiCore(SMALL), "")))
    firmware = "".join(re.findall(r"(?s)```c\n(.*?)```", page))
    library(folder, f'#include "mxu_core.h"\n{firmware}{ACCESS}')
    return folder


class Soc:
    """The compiled C, with the simulated core as its device. `forged` stands in for registers."""

    def __init__(self, folder, file):
        file.truncate(BASE + PAGES * PAGE_BYTES)
        self.memory = np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)
        self.memory[:] = NOISE
        self.core = Simulator(build_simulator(SMALL), file.fileno(), self.memory.size)
        self.core.set_memory(8, 30, Trouble())
        self.forged = {}
        self.device = CDevice(
            READ(lambda _, offset: self.forged.get(offset, self.core.read(offset))),
            WRITE(lambda _, offset, value: self.core.write(offset, value)),
            PAUSE(lambda _: self.core.run(100, traced=False)),
            *(None, self.memory[BASE:].ctypes.data, BASE, PAGES),
        )
        self.c = ctypes.CDLL(folder / "c.so")
        self.c.the_model.restype, self.c.second_output.restype = ctypes.c_void_p, ctypes.c_char_p
        self.c.mxu_counter.restype = ctypes.c_uint64
        self.model = ctypes.c_void_p(self.c.the_model())

    def call(self, function, *arguments):
        pointers = (x.ctypes if isinstance(x, np.ndarray) else x for x in arguments)
        return getattr(self.c, function)(ctypes.byref(self.device), *pointers)

    def move(self, function, index, x):
        return self.call(function, self.model, ctypes.c_size_t(index), x, ctypes.c_size_t(x.size))


@pytest.fixture
def soc(folder):
    with tempfile.TemporaryFile() as file:
        soc = Soc(folder, file)
        yield soc
        soc.core.stop()


def test_it_gives_the_bits_that_python_does(soc, folder):
    rng = np.random.default_rng(1)
    with mxu.open("model", SMALL) as device:
        model = mxu.load(folder / "classifier.mxu", device)
        for run in range(2):
            x, bias = rng.standard_normal((3, 8), np.float32), rng.standard_normal(3, np.float32)
            x.view(np.uint32)[0, :3] = 0x3F808000, 0x3F818000, 0x7F800001 * run  # Ties, and a NaN.
            scores, biased = np.zeros((2, 3, 3), np.float32)
            assert soc.move("mxu_set_input", 1, bias) == Status.OK
            assert soc.call("classify", x, scores) == Status.OK
            assert soc.move("mxu_get_output", 1, biased) == Status.OK
            expected = model.run({"x": to_bf16(x), "bias": bias})
            assert [scores.tobytes(), biased.tobytes()] == [y.tobytes() for y in expected]
    assert np.isnan(scores[0]).all() and np.allclose(scores[1:].sum(axis=1), 1)
    assert soc.call("mxu_counter", counter_address("macs")) == 3 * 8 * 10 + 3 * 10 * 3
    assert soc.core.read(Register.INTERRUPT.address) == 0
    assert (soc.memory[:BASE] == NOISE).all()
    assert soc.c.second_output().decode() == ODD_NAME


def test_the_hooks_suffice_when_the_processor_sees_only_its_cache(soc, folder):
    """This cache holds the whole window, and nothing passes to or from memory but by a hook."""
    memory, cache = soc.memory[BASE:], np.full(PAGES * PAGE_BYTES, NOISE, np.uint8)
    ranges = []

    def hook(to, source):
        def copy(_, start, size):
            first = start - cache.ctypes.data
            to[first : first + size] = source[first : first + size]
            ranges.append((first, size))

        return HOOK(copy)

    soc.device.window = cache.ctypes.data
    soc.device.clean, soc.device.invalidate = hook(memory, cache), hook(cache, memory)
    assert soc.call("mxu_load", soc.model) == Status.OK
    rng = np.random.default_rng(2)
    with mxu.open("model", SMALL) as device:
        model = mxu.load(folder / "classifier.mxu", device)
        for _ in range(2):
            x = rng.standard_normal((3, 8)).astype(BFLOAT16)
            bias = rng.standard_normal(3, np.float32)
            assert soc.move("mxu_set_input_bf16", 0, x) == Status.OK
            assert soc.move("mxu_set_input", 1, bias) == Status.OK
            assert soc.call("mxu_start", soc.model) == soc.call("mxu_wait", 1000) == Status.OK
            for n, expected in enumerate(model.run({"x": x, "bias": bias})):
                found = np.zeros((3, 3), np.float32)
                assert soc.move("mxu_get_output", n, found) == Status.OK
                assert found.tobytes() == expected.tobytes()
    assert len(ranges) == 1 + 2 * 3 and not (np.array(ranges) % 256).any()


@pytest.mark.parametrize(
    ("register", "status"),
    [
        (Register.IDENTITY, Status.NO_CORE),
        (Register.VERSION, Status.WRONG_VERSION),
        (Register.ROWS, Status.WRONG_CONFIG),
        (Register.SCRATCHPAD_KIB, Status.WRONG_CONFIG),
        (Register.BUSY, Status.BUSY),
    ],
)
def test_another_core_is_refused(soc, register, status):
    soc.forged[register.address] = 3
    assert soc.call("mxu_load", soc.model) == status
    assert (soc.memory == NOISE).all()


def test_a_core_is_refused_only_if_it_is_older_than_the_model_needs(soc):
    for version, status in (0, Status.WRONG_VERSION), (1, Status.OK), (2, Status.OK):
        soc.forged[Register.VERSION.address] = version
        assert soc.call("mxu_load", soc.model) == status


def test_a_wrong_window_or_tensor_is_refused(soc):
    for function, index, size in ("set_input", 2, 3), ("set_input", 1, 4), ("get_output", 0, 8):
        assert soc.move(f"mxu_{function}", index, np.zeros(size, "f")) == Status.BAD_TENSOR
    for soc.device.address, soc.device.pages in (BASE + 256, PAGES), (BASE, 0):
        assert soc.call("mxu_load", soc.model) == Status.BAD_WINDOW
        assert soc.call("mxu_start", soc.model) == Status.BAD_WINDOW
        assert soc.move("mxu_set_input", 1, np.zeros(3, "f")) == Status.BAD_WINDOW
    soc.device.address, soc.device.pages, soc.device.window = BASE, PAGES, soc.device.window + 1
    assert soc.call("mxu_load", soc.model) == Status.BAD_WINDOW
    assert (soc.memory == NOISE).all()


def test_a_run_can_time_out_be_aborted_and_fail(soc):
    assert soc.call("mxu_load", soc.model) == soc.call("mxu_start", soc.model) == Status.OK
    assert soc.call("mxu_wait", 1) == Status.TIMEOUT
    assert soc.call("mxu_start", soc.model) == Status.BUSY
    soc.call("mxu_abort")
    assert soc.call("mxu_wait", 100) == Status.HALTED
    assert soc.core.read(Register.CAUSE.address) == Cause.ABORTED

    soc.core.write(Register.PATIENCE.address, 500)
    soc.core.set_memory(8, 30, Trouble(silent=True))
    assert soc.call("mxu_start", soc.model) == Status.OK
    assert soc.call("mxu_wait", 100) == Status.HALTED
    assert soc.core.read(Register.CAUSE.address) == Cause.DEADLOCK


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("asinh.mxu -o x.h", "asinh.mxu: the C driver runs nothing on the host"),
        ("unread.mxu -o x.h", "never reads the input 'spare'"),
        ("unread.onnx -o x.h", "is not a compiled mxu model"),
        ("unread.mxu -o 1.h", "give another with --name"),
        ("unread.mxu -o x.h --name a;b", "cannot start a name in C"),
        ("unread.mxu -o unread.mxu", "is also an input"),
    ],
)
def test_embed_refuses(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    inputs = [declared(name, shape=[2]) for name in ("x", "spare")]
    written(tmp_path, model_of([node("Relu", "x")], inputs), "unread.onnx")
    written(tmp_path, model_of([node("Asinh", "x")], inputs[:1]), "asinh.onnx")
    name = arguments.partition(".")[0]
    assert main(["compile", f"{name}.onnx", "-o", f"{name}.mxu", "--allow-host"]) == 0
    assert main(["embed", *arguments.split()]) == 1
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.glob("*.h"))


SHAPES = """
#include "shapes.h"

// Each is a macro, so it can size an array.
typedef uint8_t image[SHAPES_MODEL_INPUT_0_SIZE_0][SHAPES_MODEL_INPUT_0_SIZE_1]
                     [SHAPES_MODEL_INPUT_0_SIZE_2];
typedef char agree[sizeof(image) == 24 && SHAPES_MODEL_OUTPUT_0_ELEMENTS == 24 ? 1 : -1];
typedef char window[SHAPES_MODEL_PAGES * MXU_PAGE_BYTES];

// The inputs, and then the outputs.
static const struct mxu_tensor *tensor(uint32_t n) {
  const uint32_t inputs = shapes_model.input_count;
  return n < inputs ? &shapes_model.inputs[n] : &shapes_model.outputs[n - inputs];
}
uint32_t format(uint32_t n) { return tensor(n)->format; }
uint32_t rank(uint32_t n) { return tensor(n)->rank; }
uint32_t size(uint32_t n, uint32_t axis) { return tensor(n)->shape[axis]; }
"""


@pytest.mark.parametrize(("dtype", "format"), [("int8", 2), ("uint8", 3)])
def test_the_header_keeps_each_shape_and_format(dtype, format, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = [
        node("Cast", "x", "wide", to=1),
        node("Mul", "wide,gain", "scaled"),
        node("Transpose", "scaled", "y", perm=[2, 0, 1]),
        node("ReduceSum", "scaled", "total", keepdims=0),
    ]
    inputs = [declared("x", dtype, [2, 3, 4]), declared("gain", shape=[])]
    written(tmp_path, model_of(nodes, inputs, [declared("y"), declared("total")]), "shapes.onnx")
    assert main(["compile", "shapes.onnx", "-o", "shapes.mxu"]) == 0
    assert main(["embed", "shapes.mxu", "-o", "shapes.h"]) == 0
    c = library(tmp_path, SHAPES)
    shapes = [[c.size(n, axis) for axis in range(c.rank(n))] for n in range(4)]
    assert shapes == [[2, 3, 4], [], [4, 2, 3], []]
    assert [c.format(n) for n in range(4)] == [format, 0, 0, 0]
