"""Shows how compile time and memory grow with a program: `python -m benchmarks.scaling`.

Each program is written once, and goes through every interface. A figure runs from the program's
description to its first result, in a process of its own and with no cache, and counts processor
time. The exit status is 1 if a result is wrong, or if a step of the longest program costs more
than twice what a step of the one before it does.
"""

import argparse
import itertools
import operator
import os
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.worker import new_process

ROWS, COLUMNS = 8, 16
MOST_GROWTH = 2


def graph(nodes):
    """Residual layers of five nodes, each with its own weights."""
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    layers = [(normal((COLUMNS, COLUMNS)) / COLUMNS, normal(COLUMNS)) for _ in range(nodes // 5)]

    def run(x):
        for weights, bias in layers:
            x = x + abs(x @ weights + bias) * 1e-3
        return x

    return run


def chain(steps):
    """No two steps have the same number, so no kernel serves twice."""

    def run(x):
        for step in range(steps):
            number = 1 + step / 2**20
            x = x + -number if step % 3 == 0 else abs(x) if step % 3 == 1 else x * number
        return x

    return run


def reuse(steps):
    """Written out as a tree, it would have 2^steps leaves."""

    def run(x):
        for _ in range(steps):
            x = abs(x) * 0.75 + x * -1.25
        return x

    return run


PROGRAMS = {graph: (1000, 10_000), chain: (200, 2000), reuse: (6, 30, 60)}


class Traced:
    """Turns Python's operators into calls of `apply(name, *operands)`."""

    def __init__(self, value, apply):
        self.value, self.apply = value, apply

    def _call(self, name, *others):
        operands = (x.value if isinstance(x, Traced) else np.asarray(x, "f") for x in others)
        return Traced(self.apply(name, self.value, *operands), self.apply)

    def __add__(self, other):
        return self._call("add", other)

    def __mul__(self, other):
        return self._call("mul", other)

    def __matmul__(self, other):
        return self._call("matmul", other)

    def __abs__(self):
        return self._call("abs")


# Each interface takes a program and the number or name of its rows. It writes what a user would
# have at hand, and returns a function that takes the target and compiles that.


def onnx_model(program, rows):
    from onnx import TensorProto, helper, numpy_helper

    import tensmith as ts

    nodes, weights = [], []

    def name_of(operand):
        if not isinstance(operand, str):
            weights.append(numpy_helper.from_array(operand, f"w{len(weights)}"))
        return operand if isinstance(operand, str) else weights[-1].name

    def apply(name, *operands):
        kind = "MatMul" if name == "matmul" else name.title()
        nodes.append(helper.make_node(kind, list(map(name_of, operands)), [f"v{len(nodes)}"]))
        return nodes[-1].output[0]

    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, COLUMNS])]
        for name in ("x", program(Traced("x", apply)).value)
    ]
    whole = helper.make_graph(nodes, "scaling", *ends, weights)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 18)])
    return partial(ts.compile, model.SerializeToString())


def jit(program, rows):
    import tensmith as ts

    def compile(target):
        function = ts.jit(program, target=target)
        if isinstance(rows, str):
            # The next length makes the rows symbolic.
            function(np.zeros((ROWS + 1, COLUMNS), np.float32))
        return function

    return compile


def graph_builder(program, rows):
    import tensmith as ts
    from tensmith.graph import GraphBuilder, tensor_type
    from tensmith.graph.decompose.products import matmul

    def compile(target):
        b = GraphBuilder({"x": tensor_type([rows, COLUMNS], "float32")})

        def apply(name, *operands):
            values = [b.constant(x) if isinstance(x, np.ndarray) else x for x in operands]
            return matmul(b, *values) if name == "matmul" else b.apply(name, *values)

        result = program(Traced(b.inputs["x"], apply)).value
        return ts.compile(b.finish("scaling", {"y": result}), target=target)

    return compile


def _kernel(define, rows, target):
    import tensmith as ts

    X = ts.placeholder((ts.dim(rows) if isinstance(rows, str) else rows, COLUMNS))
    return ts.compile([X, define(X)], target=target)


