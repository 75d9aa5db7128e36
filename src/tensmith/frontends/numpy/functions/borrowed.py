"""Functions that NumPy writes in Python on top of those that compile. Their own code is traced."""

from __future__ import annotations

import builtins
import inspect
import operator
import sys
import types
from functools import partial
from typing import Any

import numpy as np
import numpy.polynomial

from tensmith.errors import UnsupportedError
from tensmith.frontends.numpy import libraries
from tensmith.frontends.numpy.dispatch import RULES, implements, lacking, name_of
from tensmith.frontends.numpy.trace import Trace

_NAMES = """
    corrcoef cov cumulative_prod cumulative_sum dsplit extract fix isneginf
    isposinf isrealobj logspace nancumprod nancumsum nanprod resize rollaxis rot90 sinc trapezoid
    tril_indices_from triu_indices_from unstack unwrap vander linalg.diagonal linalg.matmul
    linalg.matrix_norm linalg.matrix_power linalg.outer linalg.tensordot
    linalg.trace linalg.vecdot linalg.vector_norm polynomial.polynomial.polyval
"""


class _Scope(dict[str, Any]):
    """The globals of one of NumPy's modules, as stand-ins."""

    def __init__(self, t: Trace, real: dict[str, Any]) -> None:
        super().__init__(__name__=real["__name__"])
        self._trace, self._real = t, real

    def __missing__(self, name: str) -> Any:
        t, value = self._trace, (self._real if name in self._real else vars(builtins))[name]
        if isinstance(value, types.FunctionType) and name[0] == "_" and value not in RULES:
            return _rebound(t, value)
        if value is type:
            return libraries.Function(type, operator.attrgetter("__class__"))
        if not libraries.owns(value):
            return value
        return libraries.as_loaded(t, libraries.stand_in(t, value), sys._getframe(1))


def _rebound(t: Trace, function: Any) -> Any:
    real = inspect.unwrap(function)
    scope = _Scope(t, real.__globals__)
    copy = types.FunctionType(real.__code__, scope, None, real.__defaults__, real.__closure__)
    copy.__kwdefaults__ = real.__kwdefaults__
    return copy


def _traced(function: Any, t: Trace, /, *args: Any, **keywords: Any) -> Any:
    earlier = t.refusal
    try:
        return _rebound(t, function)(*args, **keywords)
    except (UnsupportedError, AttributeError) as error:
        # That error is about NumPy's code, which the user has not seen.
        t.refusal = earlier
        raise t.unsupported(lacking(f"{name_of(function)}, with these arguments,")) from error


for _name in _NAMES.split():
    # Some came after NumPy 2.0.
    if "." in _name or hasattr(np, _name):
        _function = operator.attrgetter(_name)(np)
        implements(_function)(partial(_traced, _function))
