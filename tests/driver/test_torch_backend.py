"""`torch.compile` as users call it, against eager mode."""

import copy
import gc
import os
import re
import runpy
import subprocess
import sys
import warnings
import weakref
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import tensmith as ts
from support.load import assert_flat, on_threads
from tensmith.driver import torch_region, torch_stamps
from tensmith.driver.torch_backend import FallbackWarning, backend

pytestmark = pytest.mark.filterwarnings("error::tensmith.driver.torch_backend.FallbackWarning")


@pytest.fixture(autouse=True)
def modules(monkeypatch):
    """Every module that the test compiles."""
    made = []

    def record(*args, **options):
        made.append(ts.compile(*args, **options))
        return made[-1]

    monkeypatch.setattr(torch_region, "compile", record)
    torch.compiler.reset()
    torch.manual_seed(0)
    return made


def compiled(function, **options):
    return torch.compile(function, backend=backend, **{"fullgraph": True, **options})


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5, check_stride=True)


def check(function, *calls, **options):
    fast = compiled(function, **options)
    for arguments in calls:
        ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
        torch.manual_seed(1)
        got = fast(*ours)
        torch.manual_seed(1)
        assert_same((got, ours), (function(*theirs), theirs))


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 12, 3, stride=2, groups=2), nn.SiLU(), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(12, 5)),
    )


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(20, 16), nn.Linear(16, 5)
        options = {"dropout": 0.0, "activation": "gelu", "batch_first": True}
        self.layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, **options), 2)

    def forward(self, tokens):
        later = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        hidden = self.layers(self.embedding(tokens), mask=later, is_causal=True)
        return self.head(F.dropout(hidden, 0.1)[:, -1])


@pytest.mark.parametrize(
    ("make", "batch", "sizes"),
    [
        (cnn, lambda n: torch.randn(n, 3, 12, 12), (4, 4, 4)),
        (Transformer, lambda n: torch.randint(20, (3, n)), (6, 6, 6)),
        (cnn, lambda n: torch.randn(n, 3, n + 9, 12), (4, 8, 2)),
        (Transformer, lambda n: torch.randint(20, (n - 2, n)), (6, 9, 5)),
    ],
    ids=["cnn", "transformer", "dynamic-cnn", "dynamic-transformer"],
)
def test_training_follows_eager_mode(make, batch, sizes, modules):
    def train(net, run):
        optimizer, history = torch.optim.SGD(net.parameters(), 0.1), []
        torch.manual_seed(2)
        for size in sizes:
            optimizer.zero_grad()
            x = batch(size)
            loss = run(x, torch.randint(5, (len(x),)))
            loss.backward()
            history.append([loss, *(p.grad.clone() for p in net.parameters())])
            optimizer.step()
        return history, net.state_dict()

    ours = make()
    theirs = copy.deepcopy(ours)
    step = compiled(lambda x, y: F.cross_entropy(ours(x), y), dynamic=len(set(sizes)) > 1)
    assert_same(train(ours, step), train(theirs, lambda x, y: F.cross_entropy(theirs(x), y)))
    assert len(modules) == 2


def test_one_compile_serves_every_size(modules):
    def function(x, y, n):
        rows = x.reshape(-1, 4)[1:] @ y
        return torch.cat([rows, rows[::2] / x.shape[0]]).softmax(0), x[:n].sum() * n, x.shape[1] + 1

    calls = [(torch.randn(a, b, 4), torch.randn(4, c), n) for a, b, c, n in SIZES]
    check(function, *calls, dynamic=True)
    assert len(modules) == 1


SIZES = [(5, 7, 9, 3), (9, 3, 33, 2), (6, 20, 2, 4)]


def test_whole_numbers_may_be_negative_or_huge():
    def function(x, n):
        return x + n, x[n % 5 :].clone(), x.roll(n % 3, 0)

    check(function, *[(torch.arange(9), n) for n in (4, -3, -(2**62), 2**62 + 1)])
    check(lambda x, n: x[n:] * 2, *[(torch.randn(9), n) for n in (4, 2, -3, -5, -30, 30)])


def test_a_new_float_does_not_compile_again(modules):
    check(lambda x, rate: x - rate * x.sin(), *[(torch.randn(9), 0.1 * n) for n in range(1, 7)])
    assert len(modules) <= 2


def test_a_symbolic_kernel_size_gets_code_for_each_value(modules):
    sizes = [(9, 3), (12, 3), (9, 5)]
    calls = [(torch.randn(2, 4, n), torch.randn(6, 4, k)) for n, k in sizes]
    check(F.conv1d, *calls, dynamic=True)
    assert len(modules) == 2


