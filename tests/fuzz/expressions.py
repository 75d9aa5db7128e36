"""Random element-wise expressions, written once and evaluated by both Tensmith and NumPy."""

import operator

import ml_dtypes
import numpy as np

import tensmith as ts
from fuzz import picker

DTYPES = [
    np.dtype(name)
    for name in (
        "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
        "float16", ml_dtypes.bfloat16, "float32", "float64",
    )
]  # fmt: skip

_OPERATORS = "add sub mul truediv floordiv mod and_ or_ xor lshift rshift lt le eq ne gt ge"
BINARY = [(getattr(operator, name),) * 2 for name in _OPERATORS.split()]
BINARY += [(getattr(ts, name), getattr(np, name)) for name in ("fmod", "logical_and", "logical_or")]
UNARY = [(operator.neg,) * 2, (operator.invert,) * 2, (abs, abs)]
UNARY += [(getattr(ts, name), getattr(np, name)) for name in ("sqrt", "floor", "isnan")]
# Either zero may come out of these when zeros of both signs meet, so 0 is added to make it +0.
BINARY += [
    (lambda a, b: ts.maximum(a, b) + False, lambda a, b: np.maximum(a, b) + False),
    (lambda a, b: ts.minimum(a, b) + False, lambda a, b: np.minimum(a, b) + False),
]


def is_float(dtype):
    return dtype.kind not in "biu"


def astype(array, dtype):
    """NumPy's cast, except that a float saturates as it becomes an integer, and NaN gives 0."""
    array, dtype = np.asarray(array), np.dtype(dtype)
    if not (is_float(array.dtype) and dtype.kind in "iu"):
        return array.astype(dtype)
    limits = np.iinfo(dtype)
    wide = np.nan_to_num(array.astype(np.float64), nan=0, posinf=np.inf, neginf=-np.inf)
    exact = [int(max(limits.min, min(limits.max, x))) for x in wide.ravel().tolist()]
    return np.array(exact, dtype).reshape(array.shape)


def awkward_values(random, dtype, shape):
    """Small numbers, limits, and arbitrary bit patterns."""
    if dtype.kind == "b":
        return random.integers(0, 2, shape).astype(bool)
    if is_float(dtype):
        limits = ml_dtypes.finfo(dtype)
        special = [np.nan, np.inf, -np.inf, -0.0, 0.5, limits.max, limits.smallest_subnormal]
    else:
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize]
    count = int(np.prod(shape))
    choices = [
        random.integers(-3, 9, count).astype(dtype),
        np.array(special, dtype)[random.integers(len(special), size=count)],
        np.frombuffer(random.bytes(count * dtype.itemsize), dtype),
    ]
    picks = random.choice(3, count, p=[0.5, 0.2, 0.3])
    return np.stack(choices)[picks, np.arange(count)].reshape(shape)


def random_expression(random, leaves, steps):
    """Each leaf, and the result, is a pair of a Tensmith value and a NumPy array."""
    pool = list(leaves)

    pick = picker(random)
    for _ in range(steps):
        operands, kind = [pool[-1], pick(pool), pick(pool)], random.integers(10)
        if kind < 2:
            dtype = pick(DTYPES)
            pool.append((operands[0][0].astype(dtype), astype(operands[0][1], dtype)))
            continue
        if kind == 2:
            ours, theirs = ts.where, np.where
        elif kind == 3:
            (ours, theirs), operands = pick(UNARY), operands[:1]
        else:
            ours, theirs = pick(BINARY)
            # The compiler may merge added constants, so only integers meet Python's integers.
            number = 0.75 if is_float(operands[0][1].dtype) else pick([0, 1, 3, 100])
            is_added = ours is operator.add and number == 0.75
            other = (number, number) if kind < 6 and not is_added else operands[1]
            operands = [operands[0], other][:: pick([1, -1])]
        arrays = [array for _, array in operands]
        types = {np.asarray(array).dtype.name for array in arrays[-2:]}
        # ml_dtypes does not promote by NumPy's rules, so it is the reference only for like types.
        if "bfloat16" in types and len(types) > 1:
            continue
        try:
            expected = np.asarray(theirs(*arrays))
        except TypeError:
            continue
        value = ours(*(value for value, _ in operands))
        assert value.dtype.numpy == expected.dtype, (ours, operands)
        pool.append((value, expected))
    return pool[-1]
