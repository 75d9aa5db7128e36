"""Tensmith: a tensor compiler in pure Python."""

from tensmith.autoschedule import auto_schedule
from tensmith.driver.build import build
from tensmith.driver.compile import compile
from tensmith.errors import (
    ArgumentError,
    BoundsError,
    Error,
    FormatError,
    ScheduleError,
    UnsupportedError,
    VerifyError,
)
from tensmith.runtime.module import Module
from tensmith.schedule import Schedule, lower
from tensmith.target import Target
from tensmith.te.language import (
    abs,
    all,
    any,
    clip,
    compute,
    constant,
    dim,
    erf,
    exp,
    max,
    maximum,
    min,
    minimum,
    placeholder,
    prod,
    reduce_axis,
    sqrt,
    sum,
    tanh,
    truncdiv,
    where,
)
from tensmith.te.tensor import Tensor

__all__ = [
    "ArgumentError", "BoundsError", "Error", "FormatError", "Module", "Schedule", "ScheduleError",
    "Target", "Tensor", "UnsupportedError", "VerifyError", "abs", "all", "any", "auto_schedule",
    "build", "clip", "compile", "compute", "constant", "dim", "erf", "exp", "lower", "max",
    "maximum", "min", "minimum", "placeholder", "prod", "reduce_axis", "sqrt", "sum", "tanh",
    "truncdiv", "where",
]  # fmt: skip
