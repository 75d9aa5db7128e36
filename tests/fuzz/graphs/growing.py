"""Grows a graph node by node, and knows each value in each of the calls that will be made.

A step may therefore try anything: one that turns out to be unsuitable is taken back.
"""

import math
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fuzz.graphs.reference import Reference, Unsuitable, is_float, largest
from fuzz.graphs.walking import OPSET, run_node

# Just under, at and just over the widths of vectors and tiles.
_WIDTHS = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65]
_LONG = [96, 127, 128, 129, 200, 255, 256, 257, 384, 513, 1025, 4099]
_DTYPES = {"float32": 38, "float64": 3, "float16": 4, "bfloat16": 1, "int32": 2, "int64": 2}


@dataclass(frozen=True, eq=False)
class Value:
    """`calls` has what is known of it in each call."""

    name: str
    calls: tuple

    @property
    def dtype(self):
        return self.calls[0].dtype

    @property
    def shape(self):
        """A size that differs from call to call is a tuple."""
        shapes = (known.array.shape for known in self.calls)
        return [each if len(set(each)) > 1 else each[0] for each in zip(*shapes, strict=True)]

    @property
    def rank(self):
        return self.calls[0].array.ndim

    @property
    def is_float(self):
        return is_float(self.dtype)


def require(condition):
    if not condition:
        raise Unsuitable("the step does not apply")


def fixed(size):
    require(isinstance(size, int) and size > 0)
    return size


def least(size):
    return int(np.min(size))


def most(size):
    return int(np.max(size))


