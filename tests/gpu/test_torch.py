"""PyTorch's tensors, and torch.compile. With no GPU, tensors on the CPU pass for ones on it."""

import contextlib
import types
import warnings

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import tensmith as ts
from benchmarks import gpu as benchmark
from support.cuda_driver import as_if_on_gpu
from support.gpu import has_gpu, stand_in
from support.kernels import matmul
from tensmith.driver import torch_region
from tensmith.driver.torch_backend import FallbackWarning, backend
from tensmith.frontends.torch.importer import translate
from tensmith.frontends.torch.partition import Partition, Region

pytestmark = pytest.mark.gpu
STREAM = 0x5000


@pytest.fixture
def device(monkeypatch):
    torch.compiler.reset()
    torch.manual_seed(0)
    if has_gpu():
        if not torch.cuda.is_available():
            pytest.skip("this PyTorch is built without CUDA")
        with torch.cuda.stream(torch.cuda.Stream()):
            yield "cuda"
        return
    export = torch.Tensor.__dlpack__
    monkeypatch.setattr(torch.Tensor, "__dlpack_device__", lambda x: (2, 0))
    monkeypatch.setattr(torch.Tensor, "__dlpack__", lambda x, stream: as_if_on_gpu(export(x)))
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda *_: types.SimpleNamespace(cuda_stream=STREAM)
    )
    monkeypatch.setattr(torch_region, "target_for", lambda device: "cuda")
    with stand_in() as driver:
        driver.shares_host_memory = True
        yield "cpu"
    assert driver.calls["cuLaunchKernel"]
    assert list(driver.queues) in ([STREAM], [0, STREAM], [STREAM, 0])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_tensors_go_in_and_come_out(device, dtype):
    module, kind = (
        ts.compile(list(matmul(ts.dim("m"), 24, 16, dtype)), target="cuda"),
        getattr(torch, dtype),
    )
    a, b = (torch.randint(-3, 4, shape, device=device).to(kind) for shape in ((24, 9), (24, 16)))
    got = module(a.T, b.requires_grad_(kind.is_floating_point))
    assert got.device == a.device
    assert torch.equal(got.double(), a.T.double() @ b.double())


def test_views_at_any_offset_and_bool(device):
    X, keep = ts.placeholder((ts.dim("n"),)), ts.placeholder((ts.dim("n"),), "bool")
    Y = ts.compute(X.shape, lambda i: ts.where(keep[i], X[i], 0.0))
    module = ts.compile([X, keep, Y], target="cuda")
    x, out = torch.randn(70, device=device), torch.zeros(70, device=device)
    for start in (0, 1, 4):
        part, mask = x[start : start + 64], (x > 0)[start : start + 64]
        assert torch.equal(module(part, mask), part.relu())
        module(part, mask, out=out[3:67])
        assert torch.equal(out[3:67], part.relu())


def test_on_hardware_streams_take_turns_and_a_capture_is_refused():
    if not torch.cuda.is_available():
        pytest.skip("it needs a real GPU")
    model = benchmark.Layer(256, 4).cuda()
    compiled, inputs = torch.compile(model, backend=backend), torch.randn(6, 8, 64, 256).cuda()
    results = []
    with torch.no_grad():
        for x in inputs:
            with torch.cuda.stream(torch.cuda.Stream()):
                results.append(compiled(x))
        torch.cuda.synchronize()
        torch.testing.assert_close(results, list(map(model, inputs)), rtol=1e-4, atol=1e-4)
        capture = torch.cuda.graph(torch.cuda.CUDAGraph())
        with capture, pytest.raises(ts.UnsupportedError, match="cannot be captured"):
            compiled(inputs[0] + 1)


@contextlib.contextmanager
def no_fallback():
    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        yield


def test_an_encoder_with_changing_inputs(device):
    model = benchmark.Bert(layers=1, width=32, heads=2, vocabulary=50).to(device).eval()
    compiled = torch.compile(model, backend=backend, options={"freeze": device == "cuda"})
    with torch.no_grad(), no_fallback():
        for _ in range(3):
            tokens = torch.randint(50, (1, 9), device=device)
            torch.testing.assert_close(compiled(tokens), model(tokens), rtol=1e-4, atol=1e-4)
        with pytest.raises(ts.BoundsError, match="index 50"):
            compiled(torch.full_like(tokens, 50))


def test_gradients_with_dynamic_sizes(device):
    def loss(x, w):
        return torch.tanh(x @ w).square().sum() / x.shape[0]

    compiled, w = (
        torch.compile(loss, backend=backend, dynamic=True),
        torch.randn(8, 5, device=device),
    )
    with no_fallback():
        for rows in (6, 19):
            x = torch.randn(rows, 8, device=device, requires_grad=True)
            torch.testing.assert_close(*(torch.autograd.grad(f(x, w), x) for f in (compiled, loss)))


def efficient(q, k, v, bias):
    return torch.ops.aten._scaled_dot_product_efficient_attention(q, k, v, bias, False, scale=0.5)[
        0
    ]


def flash(q, k, v, bias):
    return torch.ops.aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True)[0]


@pytest.mark.parametrize(("attend", "queries"), [(efficient, 8), (flash, 3), (flash, 11)])
def test_a_graph_on_a_gpu_is_compiled_for_it_with_its_own_attention(attend, queries):
    shapes = [(1, 2, queries, 16), (1, 2, 8, 16), (1, 2, 8, 16), (1, 2, 8, 8)]
    with FakeTensorMode():
        # Where there are GPUs, even a fake tensor must be on one that exists.
        examples = [torch.empty(shape, device=f"cuda:{int(not has_gpu())}") for shape in shapes]
        partition = Partition(make_fx(attend)(*examples).graph, {})
    (region,) = (step for step in partition.steps if isinstance(step, Region))
    translation = translate(region, {}, {})
    assert not translation.refused
    with stand_in(86):
        assert torch_region.target_for(partition.device) == "cuda:sm_86"
        q, k, v, bias = given = [torch.randn(shape) for shape in shapes]
        module = ts.compile(translation.graph, target="cuda")
        got = module(*(x.numpy() for x in given[: len(module.inputs)]))
    lower_right = torch.ones(queries, 8, dtype=torch.bool).tril(8 - queries)
    options = {"attn_mask": lower_right} if attend is flash else {"attn_mask": bias, "scale": 0.5}
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, **options)
    np.testing.assert_allclose(
        got if got.shape == q.shape else got.swapaxes(1, 2), expected, atol=1e-5
    )


def test_the_benchmark_runs(device, monkeypatch, capsys):
    """On tiny sizes, and with eager mode in Inductor's place."""
    monkeypatch.setattr(benchmark, "ROUNDS", 1)
    monkeypatch.setattr(benchmark, "ROUND_SECONDS", 0)
    with no_fallback():
        _, failed = benchmark.measure(device, lambda: None, shrink=256, backends=("eager", backend))
    assert not failed
    assert capsys.readouterr().out.count("of cuBLAS") == 2
