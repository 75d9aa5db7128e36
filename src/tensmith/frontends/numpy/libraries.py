"""Stand-ins for NumPy, the standard library and Tensmith, which are trusted not to change.

NumPy's functions are taken over even where no traced value reaches them, so that what `np.zeros`
makes can later be written with one. Whatever depends on more than its arguments is refused.
"""

from __future__ import annotations

import dis
import sys
import types
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tensmith.frontends.numpy.built_ins import BUILT_INS
from tensmith.frontends.numpy.dispatch import RULES, name_of
from tensmith.frontends.numpy.trace import Trace

_LIBRARIES = frozenset({*sys.stdlib_module_names, "ml_dtypes", "tensmith"})
# Their functions are compiled, or run at once on constants, or are refused.
_NUMERICAL = ("numpy.", "scipy.linalg.", "scipy.ndimage.", "scipy.signal.", "scipy.special.")
_PURE = frozenset({
    "abc", "bisect", "builtins", "cmath", "collections", "contextlib", "copy", "dataclasses",
    "decimal", "enum", "fractions", "functools", "heapq", "itertools", "math", "ml_dtypes",
    "numbers", "operator", "re", "statistics", "string", "tensmith", "types", "typing", "warnings",
})  # fmt: skip
_IMPURE = frozenset({
    "builtins.breakpoint", "builtins.eval", "builtins.exec", "builtins.globals", "builtins.id",
    "builtins.input", "numpy.fromfile", "numpy.genfromtxt", "numpy.load", "numpy.loadtxt",
    "numpy.memmap", "numpy.save", "numpy.savetxt", "numpy.savez", "numpy.savez_compressed",
    "scipy.linalg._sketches.clarkson_woodruff_transform",
})  # fmt: skip
_BUILT_IN = (
    types.BuiltinFunctionType, types.MethodDescriptorType, types.MethodWrapperType,
    types.WrapperDescriptorType, types.GenericAlias, types.UnionType,
)  # fmt: skip
_INDEXED = (type(np.mgrid), type(np.ogrid), type(np.r_), type(np.c_))
_SYS_CONSTANTS = ("byteorder", "float_info", "maxsize")


def _module_of(value: object) -> str:
    name = getattr(value, "__name__" if isinstance(value, types.ModuleType) else "__module__", "")
    return name if isinstance(name, str) else ""


def _is_numerical(module: str) -> bool:
    return f"{module}.".startswith(_NUMERICAL)


def is_library(value: object) -> bool:
    """The user's module may have a standard one's name, and the user's wrapper a library's."""
    home = _module_of(value)
    if isinstance(value, types.FunctionType):
        # SciPy wraps its own functions.
        home = value.__globals__.get("__name__", "")
        home = _module_of(value) if home.startswith("scipy._lib.") else home
    root = home.partition(".")[0]
    if root not in sys.stdlib_module_names:
        return root in _LIBRARIES or _is_numerical(home)
    file = getattr(sys.modules.get(root), "__file__", None)
    return file is None or file.startswith((sys.base_prefix, sys.base_exec_prefix))


def owns(value: object) -> bool:
    """Whether it is a library's module, class or function, with nothing of the user's inside."""
    if isinstance(value, (np.ufunc, *_INDEXED, type(np.s_), type(np.sum))):
        return True
    if isinstance(value, types.FunctionType):
        is_decorated = value.__closure__ and not _is_numerical(_module_of(value))
        return is_library(value) and not is_decorated
    if isinstance(value, types.ModuleType | type):
        return is_library(value)
    return isinstance(value, _BUILT_IN) or type(value).__name__ == "cython_function_or_method"


def is_pure(value: Any) -> bool:
    module, owner = _module_of(value).lstrip("_"), getattr(value, "__self__", None)
    if isinstance(value, np.ufunc | types.GenericAlias | types.UnionType):
        return True
    if isinstance(value, types.MethodDescriptorType | types.WrapperDescriptorType):
        return is_pure(value.__objclass__)
    if not (isinstance(owner, types.NoneType | types.ModuleType) or isinstance(value, type)):
        return isinstance(owner, np.ufunc | str)
    name = f"{module}.{getattr(value, '__name__', '')}"
    is_listed = module.startswith("numpy.random") or name in _IMPURE
    return _is_pure_module(module) and not is_listed


def _is_pure_module(name: str) -> bool:
    return name.partition(".")[0] in _PURE or _is_numerical(name)


