"""Small models for the tests of saving, caching and exporting, each with its reference."""

import subprocess
import sys

import numpy as np

from support import normal
from support.models import Model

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
