"""Small models for the tests of saving, caching and exporting, each with its reference."""

import subprocess
import sys

import numpy as np

from support import normal
from support.graphs import build_graph
from support.models import Model
from tensmith.dtypes import BOOL
from tensmith.graph import control
from tensmith.graph.decompose import indexing

TABLE, FIRST, SECOND = normal(50, 24), normal(24, 70), normal(70, 9)


def classifier(second=SECOND):
    """A lookup and two layers, for any batch. Some weights are packed, and some are not."""
    m = Model()
    rows = m.Gather(TABLE, m.input("ids", ["batch"], "int64"))
    return m.finish(m.Softmax(m.MatMul(m.Relu(m.MatMul(rows, FIRST)), second)))


def classify(ids, second=SECOND):
    scores = np.maximum(TABLE[ids].astype(np.float64) @ FIRST, 0) @ second
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def python(program, *arguments, **options):
    """Runs a program in a new interpreter, and returns what it prints."""
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def picking():
    """A loop whose values grow, a branch, and outputs whose sizes depend on data."""

    def build(b, x, place):
        kept = b.gather(x, [indexing.true_positions(b, b.apply("lt", x, 0.0))], 0, "x")
        go = b.scalar(True, BOOL)

        def double(step, values):
            return go, [b.concat([values, b.apply("neg", values)], 0)], []

        (grown,) = control.loop(b, 3, go, [kept], double)
        (signed,) = control.branch(
            b, b.apply("lt", place, 9), lambda: [b.apply("abs", grown)], lambda: [grown]
        )
        return [grown, b.apply("mul", signed, b.gather(x, [place], 0, "x"))]

    return build_graph(build, x=(["n"], "float32"), place=([], "int64"))


def pick(x, place):
    grown = x[x < 0]
    for _ in range(3):
        grown = np.concatenate([grown, -grown])
    return grown, (abs(grown) if place < 9 else grown) * x[place]
