"""Deals the elements of each tensorized matrix out to a warp's lanes, as tensor cores want them."""

from __future__ import annotations

from collections.abc import Collection

from tensmith.loops import operators as ops
from tensmith.loops.build import all_of, const
from tensmith.loops.expr import ONE, TRUE, ZERO, Apply, Buffer, Const, Expr, Lane, Load, Var
from tensmith.loops.gpu.nodes import Matrices, MatrixProduct
from tensmith.loops.halves import unwidened
from tensmith.loops.index import floordiv, mod, ravel
from tensmith.loops.polynomial import add, as_index, mul, product, stride_of
from tensmith.loops.stmt import (
    MATRIX_SHAPE,
    Allocate,
    For,
    If,
    Stmt,
    Store,
    map_children,
    substitute_in,
    walk,
)
from tensmith.loops.walk import substitute, substituter, where

# A row of one of the matrices that a warp loads at once.
_ROW = 8


def use_tensor_cores(body: Stmt) -> Stmt:
    allocated = (part.buffer for part in walk(body) if isinstance(part, Allocate))
    shared = {buffer for buffer in allocated if buffer.scope == "shared"}

    def rewrite(statement: Stmt) -> Stmt:
        match statement:
            case For(m, For(n, inner, "mma.n"), "mma.m"):
                g, t = Var("group", as_index(8)), Var("member", as_index(4))
                work = _product(inner, m, n, g, t, shared) or _each(rewrite(inner), m, n, g, t)
                return For(g, For(t, work, "mma.n"), "mma.m")
            case For(var, inner, kind) if kind in MATRIX_SHAPE:
                return For(var, rewrite(inner))
        return map_children(statement, rewrite)

    return rewrite(body)


def _each(body: Stmt, m: Var, n: Var, g: Var, t: Var) -> Stmt:
    """Each thread does the work on the four elements whose sums it holds."""
    half, pair = Var("half", as_index(2)), Var("pair", as_index(2))
    own = substitute_in(body, {m: add(g, mul(half, 8)), n: add(mul(t, 2), pair)})
    is_flat = not any(isinstance(part, For) for part in walk(own))
    return For(half, For(pair, own, "vectorized" if is_flat else "unrolled"), "unrolled")


def _product(body: Stmt, m: Var, n: Var, g: Var, t: Var, shared: Collection[Buffer]) -> Stmt | None:
    """None if the factors, or the terms that count, differ along both rows and columns."""
    if not (isinstance(body, For) and body.kind == "mma.k"):
        return None
    k, update, counts = body.var, body.body, TRUE
    while isinstance(update, If):
        counts, update = all_of((counts, update.condition)), update.body
    match update:
        case Store(buffer, indices, Apply(ops.MULADD, (x, y, Load() as total))):
            pass
        case _:
            return None
    for first, second in ((x, y), (y, x)):
        a, b = (where(counts, z, const(0, z.dtype)) for z in map(unwidened, (first, second)))
        if n not in a.variables and m not in b.variables and a.dtype.is_half:
            i = Lane(4)
            held = substituter({m: add(g, mul(floordiv(i, 2), 8)), n: add(mul(t, 2), mod(i, 2))})
            left, right = _left(a, m, k, g, t, shared), _right(b, k, n, g, t, shared)
            return Store(buffer, tuple(map(held, indices)), MatrixProduct(left, right, held(total)))
    return None


def _left(a: Expr, m: Var, k: Var, g: Var, t: Var, shared: Collection[Buffer]) -> Expr:
    """Its matrices go down the rows first, and then along the terms."""
    lane, i = add(mul(g, 4), t), Lane(8)
    late = mul(floordiv(lane, 16), 8)
    if _has_rows_along(a, k, shared):
        return Matrices(substitute(a, {m: mod(lane, 16), k: add(late, i)}), 4, False)
    if _has_rows_along(a, m, shared):
        low = mul(mod(floordiv(lane, 8), 2), 8)
        return Matrices(substitute(a, {m: add(low, i), k: add(late, mod(lane, 8))}), 4, True)
    row = add(g, mul(mod(floordiv(i, 2), 2), 8))
    return substitute(a, {m: row, k: add(mul(t, 2), mod(i, 2), mul(floordiv(i, 4), 8))})


def _right(b: Expr, k: Var, n: Var, g: Var, t: Var, shared: Collection[Buffer]) -> Expr:
    lane, i = add(mul(g, 4), t), Lane(4)
    if _has_rows_along(b, k, shared):
        late = mul(mod(floordiv(lane, 8), 2), 8)
        return Matrices(substitute(b, {n: mod(lane, 8), k: add(late, Lane(_ROW))}), 2, False)
    if _has_rows_along(b, n, shared):
        return Matrices(substitute(b, {n: Lane(_ROW), k: mod(lane, 16)}), 2, True)
    return substitute(b, {n: g, k: add(mul(t, 2), mod(i, 2), mul(floordiv(i, 2), 8))})


def _has_rows_along(factor: Expr, var: Var, shared: Collection[Buffer]) -> bool:
    """Whether shared memory holds it in aligned runs of eight steps of `var`."""
    if not (isinstance(factor, Load) and factor.buffer in shared and factor.predicate is TRUE):
        return False
    dims = factor.buffer.dims
    position = ravel(factor.indices, dims)
    offsets = (substitute(position, {var: ZERO}), product(dims))
    is_fixed = position.is_pure and all(isinstance(dim, Const) for dim in dims)
    return (
        is_fixed and stride_of(position, var) is ONE and all(mod(x, _ROW) is ZERO for x in offsets)
    )