class Grower(Random):
    """`g.Add(x, array)` adds a node and returns its value. Arrays and lists become constants."""

    def __init__(self, seed):
        super().__init__(seed)
        self.data, self.reference = np.random.default_rng(seed), Reference([seed, 1])
        self.dtype = np.dtype(self.weighted(_DTYPES))
        # On whole numbers, products are exact and ties are common.
        self.is_whole = self.dtype.name == "bfloat16" or self.chance(0.2)
        self.is_symbolic, self.is_large = self.chance(0.55), self.chance(0.09)
        self.room = 150_000 if self.is_large else 10_000
        self.worlds = [{} for _ in range(2 + self.is_symbolic)]
        self.inputs, self.constants, self.nodes, self.values = [], [], [], []
        self.size_names = {}
        self.depth = self.serial = 0

    def chance(self, probability):
        return self.random() < probability

    def weighted(self, weights):
        return self.choices(list(weights), list(weights.values()))[0]

    def width(self, up_to=math.inf):
        widths = _LONG if self.is_large and up_to >= _LONG[0] and self.chance(0.6) else _WIDTHS
        return self.choice([width for width in widths if width <= max(up_to, 1)])

    def spare(self, shape):
        """How many times a tensor of this shape fits in the room that a value may take."""
        return self.room // max(math.prod(map(most, shape)), 1)

    def size(self, up_to):
        """For an input: perhaps a symbolic one, which is now and then 0."""
        if not (self.is_symbolic and self.chance(0.4)):
            return self.width(up_to)
        sizes = [self.width(up_to) for _ in self.worlds]
        if self.chance(0.25):
            sizes[self.randrange(len(sizes))] = int(self.chance(0.7))
        return tuple(sizes) if len(set(sizes)) > 1 else sizes[0]

    def axis(self, x):
        require(x.rank)
        return self.randrange(x.rank)

    def either_way(self, x, axis):
        """An axis may be counted from the end."""
        return axis - x.rank * self.chance(0.3)

    def numbers(self, shape, dtype, terms=1):
        """Sized so that a sum of so many products with them keeps its size."""
        if dtype.kind == "b":
            return np.asarray(self.data.random(shape) < 0.6)
        drawn = self.data.standard_normal(shape)
        if is_float(dtype) and not self.is_whole:
            return np.asarray(drawn / math.sqrt(max(terms, 1))).astype(dtype)
        drawn = np.rint(drawn * (2 if terms == 1 else 0.5))
        return np.asarray(np.abs(drawn) if dtype.kind == "u" else drawn).astype(dtype)

    def input(self, shape, draw):
        """`draw(shape, call)` gives its array for a call."""
        require(self.spare(shape))
        shapes = np.array([np.broadcast_to(x, len(self.worlds)) for x in shape], int)
        shapes = shapes.reshape(len(shape), len(self.worlds)).T.tolist()
        arrays = [np.asarray(draw(tuple(each), call)) for call, each in enumerate(shapes)]
        value = self.define(self.name("x"), map(self.reference.wrap, arrays))
        declared = [self._size_name(size) for size in shape]
        code = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.inputs.append((helper.make_tensor_value_info(value.name, code, declared), arrays))
        return value

    def constant(self, array):
        value = self.define(self.name("w"), [self.reference.wrap(array)] * len(self.worlds))
        self.constants.append(numpy_helper.from_array(array, value.name))
        return value

    def weights(self, shape, dtype, terms=1):
        """A constant as a rule, and otherwise an input."""
        require(self.spare(shape))
        if all(isinstance(size, int) for size in shape) and self.chance(0.8):
            return self.constant(self.numbers(shape, dtype, terms))
        return self.input(shape, lambda shape, _: self.numbers(shape, dtype, terms))

    def recent(self):
        return self.values[-1] if self.chance(0.6) else self.choice(self.values[-5:])

    def beside(self, shape, dtype):
        """A value of this shape: an earlier one if there is one, or else a new one."""
        earlier = [x for x in self.values if x.shape == shape and x.dtype == dtype]
        return self.choice(earlier) if earlier and self.chance(0.8) else self.weights(shape, dtype)

    def partner(self, x):
        """A value that broadcasts with `x`."""
        earlier = [y for y in self.values if y.dtype == x.dtype and self._broadcasts(x, y)]
        if earlier[1:] and self.chance(0.65):
            return self.choice([y for y in earlier if y is not x] * 4 + [x])
        shape = [size if self.chance(0.6) else 1 for size in x.shape[self.randint(0, x.rank) :]]
        return self.weights(shape, x.dtype)

    def __getattr__(self, operator):
        def add(*operands, outputs=1, **attributes):
            given = [self._operand(x) for x in operands]
            _require_allowed(operator, given)
            inputs = [x.name if x else "" for x in given]
            names = [self.name(operator) for _ in range(outputs)]
            node = helper.make_node(operator, inputs, names, **attributes)
            calls = [run_node(self.reference, node, world) for world in self.worlds]
            require(all(known.array.size <= 2 * self.room for call in calls for known in call))
            self.nodes.append(node)
            values = list(map(self.define, names, zip(*calls, strict=True)))
            return values[0] if outputs == 1 else values

        return add

    def name(self, stem):
        self.serial += 1
        return f"{stem}{self.serial}"

    def define(self, name, calls):
        value = Value(name, tuple(calls))
        for world, known in zip(self.worlds, value.calls, strict=True):
            world[name] = known
        return value

    def attempt(self, step, seed):
        """Whether the step was taken. With one seed it makes the same choices where it can."""
        lists = (self.inputs, self.constants, self.nodes)
        lengths, x, state = list(map(len, lists)), self.recent(), self.getstate()
        self.seed(seed)
        try:
            made = step(self, x)
            made = made if isinstance(made, list) else [made]
            require(all(map(self._is_worth_comparing, made)))
        except Unsuitable:
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]
            return False
        finally:
            self.setstate(state)
        self.values += made
        return True

    @contextmanager
    def inside(self):
        """Yields the list that gets the nodes of a branch or a loop."""
        outer = self.nodes, self.values, self.depth
        self.nodes, self.values, self.depth = [], list(self.values), self.depth + 1
        try:
            yield self.nodes
        finally:
            self.nodes, self.values, self.depth = outer

    def _is_worth_comparing(self, x):
        loosest = 0.1 if self.dtype.name == "float16" else 1e-3
        for known in x.calls:
            size = largest(known.array)
            if size > 3000 or known.tolerance > loosest * max(size, 0.01):
                return False
        return x.rank <= 6 and any(known.array.size for known in x.calls)

    def _broadcasts(self, x, y):
        pairs = zip(x.calls, y.calls, strict=True)
        try:
            return all(np.broadcast(a.array, b.array).size <= self.room for a, b in pairs)
        except ValueError:
            return False

    def _operand(self, x):
        if x is None or isinstance(x, Value):
            return x
        return self.constant(np.asarray(x, np.int64 if isinstance(x, list | int) else None))

    def _size_name(self, size):
        if isinstance(size, int):
            return size
        name = self.size_names.setdefault(size, f"n{len(self.size_names)}")
        return None if self.chance(0.1) else name


def _require_allowed(operator, operands):
    """The standard decides which types an operator takes."""
    formal = onnx.defs.get_schema(operator, OPSET).inputs
    for number, x in enumerate(operands):
        name = x and {"float32": "float", "float64": "double"}.get(x.dtype.name, x.dtype.name)
        require(not x or f"tensor({name})" in formal[min(number, len(formal) - 1)].types)
