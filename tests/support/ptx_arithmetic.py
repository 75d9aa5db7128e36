"""PTX's instructions on registers. One that is not here is an error, as is an inexact one."""

import functools

import ml_dtypes
import numpy as np

_PLAIN = {
    "add": np.add, "sub": np.subtract, "neg": np.negative, "abs": np.abs, "sqrt": np.sqrt,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert,
    "min": np.fmin, "max": np.fmax, "mov": np.copy, "rcp": lambda x: 1 / x,
    "copysign": lambda sign, size: np.copysign(size, sign), "cvta": np.copy,
}  # fmt: skip
_TESTS = {
    "eq": np.equal, "ne": lambda a, b: (a < b) | (a > b), "lt": np.less, "le": np.less_equal,
    "gt": np.greater, "ge": np.greater_equal, "num": lambda a, b: (a == a) & (b == b),
    "lo": np.less, "ls": np.less_equal, "hi": np.greater, "hs": np.greater_equal,
}  # fmt: skip
_ROUNDINGS = {"rzi": np.trunc, "rni": np.rint, "rmi": np.floor, "rpi": np.ceil}


@functools.cache
def numpy_type(kind):
    if kind in ("pred", "bf16"):
        return np.dtype(bool if kind == "pred" else ml_dtypes.bfloat16)
    return np.dtype({"b": "u", "s": "i"}.get(kind[0], kind[0]) + str(int(kind[1:]) // 8))


def compute(name, suffixes, sources, read):
    """`read(operand, kind)` gives an operand's values."""
    *modes, kind = suffixes
    assert not {"approx", "full", "ftz", "rz", "rm", "rp"} & {*modes}, (name, suffixes)
    if name == "cvt":
        return _convert(modes[:-1], modes[-1], [read(x, kind) for x in sources])
    if kind.endswith("x2"):

        def read_halves(operand, half):
            return read(operand, "b32").copy().view(numpy_type(half))

        return compute(name, [*modes, kind[:-2]], sources, read_halves).view("u4")
    if name == "selp":
        return np.where(read(sources[2], "pred"), read(sources[0], kind), read(sources[1], kind))
    if name in ("shl", "shr", "bfe"):
        return _shift(name, read(sources[0], kind), *(read(x, "u32") for x in sources[1:]))
    if name in ("mul", "mad") and kind[0] in "su":
        product = _multiply(modes[0], *(read(x, kind) for x in sources[:2]))
        wide = f"{kind[0]}{8 * product.itemsize}"
        return product + read(sources[2], wide) if name == "mad" else product
    args = [read(source, kind) for source in sources]
    if kind[0] == "f" and name in ("add", "sub", "mul", "div", "fma", "sqrt", "rcp"):
        # Without a rounding mode, ptxas would be free to fuse a product with a sum.
        assert modes == ["rn"], (name, suffixes)
    if name in _PLAIN:
        return (
            {"min": np.minimum, "max": np.maximum}[name](*args)
            if "NaN" in modes
            else _PLAIN[name](*args)
        )
    return _OTHERS[name](modes, *args)


def _test(modes, a, b):
    (test,) = modes
    if test in _TESTS:
        return _TESTS[test](a, b)
    unordered = ~_TESTS["num"](a, b)
    return unordered if test == "nan" else unordered | _TESTS[test.removesuffix("u")](a, b)


def _divide(modes, a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _fused(modes, a, b, c):
    wide = np.float64 if a.itemsize < 8 else np.longdouble
    return (a.astype(wide) * b + c).astype(a.dtype)


def _permute(modes, a, b, selector):
    assert not modes
    pool = np.stack([a, b], 1).view("u1")
    nibbles = selector[:, None] >> np.arange(0, 16, 4) & 15
    picked = np.take_along_axis(pool, nibbles & 7, 1)
    return np.where(nibbles & 8, (picked >> 7) * 255, picked).astype("u1").view("u4")[:, 0]


def _funnel(modes, low, high, count):
    count = count & 31 if modes[1] == "wrap" else np.minimum(count, 32)
    both = high.astype("u8") << 32 | low
    return (both << count >> 32 if modes[0] == "l" else both >> count).astype("u4")


def _insert(modes, part, whole, start, length):
    mask = ((1 << length) - 1) << start
    return whole & ~mask | part << start & mask


def _leading_zeros(modes, a):
    return np.array([8 * a.itemsize - x.bit_length() for x in a.tolist()], "u4")


_OTHERS = {
    "setp": _test,
    "mul": lambda modes, a, b: a * b,
    "div": _divide,
    "rem": lambda modes, a, b: np.fmod(a, b),
    "fma": _fused,
    "prmt": _permute,
    "bfi": _insert,
    "shf": _funnel,
    "popc": lambda modes, a: np.bitwise_count(a).astype("u4"),
    "clz": _leading_zeros,
}


def _multiply(part, a, b):
    if part == "lo":
        return a * b
    if a.itemsize == 8:
        return ((a.astype(object) * b.astype(object)) >> 64).astype(a.dtype)
    wide = a.astype(f"{a.dtype.kind}{2 * a.itemsize}") * b
    return wide if part == "wide" else (wide >> 8 * a.itemsize).astype(a.dtype)


def _shift(name, value, count, length=None):
    """NumPy's shifts also treat a count beyond the width as the width."""
    bits = 8 * value.itemsize
    count = np.minimum(count, bits).astype(value.dtype)
    if name == "bfe":
        spare = (bits - np.minimum(length, bits - count)).astype(value.dtype)
        return value >> count << spare >> spare
    return value << count if name == "shl" else value >> count


def _convert(modes, kind, values):
    if kind.endswith("x2"):
        high, low = (x.astype(numpy_type(kind[:-2])) for x in values)
        return np.stack([low, high], 1).view("u4")[:, 0]
    (value,), dtype = values, numpy_type(kind)
    assert len(modes) <= 1
    assert not modes or modes[0] in ("rn", *_ROUNDINGS), modes
    if modes and modes[0] in _ROUNDINGS:
        value = _ROUNDINGS[modes[0]](value.astype("f8"))
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            # NaN gives 0, unless either type has 64 bits: then only the top bit is set.
            is_wide = 8 in (values[0].itemsize, dtype.itemsize)
            top = limits.min or limits.max // 2 + 1
            whole = np.nan_to_num(value, nan=top * is_wide).tolist()
            return np.array([min(max(int(x), limits.min), limits.max) for x in whole], dtype)
    return value.astype(dtype)
