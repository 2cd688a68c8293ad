"""Tensors that a compiled function changes stay on the device, and yet are never stale."""

import copy
import ctypes
import io
import struct

import numpy as np
import pytest

import mxu

torch = pytest.importorskip("torch")
FlopCounterMode = pytest.importorskip("torch.utils.flop_counter").FlopCounterMode


@pytest.fixture(scope="module")
def device():
    with mxu.open("model", mxu.Config(4, 4)) as opened:
        yield opened


def doubling(x):
    return x.mul_(2).sum()


@pytest.fixture(scope="module")
def double(device):
    return torch.compile(doubling, backend="mxu", fullgraph=True, options={"device": device})


@pytest.fixture
def moved(device, monkeypatch):
    """The number of reads and writes of a whole tensor."""
    target, counts = device._session.target, {"read": 0, "write": 0}
    read, write = target.read, target.write

    def count(name, words):
        counts[name] += words == 2 * 101

    monkeypatch.setattr(target, "read", lambda at, n: count("read", n) or read(at, n))
    monkeypatch.setattr(target, "write", lambda at, x: count("write", len(x)) or write(at, x))
    return counts


def test_it_crosses_the_link_only_when_the_host_uses_or_changes_it(double, moved):
    x = torch.ones(101)
    assert [double(x).item() for _ in range(3)] == [202, 404, 808]
    assert (x.shape, x.dtype, len(x), moved) == (
        (101,),
        torch.float32,
        101,
        {"read": 0, "write": 1},
    )
    assert (x[0].item(), x.max().item(), double(x).item()) == (8, 8, 1616)
    assert moved == {"read": 1, "write": 1}
    x.data[1:] = 0
    assert (double(x).item(), moved) == (32, {"read": 2, "write": 2})


def test_copies_and_files_hold_ordinary_tensors(double):
    x, file = torch.ones(101), io.BytesIO()
    double(x)
    torch.save(x, file)
    double(x)
    twin, saved = copy.deepcopy(x), torch.load(io.BytesIO(file.getvalue()))
    assert (type(saved), saved[0], type(twin), twin[0]) == (torch.Tensor, 2, torch.Tensor, 4)


def assigned(x):
    y = torch.zeros(101)
    y.data = x
    return y


def as_a_gradient(x):
    w = torch.ones(101, requires_grad=True)
    (w * 1).backward(x)
    return w.grad


def under_a_dispatch_mode(x):
    with FlopCounterMode(display=False):
        return torch.asarray(x, copy=True)


def without_its_class(x):
    with torch._C.DisableTorchFunctionSubclass():
        return torch.tensor(x.tolist())


BYPASSES = {
    "tensor": torch.tensor,
    "as_tensor": lambda x: torch.as_tensor(x, dtype=torch.float64),
    "asarray": lambda x: torch.asarray(x, copy=True),
    "data": assigned,
    "backward": as_a_gradient,
    "TorchScript": torch.jit.CompilationUnit("def f(x):\n    return x * 1\n").f,
    "dispatch mode": under_a_dispatch_mode,
    "no torch function": without_its_class,
}


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("name", BYPASSES)
def test_what_bypasses_its_class_finds_its_numbers(double, name):
    x = torch.ones(101)
    for expected in 2, 4:
        double(x)
        assert BYPASSES[name](x).tolist() == [expected] * 101


@pytest.mark.parametrize("kind", [torch.as_tensor, torch.nn.Parameter])
def test_a_new_parameter_shares_its_numbers(double, kind):
    x, layer = kind(torch.ones(101)), torch.nn.Linear(101, 1)
    with torch.no_grad():
        double(x)
        layer.weight = torch.nn.Parameter(x)
        assert layer.weight.requires_grad and layer.weight.tolist() == [2] * 101
        double(x)
    assert copy.deepcopy(layer).get_parameter("weight").tolist() == [4] * 101


def with_gradient(layer, x):
    return torch.func.grad_and_value(lambda x: layer(x).sum())(x)[1]