def computes(program, rows):
    """A `ts.compute` for each step."""
    import tensmith as ts

    def element(x, i, j):
        return x[i, j] if isinstance(x, ts.Tensor) else ts.constant(x)[j] if x.ndim else x[()]

    def apply(name, X, *others):
        if name == "matmul":
            W, k = ts.constant(*others), ts.reduce_axis(COLUMNS)
            return ts.compute(X.shape, lambda i, j: ts.sum(X[i, k] * W[k, j], k))
        step = getattr(operator, name)
        return ts.compute(X.shape, lambda i, j: step(*(element(x, i, j) for x in (X, *others))))

    return partial(_kernel, lambda X: program(Traced(X, apply)).value, rows)


def one_compute(program, rows):
    import tensmith as ts

    return partial(_kernel, lambda X: ts.compute(X.shape, lambda i, j: program(X[i, j])), rows)


def torch_compile(program, rows):
    """Dynamo's own work counts too. The graph is traced beforehand, as a model's would be."""
    import torch

    def apply(name, *operands):
        values = [x.item() if isinstance(x, np.ndarray) and not x.ndim else x for x in operands]
        values = [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in values]
        return getattr(operator, name)(*values)

    module = torch.fx.symbolic_trace(lambda x: program(Traced(x, apply)).value)

    def compile(target):
        torch.compiler.reset()
        compiled = torch.compile(module, backend="tensmith", dynamic=isinstance(rows, str))
        return lambda x: compiled(torch.from_numpy(x)).numpy()

    return compile


INTERFACES = [onnx_model, jit, graph_builder, computes, one_compute, torch_compile]


def can_write(interface, program):
    """One element's expression cannot hold a chain of matrix products."""
    return (interface, program) != (one_compute, graph)


def example():
    return np.random.default_rng(1).uniform(-1, 1, (ROWS, COLUMNS)).astype(np.float32)


def is_right(result, program):
    return np.allclose(result, program(example().astype(np.float64)), rtol=2e-4, atol=2e-4)


def _status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(dict(line.split(":") for line in lines)[field].split()[0])


def _processor_time():
    """With that of a C compiler."""
    return time.process_time() + sum(os.times()[2:4])


def measure(interface, program, length, rows, target):
    """Seconds, the growth of resident memory at its peak, and whether the result is right."""
    interface(program(5), rows)(target=target)(example())
    compile = interface(program(length), rows)
    Path("/proc/self/clear_refs").write_text("5")
    held, start = _status("VmRSS"), _processor_time()
    result = compile(target=target)(example())
    seconds, peak = _processor_time() - start, _status("VmHWM")
    return seconds, peak - held, is_right(result, program(length))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    for option, functions in (("--programs", PROGRAMS), ("--interfaces", INTERFACES)):
        names = [function.__name__ for function in functions]
        parser.add_argument(option, nargs="+", choices=names, default=names)
    parser.add_argument("--target", default="cpu", help="for all but torch.compile")
    parser.add_argument("--symbolic", action="store_true", help="leaves the number of rows open")
    options = parser.parse_args()
    os.environ.update(TENSMITH_CACHE_MB="0", TENSMITH_NUM_THREADS="1")
    rows, missed = "rows" if options.symbolic else ROWS, False
    print("| program | interface | steps | seconds | MB |\n| --- | --- | --- | --- | --- |")
    for (program, lengths), interface in itertools.product(PROGRAMS.items(), INTERFACES):
        names = program.__name__, interface.__name__
        is_wanted = names[0] in options.programs and names[1] in options.interfaces
        if not (is_wanted and can_write(interface, program)):
            continue
        figures = []
        for length in lengths:
            with new_process() as process:
                case = (interface, program, length, rows, options.target)
                figures.append(process.submit(measure, *case).result())
        seconds, sizes, right = zip(*figures, strict=True)
        columns = (lengths, (f"{x:.2f}" for x in seconds), (f"{x / 1e6:.0f}" for x in sizes))
        cells = [*names, *(" / ".join(map(str, column)) for column in columns)]
        print(f"| {' | '.join(cells)} |{'' if all(right) else ' WRONG'}", flush=True)
        growth = seconds[-1] / seconds[-2] * lengths[-2] / lengths[-1]
        missed |= growth > MOST_GROWTH or not all(right)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
