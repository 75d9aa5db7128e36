"""Steps on the elements at one index."""

import numpy as np
from onnx import helper

from fuzz.graphs.growing import require

SMOOTH = [
    "Cos", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Sigmoid",
    "Sin", "Softplus", "Softsign", "Tanh",
]  # fmt: skip
COMPARISONS = ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"]
_TYPES = ["bfloat16", "bool", "float16", "float32", "float64", "int8", "int32", "int64", "uint8"]


def number(value, like):
    return np.asarray(value).astype(like.dtype)


def cast(g, x, dtype):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return x if x.dtype == dtype else g.Cast(x, to=code)


def activate(g, x):
    if x.is_float and g.chance(0.2 if g.is_whole else 0.6):
        return getattr(g, g.choice(SMOOTH))(x)
    if g.chance(0.2):
        return g.Clip(x, number(0, x), number(g.choice([1, 6]), x))
    return getattr(g, g.choice(["Relu", "Relu", "Abs", "Neg"]))(x)


def combine(g, x):
    operator = g.choice(["Add", "Add", "Add", "Mul", "Mul", "Sub", "Max", "Min"])
    return getattr(g, operator)(*g.sample([x, g.partner(x)], 2))


def gate(g, x):
    """Uses its operand twice."""
    return getattr(g, g.choice(["Add", "Mul"]))(x, activate(g, x))


def divide(g, x):
    divisor = g.Add(g.Abs(g.partner(x)), number(1, x))
    if not x.is_float:
        require(all(known.array.min(initial=1) > 0 for known in divisor.calls))
    return g.Div(x, divisor) if x.is_float or g.chance(0.5) else g.Mod(x, divisor)


def root(g, x):
    require(x.is_float)
    positive = g.Add(g.Abs(x), number(0.5, x))
    if g.chance(0.4):
        return g.Pow(positive, number(g.choice([2, 3, 0.5, -0.5, 1.5, -1, 0.25]), x))
    return getattr(g, g.choice(["Sqrt", "Log", "Reciprocal"]))(positive)


def round_off(g, x):
    return getattr(g, g.choice(["Floor", "Ceil", "Round", "Sign"]))(x)


def condition_on(g, x):
    if x.dtype == bool:
        return x
    other = g.partner(x) if g.chance(0.5) else number(g.choice([0, 1, 0.3]), x)
    return getattr(g, g.choice(COMPARISONS))(x, other)


def choose(g, x):
    mask = g.weights(x.shape[g.randint(0, x.rank) :], np.dtype(bool)) if g.chance(0.3) else None
    mask = mask or condition_on(g, x)
    chosen = g.Where(mask, *g.sample([x, g.partner(x)], 2))
    return [mask, chosen] if g.chance(0.25) else chosen


def logic(g, x):
    if x.dtype.kind in "iu":
        return getattr(g, g.choice(["BitwiseAnd", "BitwiseOr", "BitwiseXor"]))(x, g.partner(x))
    mask = condition_on(g, x)
    mask = getattr(g, g.choice(["And", "Or", "Xor"]))(g.Not(mask), g.partner(mask))
    return cast(g, mask, g.dtype)


def convert(g, x):
    dtype = np.dtype(g.choice(_TYPES) if x.dtype == g.dtype else g.dtype)
    require(dtype != x.dtype)
    return cast(g, x, dtype)


STEPS = {
    activate: 4, combine: 7, gate: 1, divide: 1, root: 1, round_off: 0.5, choose: 1.5, logic: 0.5,
    convert: 2,
}  # fmt: skip
