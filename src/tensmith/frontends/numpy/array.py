"""What the user's code holds in place of a NumPy array or scalar."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.frontends.numpy import number
from tensmith.frontends.numpy.number import Number
from tensmith.frontends.numpy.operators import Operators
from tensmith.frontends.numpy.storage import Storage
from tensmith.frontends.numpy.trace import Trace
from tensmith.frontends.numpy.views import (
    Picked,
    ReadOnly,
    Reshaped,
    Strides,
    View,
    appended,
    dense_strides,
    wide_axes,
)
from tensmith.graph.types import Shape, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.ir.location import calling_line
from tensmith.limits import MOST_ELEMENTS
from tensmith.loops.expr import Const, Expr
from tensmith.loops.polynomial import product

_LIKE_ATTRIBUTES: dict[str, Any] = {
    "T": np.transpose, "mT": np.matrix_transpose, "real": np.real, "imag": np.imag,
}  # fmt: skip

PLACEHOLDER = "<traced "
# No array is as long, and no loop gets as far.
LONGEST = float(MOST_ELEMENTS)

_BRANCH = (
    "Python cannot branch on this value, which is not known until the compiled code runs; write "
    "np.where(test, a, b) or ts.cond(test, f, g) for `if`, ts.while_loop for `while`, & | ~ for "
    "`and`, `or` and `not`, and np.sort for `sorted`"
)
_NUMBER = (
    "Python needs this number now, but it is not known until the compiled code runs; write "
    "ts.fori_loop for a loop over it, and use NumPy's functions and arrays on it"
)
_ARRAY = (
    "a traced array was passed to code that needs its elements now; call NumPy's functions on it, "
    "or wrap the ordinary array that it meets in np.array(...)"
)


class Array(Operators):
    """A chain of views of some storage.

    A scalar that follows from the call's own numbers has `on_host`, which has Python work it out
    too and gives its place. `limit` is a bound on the magnitude of a weak int.
    """

    __slots__ = ("__weakref__", "_strides", "limit", "on_host", "storage", "views")

    def __init__(self, storage: Storage, views: tuple[View, ...] = ()) -> None:
        self.owner = storage.trace
        self.storage = storage
        self.views = views
        # Those that it has if its storage is dense.
        self._strides: Strides = None if views else dense_strides(storage.shape)
        self.is_scalar = self.weak = False
        self.limit = math.inf
        self.on_host: Callable[[], int] | None = None

    @property
    def dims(self) -> Shape:
        return (self.views[-1] if self.views else self.storage).shape

    def viewed(self, view: View) -> Array:
        # A view of a scalar is a view of a copy.
        base = fresh(self.owner, self.read()) if self.is_scalar else self
        result = Array(base.storage, appended(base.views, view))
        if base._strides is not None:
            result._strides = view.strides(base.dims, base._strides)
        return result

    def read(self) -> Value:
        if (known := self.known()) is not None:
            return self.owner.constant(known)
        return self._through_views()[-1]

    def write(self, new: Value, *, is_partial: bool = False) -> None:
        """`new` has this array's shape and type. If `is_partial`, some of it is what was here."""
        if self.is_scalar or any(isinstance(view, ReadOnly) for view in self.views):
            raise self.owner.invalid("the assignment's destination is read-only; copy it first")
        if self.views:
            parents = self._through_views()
            for view, parent in reversed(list(zip(self.views, parents, strict=False))):
                new = view.write(self.owner.b, parent, new)
        outermost = self.views[0] if self.views else Reshaped(self.dims)
        is_exact = not is_partial and product(outermost.shape) is product(self.dims)
        self.storage.write(new, outermost if is_exact else None)

    def write_where(self, mask: Value | None, new: Value) -> None:
        """With no mask, everywhere."""
        chosen = new if mask is None else self.owner.b.select(mask, new, self.read())
        self.write(chosen, is_partial=mask is not None)

    def _through_views(self) -> list[Value]:
        values = [self.storage.read()]
        for view in self.views:
            values.append(view.read(self.owner.b, values[-1]))
        return values

    def known(self) -> NDArray[Any] | None:
        """The real memory behind a constant."""
        array = self.storage.contents
        if not isinstance(array, np.ndarray):
            return None
        self.storage.check()
        for view in self.views:
            if isinstance(view, Picked) or any(size.variables for size in view.sizes):
                return None
            array = view.of_array(array, *(size.high for size in view.sizes))
        return array

    def layout(self) -> Strides:
        return self._strides if self.storage.is_dense else None

    def concrete(self, problem: str, convert: Callable[[Any], Any]) -> Any:
        """For Python, which wants the value while tracing."""
        if self.on_host:
            return self.owner.host.pin(self.owner.host.compute(convert, self.on_host()))
        if (known := self.known()) is None:
            raise self.owner.unsupported(problem)
        return convert(known)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if self.weak:
            return type(self.dtype.type(0).item())
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.storage.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(size_for_user(self.owner, size) for size in self.dims)

    @shape.setter
    def shape(self, shape: object) -> None:
        raise self.owner.unsupported("an array's shape cannot be assigned; write x = x.reshape(..)")

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> Any:
        return size_for_user(self.owner, product(self.dims))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    def __getattr__(self, name: str) -> Any:
        if name in _LIKE_ATTRIBUTES:
            return self.owner.call(_LIKE_ATTRIBUTES[name], self)
        if name == "flat":
            return _Flat(self)
        if name == "device":
            return "cpu"
        if name == "is_integer" and self.is_scalar:
            return lambda: self.owner.call(bool, operator.mod(self, 1) == 0)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if not callable(method := getattr(np.ndarray, name)):
            raise self.owner.unsupported(f"compiled arrays have no memory layout, and no .{name}")
        return functools.partial(self.owner.call, method, self)

    def __getitem__(self, key: Any) -> Any:
        return self.owner.call(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.owner.call(operator.setitem, self, key, value)

    def __len__(self) -> int:
        if not self.dims:
            raise TypeError("len() of unsized object")
        return self.owner.fixed(self.dims[0], "a Python loop over an array")

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(self.owner.call(np.any, self == item))

    def __bool__(self) -> bool:
        return bool(self.concrete(_BRANCH, bool))

    def __index__(self) -> int:
        return int(self.concrete(_NUMBER, operator.index))

    def __int__(self) -> int:
        return int(self.concrete(_NUMBER, int))

    def __float__(self) -> float:
        return float(self.concrete(_NUMBER, float))

    def __round__(self, *digits: Any) -> Any:
        rounded = self.owner.call(np.round, self, *digits)
        return rounded if digits else self.owner.call(int, rounded)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        # Read-only, since a write to the copy would be lost.
        array = np.array(self.concrete(_ARRAY, lambda x: x), dtype)
        array.flags.writeable = False
        return array

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return self.owner.stand_ins[np]

    def __copy__(self, memo: object = None) -> Any:
        return self if self.is_scalar else self.owner.call(np.copy, self)

    __deepcopy__ = __copy__

    def __format__(self, spec: str) -> str:
        return self._text(lambda x: format(x[()], spec))

    def __str__(self) -> str:
        return self._text(str)

    def __repr__(self) -> str:
        return self._text(repr)

    def _text(self, convert: Callable[[Any], str]) -> str:
        """A placeholder will do for a debugger, for `print` and for an error's message."""
        if not number.is_traced_code(sys._getframe(2)):
            return self._placeholder()
        if self.on_host or self.known() is not None:
            return str(self.concrete(_NUMBER, convert))
        self.owner.placeholder_at = calling_line()
        return self._placeholder()

    def _placeholder(self) -> str:
        return f"{PLACEHOLDER}{self.dtype}{list(self.dims)}>"

    def __hash__(self) -> int:
        if not self.is_scalar:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        return int(self.concrete(_NUMBER, hash))


class _Flat:
    """What `.flat` gives."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        return self._array.flatten()[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        line = self._array.flatten()
        line[key] = value
        self._array.write(line.reshape(self._array.shape).read(), is_partial=True)

    def __len__(self) -> int:
        return len(self._array.flatten())

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        raise self._array.owner.unsupported(".flat compiles for indexing and loops; write .ravel()")


def fresh(trace: Trace, value: Value, *, is_dense: bool = True) -> Array:
    """An array with memory of its own."""
    is_dense = is_dense or len(wide_axes(shape_of(value))) <= 1
    return Array(Storage(trace, value, shape_of(value), dtype_of(value).numpy, is_dense))


def scalar(trace: Trace, value: Value, *, weak: bool = False, limit: float = math.inf) -> Array:
    result = fresh(trace, value)
    result.is_scalar, result.weak, result.limit = True, weak, limit
    if result.dtype == bool:
        trace.has_open_bool = True
        trace.bools[id(result)] = result
    return result


def size_for_user(trace: Trace, size: Expr) -> Any:
    if isinstance(size, Const):
        return int(size.value)
    if trace.is_hosted(size):
        return Number(trace, trace.place_of(size), size)
    return scalar(trace, trace.b.reshape(trace.b.sizes([size]), ()), weak=True, limit=LONGEST)
