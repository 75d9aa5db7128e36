"""Loops and branches that `ts.jit` compiles. Anywhere else they run as the Python below.

Their state is a number, an array, or a nest of tuples, lists, dicts and dataclasses of those.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tensmith.frontends.numpy.trees import is_state, mapped

State = TypeVar("State")


def fori_loop(start: Any, stop: Any, body: Callable[[Any, State], State], state: State) -> State:
    """Does `state = body(i, state)` for each `i` in `range(start, stop)`, on a copy of `state`."""
    state = _copy(state)
    for i in range(start, stop):
        state = _copy(body(i, state))
    return state


def while_loop(test: Callable[[State], Any], body: Callable[[State], State], state: State) -> State:
    """Does `state = body(state)` while `test(state)` holds, on a copy of `state`."""
    state = _copy(state)
    while test(state):
        state = _copy(body(state))
    return state


def cond(
    test: Any, if_true: Callable[..., State], if_false: Callable[..., State], *operands: Any
) -> State:
    """A copy of what one of the two functions returns for `operands`."""
    return _copy(if_true(*operands) if test else if_false(*operands))


def _copy(state: State) -> State:
    copied: State = mapped(lambda x: x.copy() if isinstance(x, np.ndarray) else x, state, is_state)
    return copied
