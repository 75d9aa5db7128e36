"""The engines that take a workload as Python code. Each imports only its own library."""

import os
import warnings
from functools import partial

import numpy as np

from benchmarks.formulas import FORMULAS


def _formula(kernel, side, library):
    formula = FORMULAS[kernel.formula]
    return partial(getattr(formula, side) or formula.arrays, library, **kernel.options)


def _function(workload, side, library, convert):
    """Of the inputs alone, with the weights and options bound."""
    code = _formula(workload.kernel, side, library)
    weights = list(map(convert, workload.weights))
    return lambda *inputs: code(*inputs, *weights)


def numpy(workload, threads):
    code = _formula(workload.kernel, "arrays", np)
    return partial(code, *workload.inputs.values(), *workload.weights)


def jit(workload, threads):
    import tensmith as ts

    function = ts.jit(_function(workload, "arrays", np, np.asarray), threads=threads)
    return partial(function, *workload.inputs.values())


def jax(workload, threads):
    import jax

    jax.config.update("jax_enable_x64", True)
    function = jax.jit(_function(workload, "jax", jax.numpy, jax.numpy.asarray))
    inputs = list(map(jax.numpy.asarray, workload.inputs.values()))
    return lambda: function(*inputs).block_until_ready()


def _network(workload, convert):
    import torch

    if workload.kernel is None:
        from tools.export_models import network

        return network(workload.network)

    class Network(torch.nn.Module):
        def forward(self, *inputs):
            return code(*inputs, self.weight) if is_weighted else code(*inputs)

    code, is_weighted = _formula(workload.kernel, "torch", torch), bool(workload.weights)
    network = Network().eval()
    if is_weighted:
        # Inductor freezes and packs only what the module holds.
        (weight,) = workload.weights
        network.weight = torch.nn.Parameter(convert(weight), requires_grad=False)
    return network


def _in_torch(workload, threads, backend=None, convert=None):
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    convert = convert or torch.from_numpy
    network = _network(workload, convert)
    if backend:
        torch.compiler.reset()
        network = torch.compile(network, backend=backend, dynamic=False)
    return partial(network if backend else network.forward, *map(convert, workload.inputs.values()))


def eager(workload, threads):
    return _in_torch(workload, threads)


def cdist(workload, threads):
    import torch

    torch.set_num_threads(threads)
    return partial(torch.cdist, *map(torch.from_numpy, workload.inputs.values()))


def backend(workload, threads):
    return _in_torch(workload, threads, "tensmith")


def inductor(workload, threads):
    # Lets it pack and fold weights, as ONNX engines do.
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    return _in_torch(workload, threads, "inductor")


def exact(workload, threads):
    """PyTorch, with floats widened to float64."""
    import torch

    def widen(array):
        return torch.from_numpy(array.astype(np.float64) if array.dtype.kind == "f" else array)

    return _in_torch(workload, threads, convert=widen)


def export(workload):
    """Writes the kernel as two ONNX models: one with every size pinned, and a symbolic one."""
    import torch

    words = dict(zip(workload.inputs, workload.kernel.axes.split(), strict=False))
    symbolic = {
        name: {axis: letter for axis, letter in enumerate(word) if letter.islower()}
        for name, word in words.items()
    }
    inputs = tuple(map(torch.from_numpy, workload.inputs.values()))
    for path, axes in ((workload.model, None), (workload.symbolic_model, symbolic)):
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                _network(workload, torch.from_numpy),
                inputs,
                path,
                input_names=list(words),
                dynamic_axes=axes,
                opset_version=20,
                dynamo=False,
            )


def adams2019(workload, threads):
    return _in_halide(workload, threads, "Adams2019")


def mullapudi2016(workload, threads):
    return _in_halide(workload, threads, "Mullapudi2016")


def _in_halide(workload, threads, scheduler):
    from benchmarks.halide_stencils import prepare

    os.environ["HL_NUM_THREADS"] = str(threads)
    return prepare(workload.kernel.formula, *workload.inputs.values(), threads, scheduler)