def is_constant(module: types.ModuleType, name: str) -> bool:
    """For an attribute of a library that `owns` does not cover, such as `np.pi`."""
    value = getattr(module, name)
    is_random = callable(value) and _module_of(value).startswith("numpy.random")
    is_listed = module is sys and name in _SYS_CONSTANTS
    return is_listed or (_is_pure_module(module.__name__) and not is_random)


def errstate_of(value: Any) -> Any:
    """The `np.errstate` that made it out of one of the user's functions, if one did."""
    is_wrapper = isinstance(value, types.FunctionType) and hasattr(value, "__wrapped__")
    if not is_wrapper or not is_library(value) or owns(value):
        return None
    cells = (cell.cell_contents for cell in value.__closure__ or ())
    return next((x for x in cells if isinstance(x, np.errstate)), None)


def stand_in(t: Trace, value: Any) -> Any:
    """The same one each time, so that `is` gives the answer that it does outside."""
    made = _new_stand_in(t, value)
    return value if made is value else t.stand_ins.setdefault(value, made)


def _new_stand_in(t: Trace, value: Any) -> Any:
    if isinstance(value, types.ModuleType):
        return _Library(t, value)
    if isinstance(value, _INDEXED):
        return _Indexed(partial(t.call, type(value).__getitem__, value))
    if not callable(value) or isinstance(value, types.GenericAlias):
        return value
    if value in BUILT_INS:
        return Function(value, partial(BUILT_INS[value], t))
    if not is_pure(value) and not (isinstance(value, type) and issubclass(value, Exception)):
        return Function(value, partial(_refuse, t, value))
    if isinstance(value, type | np.ufunc):
        return value
    is_numerical = _is_numerical(_module_of(value)) or value in RULES
    return Function(value, partial(t.call, value)) if is_numerical else value


def as_loaded(t: Trace, value: Any, frame: types.FrameType) -> Any:
    """A type must stay itself for `dtype=float` and `is`, but `float(x)` has to be taken over."""
    is_type = type(value) is type and (value in (bool, int, float) or issubclass(value, np.generic))
    if (is_type or type(value) is np.ufunc) and is_callee(frame):
        return partial(t.call, value)
    return value


def is_callee(frame: types.FrameType) -> bool:
    """Whether the name or attribute that the frame is loading is about to be called."""
    return frame.f_lasti in _callee_offsets(frame.f_code)


@lru_cache(maxsize=256)
def _callee_offsets(code: types.CodeType) -> frozenset[int]:
    """A call's text starts where that of its function does."""
    listed = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    starts = [(x.positions.lineno, x.positions.col_offset) if x.positions else () for x in listed]
    calls = {at for x, at in zip(listed, starts, strict=True) if x.opname.startswith("CALL")}
    return frozenset(
        load.offset
        for load, following, start in zip(listed, listed[1:], starts, strict=False)
        if start in calls
        and load.opname.startswith("LOAD_")
        and None not in start
        and following.opname not in ("LOAD_ATTR", "LOAD_METHOD")
    )


class Function:
    """It has the names and the class of `real`, but a call goes to `run`."""

    def __init__(self, real: Any, run: Callable[..., Any]) -> None:
        self._real, self._run = real, run
        for name in ("__doc__", "__module__", "__name__", "__qualname__"):
            if hasattr(real, name):
                setattr(self, name, getattr(real, name))

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self._run(*args, **keywords)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    def __repr__(self) -> str:
        return repr(self._real)

    def __copy__(self, memo: object = None) -> Function:
        return self

    __deepcopy__ = __copy__


class _Library:
    def __init__(self, trace: Trace, module: types.ModuleType) -> None:
        self.__dict__["_parts"] = trace, module

    def __getattr__(self, name: str) -> Any:
        t, module = self._parts
        value = getattr(module, name)
        if owns(value):
            return as_loaded(t, stand_in(t, value), sys._getframe(1))
        if is_constant(module, name):
            return value
        return partial(_refuse, t, value) if callable(value) else _refuse(t, module)


class _Indexed:
    def __init__(self, look_up: Callable[[Any], Any]) -> None:
        self._look_up = look_up

    def __getitem__(self, key: Any) -> Any:
        return self._look_up(key)


def _refuse(t: Trace, function: Any, /, *args: Any, **keywords: Any) -> None:
    raise t.unsupported(
        f"{name_of(function)} would be used once, while tracing, and not at each call; "
        "use it outside the compiled function and pass its result in"
    )
