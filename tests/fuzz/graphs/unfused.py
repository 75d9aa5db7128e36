"""Tensmith with nothing fused: each node is a module of its own, with plain loops.

No two nodes share a kernel, a layout or memory, and no weight is a constant. A module has symbolic
sizes, so it serves every node of its kind in any graph.
"""

import re

import numpy as np

import tensmith as ts
from fuzz.graphs.steps.elementwise import COMPARISONS, SMOOTH
from fuzz.graphs.walking import model_of, signature_of

# Which operands are compiled in; and which are lists, whose length is.
_SETTINGS = {
    "CumSum": {1}, "Resize": {2}, "Slice": {3, 4}, "Squeeze": {1}, "Unsqueeze": {1}, "Reduce": {1},
}  # fmt: skip
_LISTS = {
    "ConstantOfShape": {0}, "Expand": {1}, "Pad": {1}, "Reshape": {1}, "Slice": {1, 2},
    "Split": {1}, "Tile": {1}, "TopK": {1},
}  # fmt: skip
_BROADCASTING = {"Einsum", "Expand", "Gemm", "MatMul"}
# These get their operands broadcast and flattened, so one module serves every rank.
_ELEMENTWISE = {
    *SMOOTH, *COMPARISONS, "Abs", "Add", "And", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Cast",
    "Ceil", "Div", "Floor", "Identity", "Log", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or",
    "Pow", "Reciprocal", "Relu", "Round", "Sign", "Sqrt", "Sub", "Where", "Xor",
}  # fmt: skip
# Added in order, a longer sum's errors can all lean one way. It gets the automatic schedule.
_LONGEST_IN_ORDER = 10_000


def _plain_loops(choice):
    return ts.Schedule(choice.schedule.outputs)


class Unfused:
    wrap, stack = staticmethod(np.asarray), staticmethod(np.stack)
    unwrap = staticmethod(np.ndarray.item)

    def __init__(self):
        self.target, self.modules = ts.Target(reviser=_plain_loops), {}

    def apply(self, node, operands):
        if node.op_type not in _ELEMENTWISE:
            return self._run(node, operands)
        spread = np.broadcast_arrays(*operands)
        return [self._run(node, [x.flatten() for x in spread])[0].reshape(spread[0].shape)]

    def _run(self, node, operands):
        declared = [x if x is None else _declared(node, n, x) for n, x in enumerate(operands)]
        parts = (x.tobytes() if isinstance(x, np.ndarray) else x for x in declared)
        sums = re.match(r"Reduce|Global|.*Normalization", node.op_type)
        is_long = bool(sums) and operands[0].size > _LONGEST_IN_ORDER
        key = (signature_of(node), *parts, *["in blocks"] * is_long)
        if key not in self.modules:
            target = "cpu" if is_long else self.target
            self.modules[key] = ts.compile(model_of(node, declared), target=target, threads=1)
        inputs = [x for x, kind in zip(operands, declared, strict=True) if isinstance(kind, tuple)]
        results = self.modules[key](*inputs)
        return results if isinstance(results, tuple) else [results]


def _declared(node, position, x):
    operator = "Reduce" if node.op_type.startswith("Reduce") else node.op_type
    if position in _SETTINGS.get(operator, ()):
        return x

    def is_pinned(axis):
        return (
            position in _LISTS.get(operator, ())
            or (operator in _BROADCASTING and x.shape[axis] == 1)
            or (operator.startswith("Conv") and position == 1 and axis > 1)
            or (operator.endswith("ND") and position == 1 and axis == x.ndim - 1)
        )

    return tuple(size if is_pinned(axis) else None for axis, size in enumerate(x.shape)), x.dtype
