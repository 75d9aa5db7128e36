"""ONNX's reference evaluator in float64, and how far from it a right answer may be.

Beside each float value go a few shaken copies. At every node that rounds, their operands and
results get random errors as large as rounding to the node's own type could make. The tolerance is a
multiple of how far the copies have drifted, so it follows the conditioning of that very graph on
that very data. A value that nothing has rounded has no copies, and must match exactly.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from fuzz.graphs.shortcuts import shortcut_for
from fuzz.graphs.walking import attributes_of, model_of, signature_of

COPIES = 4
SAFETY = 16

# Each element of the result is an element of an operand, or its negative.
MOVES = {
    "Abs", "Clip", "Compress", "Concat", "ConstantOfShape", "DepthToSpace", "Expand", "Flatten",
    "Gather", "GatherElements", "GatherND", "GlobalMaxPool", "Identity", "Max", "MaxPool", "Min",
    "Neg", "Pad", "ReduceMax", "ReduceMin", "Relu", "Reshape", "Slice", "SpaceToDepth", "Split",
    "Squeeze", "Tile", "TopK", "Transpose", "Trilu", "Unsqueeze", "Where",
}  # fmt: skip
# On small whole numbers these are exact in any order.
POLYNOMIALS = {
    "Add", "Conv", "ConvTranspose", "CumSum", "Einsum", "Gemm", "MatMul", "Mul", "ReduceSum",
    "ScatterElements", "ScatterND", "Sub",
}  # fmt: skip
# Each element's error follows its own size. With the rest it may follow the tensor's largest.
SIMPLE = {"Add", "Cast", "DequantizeLinear", "Div", "Exp", "Mul", "Reciprocal", "Sqrt", "Sub"}
# Whatever their type, the evaluator computes these in float32, or rounds their constants to that.
COARSE = {
    "Attention", "Erf", "Gelu", "GroupNormalization", "HardSigmoid", "HardSwish",
    "LayerNormalization", "LeakyRelu", "RMSNormalization", "Resize",
}  # fmt: skip
# Their later operands are settings, which keep their own types.
WITH_SETTINGS = {"DequantizeLinear", "Pow", "QuantizeLinear", "Resize"}


class Unsuitable(Exception):
    """The node has no one right answer on this data, or none that is worth comparing."""


def is_float(dtype):
    return dtype.kind not in "biu"


def largest(array):
    """Of the finite elements' sizes."""
    sizes = np.abs(array, dtype=np.float64)
    peak = sizes.max(initial=0)
    return float(peak if peak < np.inf else sizes.max(initial=0, where=sizes < np.inf))


@dataclass(frozen=True)
class Known:
    """A value in one call. If `dtype` is a float, the arrays are float64."""

    array: np.ndarray
    dtype: np.dtype
    copies: tuple = ()

    @cached_property
    def tolerance(self):
        if not self.copies:
            return 0
        with np.errstate(invalid="ignore"):
            drift = max(largest(copy - self.array) for copy in self.copies)
        return SAFETY * max(drift, _unit(self.dtype) / 2 * largest(self.array))

    def copy(self, number):
        return self.copies[number] if self.copies else self.array


class Reference:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.evaluators = {}

    def wrap(self, array):
        return Known(_widened(array), array.dtype)

    def unwrap(self, known):
        return known.array.item()

    def stack(self, rows):
        if len({row.array.shape for row in rows}) > 1:
            raise Unsuitable("rows of several shapes")
        count = max(len(row.copies) for row in rows)
        copies = tuple(np.stack([row.copy(n) for row in rows]) for n in range(count))
        return Known(np.stack([row.array for row in rows]), rows[0].dtype, copies)

    def apply(self, node, operands):
        data = operands[:1] if node.op_type in WITH_SETTINGS else operands
        settings = [x and x.array.astype(x.dtype) for x in operands[len(data) :]]

        def evaluate(change, *, is_copy=True):
            return self._evaluate(node, [*(x and change(x) for x in data), *settings], is_copy)

        arrays = evaluate(lambda x: x.array, is_copy=False)
        given = [x for x in operands if x]
        dtypes = [_result_type(node, given, array) for array in arrays]
        for array, dtype in zip(arrays, dtypes, strict=True):
            _require_in_range(node, given, array, dtype)
        is_shaken = any(x.copies for x in given)
        jumps = _require_settled(node, given, dtypes[0])
        runs = []
        if is_float(dtypes[0]) and not jumps:
            if _rounds(node) and (is_shaken or not _is_exact(node, given, dtypes[0], evaluate)):
                runs = self._shaken(node, given, arrays[0], dtypes[0], evaluate)
            elif is_shaken:
                runs = [evaluate(lambda x, n=n: x.copy(n)) for n in range(COPIES)]
        return [
            Known(array, dtype, tuple(run[n] for run in runs if is_float(dtype)))
            for n, (array, dtype) in enumerate(zip(arrays, dtypes, strict=True))
        ]

    def _shaken(self, node, operands, result, dtype, evaluate):
        unit, floor = _unit(dtype), float(ml_dtypes.finfo(dtype).smallest_normal)
        if node.op_type not in SIMPLE:
            # Sums are in float32 at least, and their error grows as the root of their length.
            summed_in = np.float64 if unit < 1e-10 and node.op_type not in COARSE else np.float32
            unit = max(unit, _unit(summed_in) * math.sqrt(_terms(node, operands, result)))
            floor = max(floor, largest(result))

        def noise(array):
            return unit * self.random.uniform(-1, 1, array.shape)

        runs = []
        for n in range(COPIES):
            (y,) = evaluate(lambda x, n=n: _scaled(x.copy(n), 1 + noise(x.array)))
            if np.isnan(y).any():
                raise Unsuitable("too near the edge of its domain")
            runs.append([np.asarray(y * (1 + noise(y)) + floor * noise(y))])
        return runs

    def _evaluate(self, node, arrays, is_copy):
        types = [None if x is None else ((None,) * x.ndim, x.dtype) for x in arrays]
        shortcut = shortcut_for(node, arrays, is_copy)
        key = (signature_of(node), *types, shortcut)
        if key not in self.evaluators:
            model = model_of(node, types)
            self.evaluators[key] = ReferenceEvaluator(model, new_ops=shortcut and [shortcut])
        feeds = {f"x{n}": x for n, x in enumerate(arrays) if x is not None}
        try:
            with np.errstate(all="ignore"):
                return [_widened(np.asarray(x)) for x in self.evaluators[key].run(None, feeds)]
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            raise Unsuitable(f"the evaluator refuses {node.op_type}: {error}") from error


