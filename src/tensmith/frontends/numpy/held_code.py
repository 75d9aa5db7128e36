"""The methods of held classes, which run with their real globals and the real libraries.

One that would read what can change, or do what each call should, is refused if it is called.
"""

from __future__ import annotations

import builtins
import dis
import itertools
import operator
import types
from collections.abc import Sequence

from tensmith.frontends.numpy import identities, libraries
from tensmith.frontends.numpy.trace import Trace

# They are pure, but only their stand-ins give the right answer for a traced value.
_MISLED = (operator.is_, operator.is_not)
_UNDEFINED = object()


def hold(t: Trace, function: types.FunctionType, kind: type | None) -> None:
    """Apart from libraries, it may read only `kind`, which is its class."""
    t.compares_identities |= identities.compares_identities(function.__code__)
    waiting = [function.__code__]
    while waiting:
        code = waiting.pop()
        waiting += [x for x in code.co_consts if isinstance(x, types.CodeType)]
        steps = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
        names = (_unseen(function, kind, steps[n:]) for n in range(len(steps)))
        name = next(filter(None, names), None)
        t.held_code[id(code)] = name and (
            f"a change to {name} would go unseen, since {function.__qualname__} reads it; "
            "make that a function outside the enum or class"
        )


def _unseen(
    function: types.FunctionType, kind: type | None, steps: Sequence[dis.Instruction]
) -> str | None:
    """The name of what the first of `steps` loads, unless that is sure to act alike each time."""
    opname, name = steps[0].opname, steps[0].argval
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if opname == "LOAD_GLOBAL":
        value = function.__globals__.get(name, vars(builtins).get(name, _UNDEFINED))
    elif opname == "LOAD_DEREF" and name in cells and name != "__class__":
        value = _UNDEFINED if cells[name] == types.CellType() else cells[name].cell_contents
    else:
        return name if opname == "IMPORT_NAME" else None
    for step in itertools.takewhile(lambda x: x.opname in ("LOAD_ATTR", "LOAD_METHOD"), steps[1:]):
        if not (isinstance(value, types.ModuleType) and libraries.owns(value)):
            break
        module, name, value = value, f"{name}.{step.argval}", getattr(value, step.argval, None)
        if not libraries.owns(value):
            return None if value is None or libraries.is_constant(module, step.argval) else name
    is_singleton = value is NotImplemented or value is Ellipsis
    is_pure = libraries.owns(value) and libraries.is_pure(value) and value not in _MISLED
    return None if is_pure or is_singleton or (kind and value is kind) else name
