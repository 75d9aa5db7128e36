"""Seeded random NumPy programs: expressions, views, and writes through them.

A program grows a line at a time, and keeps each line that NumPy accepts. Its values stay small
whole numbers and halves, so that no rounding can excuse a difference or flip a comparison.
"""

import os
import random
import re
import warnings

import numpy as np
import pytest

import tensmith as ts
from support.jit import check_call

SEEDS = range(*map(int, os.environ.get("FUZZ_PROGRAMS", "0:40").split(":")))
DTYPES = ["?", "i1", "u1", "i2", "i4", "u4", "i8", "f2", "f4", "f4", "f8", "f8"]

EXPRESSIONS = """
{a} {op} {b}; {a} {op} {b}; {a} {op} {number}; {number} {op} {a}; {a} {op} {b}[{key}]; -{a}; ~{a}
np.{binary}({a}, {b}); np.{unary}({a}); np.where({a} > {b}, {c}, {number}); {a}.clip({n}, 3)
{a}.astype({dtype}); np.asarray({a}); np.array([{a}, {b}]); np.zeros({a}.shape, {dtype}) + {b}
{a}.{reduction}({axis}); np.{reduction}({a}, axis={axis}, keepdims=True); {a}.sum(({n}, {n}))
{a}.cumsum({axis}); np.sort({a}, {axis}); {a}.argsort({axis}, kind="stable"); {a}.copy()
{a} @ {b}; {a} @ {b}.T; np.dot({a}, {b}); np.tensordot({a}, {b}, ({n}, {n}))
np.einsum("...i,...i", {a}, {b}); np.einsum("i...,j->j...", {a}, {b})
{a}[{key}]; {a}[{key}]; {a}[{key}]; {a}[{key}]; {a}.T; {a}.swapaxes({n}, {n}); np.flip({a}, {axis})
{a}.reshape(-1); {a}.reshape({count}, -1); {a}.ravel(); np.expand_dims({a}, {n})
{a}.squeeze({n})
np.take({a}, {positions}, {axis}); np.concatenate([{a}, {b}], {axis}); np.stack([{a}, {b}], {n})
np.array_split({a}, {count}, {n})[-1]; np.pad({a}, ({count}, 1), {mode}); np.roll({a}, {n}, {axis})
windows({a}, {count}, {n}); np.bincount(abs({a}).ravel().astype(int) % 5); {a} * len({b})
"""
STATEMENTS = """
{a}[{key}] = {number}; {a}[{key}] = {b}; {a}[{key}] = {b}[{key}]; {a}[{key}] {update}= {number}
{a} {update}= {b}; {a} {update}= {number}; {a}[{a} > {number}] = {n}; {a}[{b} > 0] {update}= 2
np.add.at({a}, {positions}, True); np.maximum.at({a}, ({positions}, {positions}), {a}.max() > 0)
"""
# These round, so they come last and nothing reads them.
ENDINGS = """
{a}.mean({axis}); np.var({a}, {axis}); {a}.std({axis}, keepdims=True); np.linalg.norm({a}, axis={n})
{a} / {b}; {a} / {number}; np.tanh({a}); np.sqrt({a}); np.arctan2({a}, {b} + 9); abs({a}) ** 1.5
"""


def templates(text):
    return text.strip().replace("\n", "; ").split("; ")


