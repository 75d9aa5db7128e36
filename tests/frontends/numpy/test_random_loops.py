"""Seeded nests of loops and branches that update arrays, with readers of their older contents."""

import os
from random import Random

import numpy as np
import pytest

import tensmith as ts
from support.jit import check_call

SEEDS = range(*map(int, os.environ.get("FUZZ_PROGRAMS", "0:4").split(":")))
STATEMENTS = [
    *["{x}[i % 3, {k}] = {y}[{k}, i % 3] + i + 1"] * 4,
    "{x}[i % 3] += {y}[{k}] % 5",
    "old = {x}.copy()",
    "{x}[{k}, i % 3] += old.sum() % 7",
    "{x} = ({x} + old) % 11",
    "a, b = b, a",
]


def block(rng, depth):
    """The lines of a function of `i` and the state."""
    lines = ["a, b = state"]
    for _ in range(rng.randint(1, 3)):
        fields = {"x": rng.choice("aab"), "y": rng.choice("ab"), "k": rng.randrange(3)}
        kind = rng.choice(["loop", "branch", "plain"] if depth < 3 else ["plain"])
        for name in {"loop": "f", "branch": "fg", "plain": ""}[kind]:
            inner = (
                ["return state"] if name == "g" and rng.random() < 0.5 else block(rng, depth + 1)
            )
            lines += [f"def {name}(i, state, old=old):", *(f"    {line}" for line in inner)]
        text = {
            "loop": "a, b = ts.fori_loop(0, {k} + 1, f, (a, b))",
            "branch": "a, b = ts.cond(({y}[0, {k}] + i) % 2, f, g, i, (a, b))",
            "plain": rng.choice(STATEMENTS),
        }
        lines.append(text[kind].format(**fields))
    return [*lines, "return a, b"]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_nest(seed):
    lines = ["def f(i, state, old=old):", *(f"    {line}" for line in block(Random(seed), 1))]
    lines.append("return ts.fori_loop(0, 3, f, (a, b))")
    text = "\n    ".join(["def program(a, b, old):", *lines])
    print(text)
    exec(text, scope := {"ts": ts})
    check_call(ts.jit(scope["program"]), *np.arange(27).reshape(3, 3, 3).copy())
