"""Looks at schedules, and runs kernels on both back ends against guard pages."""

import numpy as np

import tensmith as ts
from support import assert_close
from support.guarded import call_guarded
from tensmith.loops.stmt import Allocate, For, walk


def state_of(schedule):
    """Everything that a primitive could change, as a value to compare."""
    stages = [loops for stage in schedule.stages.values() for loops in stage.variants]
    return schedule.trace.copy(), [vars(loops.clone()) | {"schedule": None} for loops in stages]


def check_kernel(arguments, inputs, expected, schedule=None, targets=("interpreter", "cpu")):
    """`expected` is an array, or a tuple of them. Returns the last target's module."""
    expected = list(map(np.asarray, expected if isinstance(expected, tuple) else [expected]))
    for target in targets:
        module = ts.compile(arguments, schedule=schedule, target=target)
        for at_end in (True, False)[: 1 if target == "interpreter" else 2]:
            results = call_guarded(module, list(map(np.asarray, inputs)), expected, at_end)
            for got, want in zip(results, expected, strict=True):
                assert_close(got, want)
    return module


def loops_of(function):
    """The kind and the name of each loop, outermost first."""
    return [(x.kind, x.var.name) for x in walk(function.body) if isinstance(x, For)]


def scratch_of(function):
    """The largest shape of each buffer that is allocated inside the loops."""
    buffers = [x.buffer for x in walk(function.body) if isinstance(x, Allocate)]
    return {buffer.name: [dim.high for dim in buffer.dims] for buffer in buffers}
