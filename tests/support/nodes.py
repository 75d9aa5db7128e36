"""One ONNX node over symbolic sizes, compiled once and compared with an oracle at several."""

from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import tensmith as ts
from support import relative_error
from support.models import Model, reference_session
from tensmith.runtime.module import as_tuple

# What the letters in a shape stand for: nothing special, 1 wherever it can be, and no rows.
USUAL = {"n": 2, "c": 3, "d": 5, "h": 9, "w": 37}
LEAST = {"n": 1, "c": 1, "d": 3, "h": 4, "w": 5}
EMPTY = {**USUAL, "n": 0}


@dataclass(frozen=True)
class Input:
    """Uniform from `low` up to `high`, or else the `values` given. A shape is like "n 3 h w"."""

    shape: str
    dtype: str = "float32"
    low: float = -3
    high: float = 3
    values: object = None

    @property
    def sizes(self):
        return [int(size) if size.isdigit() else size for size in self.shape.split()]

    def draw(self, sizes, rng):
        if self.values is not None:
            return np.asarray(self.values, self.dtype)
        drawn = rng.uniform(self.low, self.high, [sizes.get(size, size) for size in self.sizes])
        if self.dtype == "bool":
            return np.asarray(drawn > 0)
        return np.asarray(np.floor(drawn) if "int" in self.dtype else drawn, self.dtype)


def fed(values, dtype="int64"):
    """These values, as an input and not as a constant."""
    return Input(" ".join(map(str, np.shape(values))), dtype, values=values)


def runtime(model, feeds):
    return reference_session(model).run(None, feeds)


def evaluator(model, feeds):
    with np.errstate(all="ignore"):
        return [np.asarray(x) for x in ReferenceEvaluator(model).run(None, feeds)]


@dataclass(frozen=True)
class Case:
    """A string among the operands is a float32 input's shape, and an array is a constant."""

    operator: str
    operands: tuple
    attributes: dict = field(default_factory=dict)
    opset: int = 22
    outputs: int = 1
    oracle: object = runtime
    sizes: tuple = (USUAL, LEAST, EMPTY)

    def __str__(self):
        words = (x.decode() if isinstance(x, bytes) else x for x in self.attributes.values())
        return "-".join([f"{self.operator}{self.opset}", *(x for x in words if isinstance(x, str))])

    def model(self):
        m, names = Model(self.opset), []
        for number, x in enumerate(self.operands):
            is_input = isinstance(x, Input)
            names.append(
                m.input(f"x{number}", x.sizes, x.dtype) if is_input else "" if x is None else x
            )
        made = getattr(m, self.operator)(*names, outputs=self.outputs, **self.attributes)
        return m.finish(*(made if self.outputs > 1 else [made]))

    def feeds(self, sizes):
        rng = np.random.default_rng(0)
        inputs = ((n, x) for n, x in enumerate(self.operands) if isinstance(x, Input))
        return {f"x{number}": x.draw(sizes, rng) for number, x in inputs}

    def check(self, tolerance=1e-5):
        model = self.model()
        module = ts.compile(model)
        for sizes in self.sizes:
            feeds = self.feeds(sizes)
            compare(module(**feeds), self.oracle(model, feeds), tolerance)

    def pinned(self):
        """At its first sizes alone."""

        def fixed(x):
            return replace(x, shape=" ".join(str(self.sizes[0].get(n, n)) for n in x.sizes))

        operands = tuple(fixed(x) if isinstance(x, Input) else x for x in self.operands)
        return replace(self, operands=operands, sizes=self.sizes[:1])

    def retyped(self, dtype, rounded_to=None):
        """With `dtype` wherever the schema has the first input's type, or None if it may not."""
        schema = onnx.defs.get_schema(self.operator, self.opset)
        kinds = [schema.inputs[min(n, len(schema.inputs) - 1)].type_str for n in range(9)]
        name = {"float32": "float", "float64": "double"}.get(dtype, dtype)
        is_float = getattr(self.operands[0], "dtype", None) == "float32"
        if not is_float or f"tensor({name})" not in schema.inputs[0].types:
            return None

        def changed(x, kind):
            if kind != kinds[0] or x is None:
                return x
            if isinstance(x, Input):
                return replace(x, dtype=dtype)
            return np.asarray(x).astype(rounded_to or dtype).astype(dtype)

        return replace(self, operands=tuple(map(changed, self.operands, kinds)))


def case(operator, *operands, **options):
    own = {
        name: options.pop(name)
        for name in ("opset", "outputs", "oracle", "sizes")
        if name in options
    }
    return Case(
        operator, tuple(Input(x) if isinstance(x, str) else x for x in operands), options, **own
    )


def compare(results, wanted, tolerance):
    """NaN and infinities must stand in the same places."""
    for got, want in zip(as_tuple(results), wanted, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want)
            continue
        got, want = got.astype(np.float64), want.astype(np.float64)
        is_finite = np.isfinite(want)
        np.testing.assert_array_equal(got[~is_finite], want[~is_finite])
        assert relative_error(got[is_finite], want[is_finite]) <= tolerance