class Choices:
    """Fills a template's fields."""

    def __init__(self, rng, names):
        self.rng, self.names = rng, names

    def __getitem__(self, field):
        pick = self.rng.choice
        if field in "abc":
            return pick(self.names + self.names[-2:] * 2)
        if field == "key":
            return ", ".join(self.part() for _ in range(pick([1, 1, 2, 2, 3])))
        if field == "positions":
            return pick(["[0, -1]", "[[1], [0]]", f"({self['a']} > 0).astype(int)"])
        options = {
            "op": "+ - * + - * // % < >= == & | ^ <<", "update": "+ - *", "n": "0 1 -1 2 -2",
            "number": "0 1 2 -3 0.5 2.0 True np.float32(2) np.int16(3) scale", "count": "1 2 3",
            "axis": "None 0 1 -1", "dtype": " ".join(map(repr, DTYPES)),
            "binary": "maximum minimum logical_and logical_or fmod copysign",
            "unary": "abs sign square floor isnan logical_not",
            "reduction": "sum prod max min argmax argmin any all",
            "mode": "'constant' 'edge' 'wrap' 'reflect'",
        }  # fmt: skip
        return pick(options[field].split())

    def part(self):
        pick, ends = self.rng.choice, ["", "", "", 0, 1, 2, -1, -2, 5, -7]
        step = pick(["", "", "", 2, -1, -2, 3])
        slices = [f"{pick(ends)}:{pick(ends)}:{step}", f"{pick(ends)}::{step}", ":"]
        return pick([*slices * 2, self["n"], "None", "...", self["positions"], f"{self['a']} > 0"])


def define(lines, names):
    scope = {"np": np, "windows": np.lib.stride_tricks.sliding_window_view}
    body = "".join(f"    {line}\n" for line in lines)
    exec(f"def program(x, y, z, scale):\n{body}    return {', '.join(names)},", scope)
    return scope["program"]


def is_sound(function, args, exact):
    """Whether NumPy runs it with no warning; if `exact`, to values that no rounding has touched."""
    with warnings.catch_warnings(), np.errstate(all="raise"):
        warnings.simplefilter("error")
        try:
            results = function(*(x.copy() for x in args[:3]), args[3])
        except Exception:
            return False
    # The limit also leaves out negative floats cast to unsigned, which NumPy does not define.
    values = [np.asarray(x, float) for x in results]
    return not exact or all(
        x.size <= 512 and x.ndim < 6 and (abs(x) < 128).all() and not (x * 8 % 1).any()
        for x in values
    )


def random_arguments(rng, kinds, sizes):
    numbers = np.random.default_rng(rng.getrandbits(32))
    arrays = []
    for dtype, axes in kinds:
        values = numbers.integers(-3 * (dtype[0] in "if"), 4, [sizes[axis] for axis in axes])
        arrays.append(np.array(values, dtype))
    return [*arrays, rng.choice([0.5, 2.0, -1.0])]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed):
    rng = random.Random(seed)
    kinds = [
        (rng.choice(DTYPES), rng.choice(["ij", "ij", "ji", "j", "i", "kij", ""])) for _ in "xyz"
    ]
    sizes = {axis: rng.choice([0, 1, *[2, 3, 4, 5] * 4]) for axis in "ijk"}
    # Every third program is called with growing sizes too, which makes them symbolic.
    calls = [
        random_arguments(rng, kinds, {axis: size + more for axis, size in sizes.items()})
        for more in (range(4) if seed % 3 == 0 else [0])
    ]
    lines, names = [], ["x", "y", "z"]
    while len(lines) < 9:
        exact = len(lines) < 8
        writes = exact and rng.random() < 0.3
        text = rng.choice(templates(STATEMENTS if writes else EXPRESSIONS if exact else ENDINGS))
        made = [] if writes else [f"v{len(lines)}"]
        line = " = ".join([*made, text.format_map(Choices(rng, names))])
        # NumPy's `at` forgets to refuse a read-only array.
        strict = re.sub(r"\.at\((\w+)", r".at(\1.__iadd__(False)", line)
        if all(is_sound(define([*lines, strict], names + made), args, exact) for args in calls):
            lines, names = [*lines, line], names + made
    print(kinds, sizes, *lines, sep="\n")
    compiled = ts.jit(define(lines, names))
    try:
        for args in calls * 3:
            check_call(compiled, *args)
    except ts.UnsupportedError as error:
        if "depends on how NumPy lays out memory" not in str(error):
            raise
        pytest.skip("it writes to a reshape that may be a view or a copy, which is refused")
