"""Runs PyTorch's own samples of an operator through the back end, and compares with eager mode."""

import random
import warnings
from functools import cache, partial
from pathlib import Path

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tensmith.driver.torch_backend import FallbackWarning, backend

# Each is a type, whether sizes are symbolic, and whether gradients are compared too.
VARIANTS = {
    "float32": (torch.float32, False, False),
    "gradient": (torch.float32, False, True),
    "dynamic": (torch.float32, True, False),
    "dynamic-gradient": (torch.float64, True, True),
    "bfloat16": (torch.bfloat16, False, False),
    "float16": (torch.float16, False, False),
    "int64": (torch.int64, False, False),
    "uint8": (torch.uint8, False, False),
    "bool": (torch.bool, False, False),
}
# Of each element, plus as much of the largest one or of 1, for sums that cancel.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}

# The operators that we claim, by the names of their samples.
CLAIMED = Path(__file__).with_name("torch_operators.txt").read_text().split()
# Some of their samples need these, which run in PyTorch. Their results are checked all the same.
LACKING = {
    "__getitem__": "index.Tensor where a size depends on data|index_put with a mask",
    "as_strided_scatter": "as_strided_scatter on a part of a storage",
    "grid_sampler_2d": "grid_sampler_2d_backward",
    "index_put": "index.Tensor where a size depends on data|index_put with a mask",
    "nn.functional.embedding": "embedding_renorm",
}
# In eager mode these round to a half at each step, so their reference is run in float32.
COARSE = {"grid_sampler_2d", "nn.functional.soft_margin_loss"}
# Before any back end sees them, PyTorch rewrites these to a form that rounds bytes differently.
UNCLAIMED = {
    (f"nn.functional.{name}", "uint8")
    for name in ("interpolate.bicubic", "interpolate.bilinear", "upsample_bilinear")
}


@cache
def operators():
    from torch.testing._internal import common_methods_invocations as database

    # `check` sets the seed itself, because setting it cannot be traced.
    database.wrapper_set_seed = lambda function, *args, **named: function(*args, **named)
    return {info.full_name: info for info in database.op_db}


def samples(name, variant):
    info, (dtype, _, has_gradients) = operators()[name], VARIANTS[variant]
    if dtype not in info.supported_dtypes("cpu") or has_gradients > info.supports_autograd:
        return []
    if (name, variant) in UNCLAIMED:
        return []
    torch.manual_seed(0)
    random.seed(0)
    found = list(info.sample_inputs("cpu", dtype, requires_grad=has_gradients))
    if name in ("sort", "argsort") and dtype.itemsize < 4:
        # Their long sample has ties in these types, whose order PyTorch leaves open unless asked.
        for sample in (x for x in found if not x.args):
            sample.kwargs["stable"] = True
    return found


def assert_matches(got, want):
    assert len(got) == len(want)
    for ours, theirs in zip(got, want, strict=True):
        tolerance = largest = 0
        if isinstance(theirs, torch.Tensor) and theirs.is_floating_point() and theirs.numel():
            tolerance = TOLERANCES[theirs.dtype]
            largest = max(theirs.detach().nan_to_num(0, 0, 0).abs().max().item(), 1)
        limits = {"rtol": tolerance, "atol": tolerance * largest}
        torch.testing.assert_close(ours, theirs, equal_nan=True, **limits)


def check(name, variant, *batch):
    """The samples share one graph. Fails too if an operator is left to PyTorch."""
    dtype, is_dynamic, has_gradients = VARIANTS[variant]
    leaves, structure = tree_flatten([(x.input, x.args, x.kwargs) for x in batch])
    places = [number for number, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    # Dynamo takes this whole, since it cannot follow some of the samples' own wrappers.
    @torch.compiler.allow_in_graph
    def call(*tensors):
        given = dict(zip(places, tensors, strict=True))
        filled = [given.get(number, leaf) for number, leaf in enumerate(leaves)]
        calls = tree_unflatten(filled, structure)
        results = [operators()[name].op(first, *others, **named) for first, others, named in calls]
        # Narrow types have ties, and PyTorch does not say which of those topk picks.
        has_ties = name == "topk" and dtype not in (torch.float32, torch.float64)
        return tuple(tree_leaves([x.values for x in results] if has_ties else results))

    def run(function):
        """The results, the gradients, and the arguments afterwards."""
        torch.default_generator.manual_seed(1)
        tensors = [_copy(leaves[number]) for number in places]
        results = function(*tensors)
        return [*results, *(_gradients(results, tensors) if has_gradients else ()), *tensors]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", FallbackWarning)
        if name in LACKING:
            warnings.filterwarnings("ignore", f".*aten::({LACKING[name]})", FallbackWarning)
        want = run(partial(_in_float32, call) if name in COARSE and dtype.itemsize == 2 else call)
        torch.compiler.reset()
        options = {"backend": backend, "fullgraph": True, "dynamic": is_dynamic}
        assert_matches(run(torch.compile(lambda *tensors: call(*tensors), **options)), want)


def _in_float32(function, *halves):
    return [result.to(halves[0].dtype) for result in function(*(x.float() for x in halves))]


def _copy(tensor):
    """With the same strides."""
    storage = tensor.untyped_storage().clone()
    place = (tensor.storage_offset(), tensor.shape, tensor.stride())
    return tensor.new_empty(0).set_(storage, *place).requires_grad_(tensor.requires_grad)


def _gradients(results, tensors):
    results = [x for x in results if isinstance(x, torch.Tensor) and x.requires_grad]
    tensors = [x for x in tensors if x.requires_grad]
    if not (results and tensors):
        return ()
    weights = [torch.randn(x.shape, dtype=x.dtype) for x in results]
    return torch.autograd.grad(results, tensors, weights, materialize_grads=True)
