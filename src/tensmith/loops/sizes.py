"""How a function's symbolic sizes follow from the shapes of its inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial, reduce

from tensmith.abi import Formula, Signature, Size, SizeSource, TensorSpec
from tensmith.dtypes import FLOAT64
from tensmith.errors import ArgumentError
from tensmith.loops import operators as ops
from tensmith.loops.build import all_of, apply, cast, const
from tensmith.loops.expr import Apply, Buffer, Const, Dim, Expr, Poly, Select
from tensmith.loops.index import maximum
from tensmith.loops.polynomial import Index, as_index, constant_of, factor_out
from tensmith.loops.stmt import Function, free_symbols
from tensmith.loops.walk import substitute

# Even at eight bytes each, a few such arrays together stay within 64 bits.
MOST_ELEMENTS = 2.0**57


def signature_of(function: Function) -> Signature:
    params = tuple(
        TensorSpec(p.name, tuple(map(portable_size, p.dims)), p.dtype.numpy)
        for p in function.params
    )
    is_output = tuple(param in function.outputs for param in function.params)
    provided = tuple(map(function.provided.__contains__, function.params))
    return Signature(function.name, params, is_output, provided, _size_sources(function))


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


def fits_in_memory(dims: Sequence[Expr]) -> Expr:
    """Whether an array of this shape could exist. It is found in floats, which do not overflow."""

    def magnitude(size: Expr) -> Expr:
        match size:
            case Poly():
                terms = (times([abs(c), *map(magnitude, atoms)]) for atoms, c in size.terms)
                return reduce(partial(apply, ops.ADD), terms)
            case Apply(ops.MIN | ops.MAX | ops.FLOORDIV | ops.MOD, args) | Select((_, *args)):
                return reduce(partial(apply, ops.MAX), map(magnitude, args))
        return apply(ops.ABS, cast(size, FLOAT64))

    def times(factors: Iterable[Index]) -> Expr:
        return reduce(partial(apply, ops.MUL), (cast(as_index(x), FLOAT64) for x in factors))

    exact = [apply(ops.LT, magnitude(dim), const(2.0**63, FLOAT64)) for dim in dims]
    elements = times(maximum(dim, 1) for dim in dims)
    return all_of([*exact, apply(ops.LT, elements, const(MOST_ELEMENTS, FLOAT64))])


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