LAYOUTS = {
    "transposed": lambda x: x.mT,
    "channels-last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "offset": lambda x: x[1:],
    "expanded": lambda x: x[:, :1].clone().expand(-1, 3, -1, -1),
    "gaps": lambda x: x[:, :, ::2, 1:],
    "overlapping": lambda x: x[..., 0].unfold(2, 3, 1),
    "one-wide": lambda x: x[:1].permute(1, 0, 3, 2),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_results_have_the_strides_of_eager_mode(name):
    def function(x):
        return x.exp(), x.sum(1), (x + 1).mT, x.clone(), F.max_pool2d(x, 2), (x * 2)[..., 1:]

    x = LAYOUTS[name](torch.randn(3, 3, 6, 5))
    assert_same(compiled(function)(x), function(x))


class Operators(TorchDispatchMode):
    """Notes what PyTorch runs. Compiled code keeps running under it."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.add(function.overloadpacket.__name__)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("name", [*list(LAYOUTS)[:4], "gaps"])
def test_only_tensors_with_gaps_are_copied(name):
    x, weights = LAYOUTS[name](torch.randn(3, 3, 6, 5)), torch.randn(3, 1, 1)
    fast = compiled(lambda x, weights: (x * weights).relu())
    fast(x, weights)
    with Operators() as operators:
        fast(x, weights)
    copies = {"permute", "clone"} if name == "gaps" else set()
    assert operators.seen == {"empty_strided", *copies}


def test_arguments_and_results_can_still_be_resized():
    x = torch.ones(3)
    y = compiled(lambda x: x + 1)(x)
    assert x.resize_(100)[:3].tolist() == [1] * 3
    assert y.resize_(100)[:3].tolist() == [2] * 3


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_results_alias_what_they_do_in_eager_mode(needs_gradient):
    def function(x):
        y = x * 2
        views = x, x[1:].t(), y, y[0], y.view(-1), y.as_strided((2, 2), (1, 2), 3), y.detach()
        return *views, x.clone(), x * 2, x.t().contiguous(), x.float()

    def places(x, results):
        storages = [y.untyped_storage().data_ptr() for y in (x, *results)]
        return list(map(storages.index, storages)), [y.storage_offset() for y in results]

    x = torch.randn(4, 3, requires_grad=needs_gradient)
    got, want = compiled(function)(x), function(x)
    assert_same(got, want)
    assert places(x, got) == places(x, want)


def shift(x):
    x[1:] = x[:-1].clone()
    return x.sum(0)


def swap(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)
    return old.lerp(x, 0.5)


def store(cache, position, row):
    cache[position] = row
    cache[cache < -1] = 0
    cache.t()[::2].mul_(2)
    return cache[0], cache @ row


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (shift, lambda x: (x,)),
        (shift, lambda x: (x.t()[::2],)),
        (swap, lambda x: (x, x + 1)),
        (swap, lambda x: (x[:3], x[3:])),
        (lambda x, y: x.add_(1) * y, lambda x: (x, x)),
        (lambda x, y: x.add_(1) * y, lambda x: (x[1:], x[:-1])),
        (store, lambda x: (x, torch.tensor([-2]), x[1] * 3)),
    ],
)
def test_writes_reach_the_callers_tensors(function, arguments):
    ours = torch.randn(6, 4)
    theirs, fast = ours.clone(), compiled(function)
    for _ in range(2):
        assert_same((fast(*arguments(ours)), ours), (function(*arguments(theirs)), theirs))


@pytest.mark.parametrize("freeze", [False, True])
def test_changes_to_parameters_are_seen(freeze, modules):
    nets, x = [cnn().eval(), cnn().eval()], torch.randn(2, 3, 12, 12)
    fast = [compiled(net, options={"freeze": freeze}) for net in nets]
    with torch.no_grad():
        for _ in range(2):
            assert_same([f(x) for f in fast], [net(x) for net in nets])
        assert [len(module.inputs) for module in modules] == ([1, 1] if freeze else [11])
        nets[0][0].weight.mul_(2)
        nets[0][1].running_mean.add_(1)
        assert_same(fast[0](x), nets[0](x))
        nets[0][-1].weight = nn.Parameter(torch.randn(5, 12))
        assert_same(fast[0](x), nets[0](x))
        if not freeze:
            nets[0][-1].bias.data.add_(1)
            assert_same(fast[0](x), nets[0](x))
            assert len(modules) == 1


def test_freezing_sees_training_that_pytorch_does_not_count():
    net, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval(), torch.randn(8, 4)
    fast = torch.no_grad(compiled(net, options={"freeze": True}))
    net(x).sum().backward()
    fast(x)
    for change in (torch.optim.AdamW(net.parameters(), 0.1, fused=True).step, lambda: net(x + 3)):
        net.train()
        change()
        net.eval()
        assert_same(fast(x), net(x).detach())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_freezing_sees_a_write_to_any_element(mode, modules):
    with mode():
        net, x = nn.Linear(4, 4), torch.randn(8, 4)
        fast = compiled(net, options={"freeze": True})
        for _ in range(2):
            assert_same((fast(x), fast(x[:1])), (net(x), net(x[:1])))
            # This could write, but does not.
            net.weight.data_ptr()
        assert len(modules) == 2
        net.weight.data[2, 1] = 5
        assert_same((fast(x), fast(x[:1])), (net(x), net(x[:1])))


def test_freezing_leaves_out_memory_that_numpy_can_write(modules):
    net, x, bias = nn.Linear(4, 4), torch.randn(8, 4), torch.zeros(4).numpy()
    net.bias.data = torch.from_numpy(bias)
    fast = torch.no_grad(compiled(net, options={"freeze": True}))
    with pytest.warns(UserWarning, match="leaves 1 weights unfrozen"):
        fast(x)
    weight = net.weight.detach().numpy()
    with pytest.warns(UserWarning, match="leaves 2 weights unfrozen"):
        fast(x)
    bias[1] = weight[1, 2] = 3
    assert_same(fast(x), net(x).detach())
    assert [len(module.inputs) for module in modules] == [2, 3]


@pytest.mark.parametrize("name", ["weight", "running_mean"])
def test_freezing_leaves_out_memory_that_dlpack_has_exported(name):
    net, x = nn.BatchNorm1d(4).eval(), torch.randn(8, 4)
    tensor = getattr(net, name)
    export = np.from_dlpack(tensor.detach() if tensor.requires_grad else tensor)
    fast = torch.no_grad(compiled(net, options={"freeze": True}))
    with pytest.warns(UserWarning, match="leaves 1 weights unfrozen"):
        fast(x)
    export[1] = 3
    assert_same(fast(x), net(x).detach())


@pytest.mark.parametrize("norms_first", [False, True])
def test_the_layers_that_pytorch_fuses_for_inference(norms_first):
    options = {"activation": "gelu" if norms_first else "relu", "norm_first": norms_first}
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options).eval()
    padding = torch.tensor([[False, True, False], [False] * 3])
    later = torch.ones(3, 3, dtype=torch.bool).triu(1) if norms_first else None

    def function(x):
        y = layer(x, later, padding)
        return y, layer.self_attn(y, y, y, padding, average_attn_weights=norms_first)

    with torch.no_grad():
        check(function, (torch.randn(2, 3, 8),))


def test_weight_norm_trains():
    net, x = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 2)), torch.randn(2, 5)
    losses = [run(x).square().sum() for run in (compiled(net), net)]
    assert_same(*(torch.autograd.grad(loss, [*net.parameters()]) for loss in losses))


def test_freezing_leaves_alone_what_trains_or_is_written(modules):
    ours = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    theirs, fast = copy.deepcopy(ours), compiled(ours, options={"freeze": True})
    for mode in (torch.no_grad, torch.no_grad, torch.enable_grad):
        x = torch.randn(8, 4)
        with mode():
            assert_same((fast(x), ours.state_dict()), (theirs(x), theirs.state_dict()))
    assert [len(module.inputs) for module in modules] == [4, 8]


def test_packed_weights_go_when_their_model_does(modules):
    net = nn.Linear(40, 40)
    with torch.inference_mode():
        compiled(net, options={"freeze": True})(torch.randn(3, 40))
    module = weakref.ref(modules.pop())
    assert module()
    del net
    gc.collect()
    assert not module()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"options": {"frieze": True}}, "no option 'frieze'; it has .*freeze"),
        ({"options": {"freeze": "no"}}, "'freeze' takes a bool"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        compiled(torch.sin, **options)(torch.ones(2))


def test_an_operator_that_we_lack_runs_in_pytorch_with_one_warning(modules):
    def function(x):
        y = torch.lgamma(x.exp()).t()
        return torch.lgamma(y * y + 1) + x.sum()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        check(function, *[(torch.randn(n, 3),) for n in (4, 5)])
    texts = [str(w.message) for w in caught if w.category is FallbackWarning]
    assert texts == ["Tensmith cannot compile aten::lgamma, so it runs in PyTorch"]
    assert len(modules) == 6


def test_types_that_we_lack_run_in_pytorch():
    with pytest.warns(FallbackWarning) as caught:
        check(lambda x: torch.fft.rfft(x * 2).abs().t() + 1, (torch.randn(3, 8),))
    assert "aten::abs on torch.complex64" in str([w.message for w in caught])


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
def test_sizes_that_depend_on_data():
    def function(x):
        kept = x[x[:, 0] > 0]
        return (kept * 2).sum(0) / kept.shape[0], kept.exp() * x.max().item()

    with pytest.warns(FallbackWarning, match="aten::index.Tensor where a size depends on data"):
        check(function, *[(torch.randn(9, 3),) for _ in range(3)])


def test_a_custom_operator_is_not_trusted():
    @torch.library.custom_op("tensmith_tests::first_rows", mutates_args=())
    def first_rows(x: torch.Tensor, count: int) -> torch.Tensor:
        return x[:count].t().contiguous().t()

    first_rows.register_fake(lambda x, count: torch.empty_like(x))
    x = torch.randn(4, 3)
    fast = compiled(lambda x, count: first_rows(x, count) + 1, dynamic=False)
    with warnings.catch_warnings(action="ignore"):
        assert torch.equal(fast(x, 4), x + 1)
        with pytest.raises(ts.ArgumentError, match=r"first_rows gave .*\[2, 3\].*promised"):
            fast(x, 2)


def test_random_numbers_are_those_of_eager_mode(modules):
    def function(x):
        y = F.dropout(x, 1.0) + F.dropout(x.exp(), 0.3) + torch.rand(3)
        return F.dropout(y.t() @ y + torch.randn_like(y[:3]), 0.5), torch.randint(9, (4,))

    check(function, *[(torch.randn(40, 3),)] * 2)
    assert len(modules) == 1


@pytest.mark.parametrize("index", [7, -1])
def test_a_bad_index_names_the_line(index):
    def look_up(tokens):
        return F.embedding(tokens, table) + 1

    table, fast = torch.randn(7, 3), compiled(look_up)
    with pytest.raises(ts.BoundsError, match=rf"index {index} is outside .* line \d+, in look_up"):
        fast(torch.tensor([1, index]))
    assert_same(fast(torch.tensor([1, 6])), table[[1, 6]] + 1)


@pytest.mark.parametrize("after", [torch.sgn, lambda y: (y * 1j).conj().imag, torch.t, torch.sum])
def test_gradients_may_come_in_any_form(after):
    """Eager mode makes some that are zero or negated without storing that, and some expanded."""
    x = torch.randn(5, 5, requires_grad=True)
    got, want = (after(f(x)).sum() for f in (compiled(torch.sin, mode="max-autotune"), torch.sin))
    assert torch.allclose(*torch.autograd.grad(got, x), *torch.autograd.grad(want, x))


def test_activation_checkpointing():
    def function(x):
        return checkpoint(lambda x: F.dropout(x @ x.t()).tanh(), x, use_reentrant=False).sum()

    x, gradients = torch.randn(6, 4, requires_grad=True), []
    for run in (compiled(function), function):
        torch.manual_seed(1)
        gradients += torch.autograd.grad(run(x), x)
    assert_same(*gradients)


def test_control_flow_runs_in_pytorch():
    def function(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,)) + 1

    with pytest.warns(FallbackWarning, match="cond"):
        check(function, (torch.ones(3),), (-torch.ones(3),))


def test_a_compiled_optimizer_step():
    ours = nn.Linear(4, 3)
    theirs, x = copy.deepcopy(ours), torch.randn(5, 4)
    for net, wrap in ((ours, partial(compiled, fullgraph=False)), (theirs, lambda step: step)):
        step = wrap(torch.optim.AdamW(net.parameters(), 0.1).step)
        for _ in range(3):
            net(x).square().sum().backward()
            step()
    assert_same(ours.state_dict(), theirs.state_dict())


def test_autocast():
    net, x = cnn().eval(), torch.randn(2, 3, 12, 12)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(compiled(net)(x), net(x), rtol=2e-2, atol=2e-3)


def test_sixteen_threads_call_several_models_as_they_are_compiled(modules):
    """Dynamo has traced already, so each set of frozen weights is compiled just once."""
    nets = [nn.Sequential(nn.Linear(70, 90), nn.GELU()).requires_grad_(False) for _ in range(4)]
    graphs = [compiled(nets[0], dynamic=True, options={"freeze": x}) for x in (False, True)]
    for fast in graphs:
        fast(torch.randn(5, 70))
    fast = [
        compiled(net, dynamic=True, options={"freeze": x}) for net in nets for x in (False, True)
    ]
    inputs = [torch.randn(n, 70) for n in range(2, 200, 7)]
    wanted = [[net(x) for x in inputs] for net in nets]

    def work(number):
        for step in range(40):
            which, size = (number + step) % len(fast), (number * step) % len(inputs)
            assert_same(fast[which](inputs[size]), wanted[which // 2][size])

    on_threads(work)
    assert len(modules) == 1 + len(nets)


def test_sixteen_threads_bring_new_sizes_and_types(modules):
    def function(x):
        return (x * 2).softmax(-1)

    def work(number):
        for step, dtype in enumerate([torch.float32] * 5 + [torch.float64] * 5):
            x = torch.arange(2 + number + step, dtype=dtype)
            assert_same(fast(x), function(x))

    fast = compiled(function, dynamic=True, fullgraph=False)
    on_threads(work)
    assert len(modules) >= 2


def test_a_changed_weight_is_read_once_however_many_threads_call(monkeypatch):
    reads, weight, digest = [], torch.randn(1 << 20), torch_stamps.digest
    monkeypatch.setattr(torch_stamps, "digest", lambda parts: reads.append(1) or digest(parts))
    stamps = on_threads(lambda _: {torch_stamps.stamp_of(weight) for _ in range(20)})
    assert (len(set.union(*stamps)), len(reads)) == (1, 1)


def test_many_frozen_layers_of_one_class_each_compile_once(modules, monkeypatch):
    monkeypatch.setattr(torch_region, "_MOST_VERSIONS", 2)
    layers, x = [nn.Linear(2, 2) for _ in range(4)], torch.randn(3, 2)
    with torch.no_grad():
        for layer in layers * 2:
            assert_same(compiled(layer, options={"freeze": True})(x), layer(x))
    assert len(modules) == len(layers)


def test_a_thousand_models_and_ever_new_sizes_leave_nothing_behind(modules):
    # Dynamo itself keeps a few objects for each use of torch.compile, so there is only one.
    fast = compiled(lambda net, x: net(x), dynamic=True)

    def use(size):
        net, x = nn.Linear(4, 4), torch.randn(size, 4)
        with torch.no_grad():
            return map(weakref.ref, (net.weight, x, fast(net, x)))

    assert_flat(lambda size: use(size + 5), warm=260, more=768)
    references = list(use(3))
    gc.collect()
    assert [x() for x in references] == [None] * 3
    assert len(modules) == 1


def test_it_is_found_by_name_and_works_on_pytorchs_threads_and_after_a_fork():
    program = """
import os, signal, time, torch
def threads():
    return set(os.listdir("/proc/self/task"))
def ticks(thread):
    return int(open(f"/proc/self/task/{thread}/stat").read().split()[13])
x, fast = torch.randn(300, 300), torch.compile(lambda x: (x @ x).tanh(), backend="tensmith")
torch.set_num_threads(1)
fast(x)
alone = threads()
torch.set_num_threads(3)
torch.ones(10**6).exp()
team = threads() - alone
before = sum(map(ticks, team))
for _ in range(10**5):
    torch.testing.assert_close(fast(x)[0, 0], (x[0] * x[:, 0]).sum().tanh(), rtol=0, atol=1e-3)
    if sum(map(ticks, team)) > before + 3:
        break
else:
    raise AssertionError("the team did no work")
# The thread that ran LLVM takes a moment to end; a pool of our own would stay.
assert any(threads() <= alone | team or time.sleep(0.1) for _ in range(300))
want = fast(x).numpy()
if not (child := os.fork()):
    signal.alarm(120)
    os._exit(int((fast(x).numpy() != want).any()))
assert os.waitpid(child, 0)[1] == 0, "it did not work in a forked child"
"""
    environment = {**os.environ, "OMP_WAIT_POLICY": "passive"}
    subprocess.run([sys.executable, "-c", program], check=True, env=environment)


@pytest.mark.torch_models
def test_the_example_learns(capsys):
    runpy.run_module("examples.train_classifier")
    assert int(re.search(r"accuracy (\d+)%", capsys.readouterr().out)[1]) >= 95