def _unit(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def _widened(array):
    return array.astype(np.float64, copy=False) if is_float(array.dtype) else array


def _scaled(array, factor):
    return np.asarray(array * factor) if is_float(array.dtype) else array


def _result_type(node, operands, array):
    if not is_float(array.dtype):
        return array.dtype
    if node.op_type == "Cast":
        return helper.tensor_dtype_to_np_dtype(attributes_of(node)["to"])
    if node.op_type == "ConstantOfShape":
        return helper.tensor_dtype_to_np_dtype(attributes_of(node)["value"].data_type)
    return next(x.dtype for x in operands if is_float(x.dtype))


def _rounds(node):
    attributes = attributes_of(node)
    if node.op_type.startswith("Scatter"):
        return attributes["reduction"] == b"add"
    return node.op_type not in MOVES and attributes.get("mode") != b"nearest"


def _is_exact(node, operands, dtype, evaluate):
    """For operands that are."""
    if node.op_type not in POLYNOMIALS:
        return node.op_type == "Cast"
    if any((x.array % 1).any() for x in operands if largest(x.array) < np.inf):
        return False
    if node.op_type == "Sub":
        most = sum(largest(x.array) for x in operands)
    else:
        most = largest(evaluate(lambda x: np.abs(x.array) if is_float(x.dtype) else x.array)[0])
    return most * _unit(dtype) <= 1


def _terms(node, operands, result):
    """About how many numbers are added up for one of the result's."""
    if node.op_type.startswith("Conv"):
        return max(operands[1].array.size // max(result.shape[1], 1), 1)
    sums = ("Reduce", "Cum", "Global", "Einsum", "Gemm", "MatMul", "Attention", "Scatter")
    if not node.op_type.startswith(sums) and not node.op_type.endswith(("max", "Normalization")):
        return 1
    longest = max(size for x in operands for size in (1, *x.array.shape))
    return max(longest, operands[0].array.size / max(result.size, 1))


def _require_in_range(node, operands, array, dtype):
    """An infinity may pass through, as a mask's does, but none may arise."""
    if is_float(dtype):
        is_masked = any(is_float(x.dtype) and np.isinf(x.array).any() for x in operands)
        if np.isnan(array).any() or (np.isinf(array).any() and not is_masked):
            raise Unsuitable("not finite")
        if largest(array) > float(ml_dtypes.finfo(dtype).max) / 16:
            raise Unsuitable("near overflow")
    is_truncated = node.op_type == "Cast" and dtype.kind in "iu" and is_float(operands[0].dtype)
    if is_truncated and (np.abs(array - operands[0].array) >= 1).any():
        raise Unsuitable("outside the integer type")


def _require_settled(node, operands, dtype):
    """No operand within its tolerance may fall on the other side of a jump.

    Returns whether the results are therefore exact.
    """
    x = operands[0].array
    match node.op_type:
        case "Floor" | "Ceil":
            gaps = x - np.rint(x)
        case "Cast" if is_float(operands[0].dtype) and not is_float(dtype):
            gaps = x if dtype.kind == "b" else x - np.rint(x)
        case "Round":
            gaps = x % 1 - 0.5
        case "QuantizeLinear":
            gaps = x % operands[1].array - operands[1].array / 2
        case "Sign" | "NonZero":
            gaps = x
        case "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual" | "Equal":
            gaps = x * 1.0 - operands[1].array
        case "ArgMax" | "ArgMin" | "TopK":
            attributes = attributes_of(node)
            sign = -1.0 if node.op_type == "ArgMax" or attributes.get("largest") else 1.0
            count = operands[1].array.item() if node.op_type == "TopK" else 1
            ordered = np.sort(np.moveaxis(x * sign, attributes["axis"], -1))
            gaps = np.diff(ordered[..., : count + 1]) / 2
        case _:
            return False
    if (slack := sum(each.tolerance for each in operands)) and (np.abs(gaps) <= slack).any():
        raise Unsuitable("too near a jump")
    return node.op_type != "TopK"