USES_OF_A_MODEL = {
    "trace": lambda layer, x: torch.jit.trace(layer, x, check_trace=False)(x),
    "script": lambda layer, x: torch.jit.script(layer)(x),
    "export": lambda layer, x: torch.export.export(layer, (x,)).module()(x),
    "vmap": lambda layer, x: torch.vmap(layer)(x),
    "grad": with_gradient,
    "inference mode": torch.inference_mode()(lambda layer, x: layer(x)),
    "double": lambda layer, x: layer.double()(x.double()),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", USES_OF_A_MODEL)
def test_a_model_whose_weights_are_on_the_device_serves_all_of_pytorch(double, name):
    layer = torch.nn.Linear(101, 1, bias=False)
    torch.nn.init.ones_(layer.weight)
    with torch.no_grad():
        double(layer.weight)
    assert type(layer.weight) is not torch.nn.Parameter
    assert USES_OF_A_MODEL[name](layer, torch.ones(1, 101)).item() == 202


def by_address(graph, _):
    """A backend that reads its input as inductor's kernels do, with no operator."""
    floats = ctypes.c_float * 101
    return lambda x: [torch.tensor([*floats.from_address(x.data_ptr())]) + 1]


@pytest.mark.parametrize(
    "backend", [by_address, "aot_eager", pytest.param("inductor", marks=pytest.mark.long)]
)
def test_another_backend_finds_its_numbers(double, backend):
    x, run = torch.ones(101), torch.compile(lambda x: x + 1, backend=backend, fullgraph=True)
    for expected in 3, 5, 9:
        double(x)
        assert run(x).tolist() == [expected] * 101


def test_its_address_is_refused_while_the_numbers_are_away(double):
    x = torch.ones(101)
    double(x)
    with pytest.raises(RuntimeError, match="Cannot access data pointer"):
        torch.utils.dlpack.to_dlpack(x)
    assert torch.from_dlpack(torch.utils.dlpack.to_dlpack(x.cpu()))[0] == 2


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_script_is_saved_only_with_its_numbers(double):
    layer, file = torch.nn.Linear(101, 1, bias=False), io.BytesIO()
    torch.nn.init.ones_(layer.weight)
    with torch.no_grad():
        double(layer.weight)
    with pytest.raises(RuntimeError, match="Cannot access data pointer"):
        torch.jit.save(torch.jit.script(layer), io.BytesIO())
    torch.jit.save(torch.jit.script(layer.cpu()), file)
    assert torch.jit.load(io.BytesIO(file.getvalue())).weight.sum() == 202


def numpys_own(x):
    x.data = torch.from_numpy(numbers := x.numpy().copy())
    return lambda: numbers[0]


def through(share):
    def sharing(x):
        shared = share(x)
        return lambda: shared[0]

    return sharing


def its_storage(x):
    storage = x.untyped_storage()
    return lambda: struct.unpack("f", bytes(storage[:4].tolist()))[0]


def with_other_processes(x):
    address = x.share_memory_().data_ptr()
    return lambda: ctypes.c_float.from_address(address).value


SHARING = {
    "view": through(lambda x: x[:1]),
    "numpy": through(lambda x: x.numpy()),
    "dlpack": through(np.from_dlpack),
    "capsule": through(lambda x: torch.from_dlpack(torch.utils.dlpack.to_dlpack(x))),
    "from_numpy": numpys_own,
    "storage": its_storage,
    "share_memory_": with_other_processes,
}


@pytest.mark.parametrize("calls_before", [0, 1])
@pytest.mark.parametrize("name", SHARING)
def test_whatever_shares_its_memory_sees_each_change(double, name, calls_before):
    x = torch.ones(101)
    for _ in range(calls_before):
        double(x)
    first = SHARING[name](x.cpu())
    for calls in calls_before + 1, calls_before + 2:
        double(x)
        assert first() == 2**calls


def test_it_stays_again_once_numpy_has_let_go(double, moved):
    x = torch.ones(101)
    double(x)
    assert x.numpy()[0] == 2
    double(x), double(x)
    assert moved == {"read": 1, "write": 1}


def test_closing_the_device_brings_it_back():
    x = torch.nn.Parameter(torch.ones(101))
    with mxu.open("model") as device, torch.no_grad():
        torch.compile(lambda x: x.add_(1), backend="mxu", options={"device": device})(x)
        assert type(x) is not torch.nn.Parameter and isinstance(x, torch.nn.Parameter)
    assert (type(x), x.sum().item()) == (torch.nn.Parameter, 202)


def test_a_gradient_stays_until_another_is_added_to_it(device, moved):
    from mxu.frontends.torch.resident import gradient, resident

    class Threes(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.sum())

        @staticmethod
        def backward(*_):
            return gradient(resident(device.array([3.0] * 101), torch.float32))

    w = torch.zeros(101, requires_grad=True)
    Threes.apply(w).backward()
    assert moved["read"] == 0
    w.sum().backward()
    (Threes.apply(w) + w.sum()).backward()
    assert w.grad.tolist() == [8] * 101


def test_a_tensor_that_is_changed_and_passed_again_is_refused(device):
    run = torch.compile(lambda x, y: x.add_(1) + y, backend="mxu", options={"device": device})
    x = torch.ones(2)
    with pytest.raises(mxu.InputError, match="shares its memory with another input"):
        run(x, x[:])
