"""How a function's symbolic sizes follow from the shapes of its inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tensmith.abi import (
    Formula,
    Signature,
    Size,
    SizeSource,
    TensorSpec,
    is_storable,
    too_large,
    with_sources,
)
from tensmith.errors import ArgumentError, SizeError
from tensmith.loops.expr import Apply, Buffer, Const, Dim, Expr, Poly, Select
from tensmith.loops.polynomial import as_index, constant_of, factor_out
from tensmith.loops.stmt import Check, For, Function, Requirement, Stmt, free_symbols, map_children
from tensmith.loops.walk import substitute


def signature_of(function: Function) -> Signature:
    params = tuple(map(_spec_of, function.params))
    is_output = tuple(param in function.outputs for param in function.params)
    provided = tuple(map(function.provided.__contains__, function.params))
    return Signature(function.name, params, is_output, provided, _size_sources(function))


def _spec_of(param: Buffer) -> TensorSpec:
    return TensorSpec(param.name, tuple(map(portable_size, param.dims)), param.dtype.numpy)


def naming_sources(requirement: Requirement, inputs: Iterable[Buffer]) -> Requirement:
    """If it is about several sizes, its message says which inputs they came from."""
    if len(names := {size.name for size in requirement.condition.variables}) < 2:
        return requirement
    message = with_sources(requirement.message, names, map(_spec_of, inputs))
    return replace(requirement, message=message)


def with_sources_named(function: Function) -> Function:
    inputs = [param for param in function.params if param not in function.outputs]
    named = partial(naming_sources, inputs=inputs)

    def inside(part: Stmt) -> Stmt:
        if isinstance(part, Check):
            return Check(named(part.requirement))
        return part if isinstance(part, For) else map_children(part, inside)

    requirements = tuple(map(named, function.requirements))
    return replace(function, body=inside(function.body), requirements=requirements)


def _size_sources(function: Function) -> tuple[SizeSource, ...]:
    sources: dict[Dim, SizeSource] = {}
    for position, param in enumerate(function.params):
        if param not in function.outputs:
            for size, source in solvable_sizes(position, param):
                sources.setdefault(size, source)
    exprs = [dim for param in set(function.params) - function.provided for dim in param.dims]
    exprs += [requirement.condition for requirement in function.requirements]
    needed = {*free_symbols(function.body), *(size for expr in exprs for size in expr.variables)}
    if unknown := sorted(size.name for size in needed if size not in sources):
        raise ArgumentError(f"{function.name}: no input's shape gives the size {unknown[0]!r}")
    return tuple(sources.values())


def solvable_sizes(position: int, param: Buffer) -> list[tuple[Dim, SizeSource]]:
    found = []
    for axis, dim in enumerate(param.dims):
        for size in dim.variables:
            scale, offset = map(constant_of, factor_out(dim, size))
            if isinstance(size, Dim) and scale is not None and scale > 0 and offset is not None:
                found.append((size, SizeSource(size.name, position, axis, scale, offset)))
    return found


def size_at(size: Expr, sizes: Mapping[str, int]) -> Expr:
    """With these values for the sizes of these names."""
    return substitute(size, {Dim(name): as_index(value) for name, value in sizes.items()})


def expect_storable(name: str, dims: Sequence[Expr]) -> None:
    """Refuses a shape whose fixed sizes are too large, whatever the others turn out to be."""
    if not is_storable(size.high for size in dims if isinstance(size, Const)):
        raise SizeError(too_large(name, dims))


def portable_size(size: Expr) -> Size:
    """An expression over sizes, in the form that the runtime can evaluate by itself."""
    match size:
        case Const(value):
            return int(value)
        case Dim():
            return size.name
        case Poly():
            terms = [Formula("mul", (c, *map(portable_size, atoms)), "") for atoms, c in size.terms]
            return Formula("add", tuple(terms), str(size))
    assert isinstance(size, Apply | Select), f"{size} is not a size"
    name = size.op.name if isinstance(size, Apply) else "select"
    return Formula(name, tuple(map(portable_size, size.args)), str(size))
