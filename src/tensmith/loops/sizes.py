"""How a function's symbolic sizes follow from the shapes of its inputs."""

from __future__ import annotations

from tensmith.abi import Formula, Signature, Size, SizeSource, TensorSpec
from tensmith.errors import ArgumentError
from tensmith.loops.expr import Apply, Buffer, Const, Dim, Expr, Poly, Select
from tensmith.loops.polynomial import constant_of, factor_out
from tensmith.loops.stmt import Function, free_symbols


def signature_of(function: Function) -> Signature:
    params = tuple(
        TensorSpec(p.name, tuple(map(portable_size, p.dims)), p.dtype.numpy)
        for p in function.params
    )
    is_output = tuple(param in function.outputs for param in function.params)
    return Signature(function.name, params, is_output, _size_sources(function))


def _size_sources(function: Function) -> tuple[SizeSource, ...]:
    sources: dict[Dim, SizeSource] = {}
    for position, param in enumerate(function.params):
        if param not in function.outputs:
            for size, source in _solvable_sizes(position, param):
                sources.setdefault(size, source)
    exprs = [dim for param in function.params for dim in param.dims]
    exprs += [requirement.condition for requirement in function.requirements]
    needed = {*free_symbols(function.body), *(size for expr in exprs for size in expr.variables)}
    if unknown := sorted(size.name for size in needed if size not in sources):
        raise ArgumentError(f"{function.name}: no input's shape gives the size {unknown[0]!r}")
    return tuple(sources.values())


def _solvable_sizes(position: int, param: Buffer) -> list[tuple[Dim, SizeSource]]:
    found = []
    for axis, dim in enumerate(param.dims):
        for size in dim.variables:
            scale, offset = map(constant_of, factor_out(dim, size))
            if isinstance(size, Dim) and scale is not None and scale > 0 and offset is not None:
                found.append((size, SizeSource(size.name, position, axis, scale, offset)))
    return found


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
