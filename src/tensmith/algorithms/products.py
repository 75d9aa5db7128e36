"""Recognises a contraction by what it reads, whatever it was written as.

A matrix product, an einsum and a convolution all come to one form: a sum of `rows * panel`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensmith.loops.build import load
from tensmith.loops.estimates import steps
from tensmith.loops.expr import ONE, TRUE, Cast, Const, Expr, Load, Select, Var
from tensmith.loops.polynomial import add, constant_of, mul, stride_of, sub
from tensmith.loops.walk import find, post_order, rewriter, substitute
from tensmith.te.reduction import Reduce, reduction_in
from tensmith.te.tensor import Computed, constant_tensors, expand_read, reachable, tensors_read


@dataclass(frozen=True)
class Window:
    """A factor depends on `position` and `tap` only through `index`."""

    position: Var
    tap: Var
    index: Expr


@dataclass(frozen=True)
class Factor:
    """`value` is over `axes`, whose last is the product's depth.

    Where windows overlap, one axis stands for both position and tap, so that a copy of the factor
    holds each element once. `kept` are the axes that it shares with the result.
    """

    value: Expr
    axes: tuple[Var, ...]
    kept: tuple[Var, ...]
    windows: Mapping[Var, Window]
    is_constant: bool

    def in_product(self, expr: Expr) -> Expr:
        """An expression over the factor's axes, as one over the product's."""
        return substitute(expr, {axis: window.index for axis, window in self.windows.items()})


@dataclass(frozen=True)
class Product:
    """Element `axes` is the sum over `summed` of `rows * panel`. The panel holds the weights."""

    name: str
    reduction: Reduce
    axes: tuple[Var, ...]
    summed: tuple[Var, ...]
    rows: Factor
    panel: Factor

    @property
    def depth(self) -> Var:
        """The last of `summed`, along which neither factor has a window."""
        return self.summed[-1]

    def reuse(self, factor: Factor) -> float:
        """How many terms each of its elements takes part in."""
        return steps((*self.axes, *self.summed)) / steps(factor.axes)

    def copied_per_term(self) -> float:
        """How many elements a call must convert, for each multiplication."""
        return sum(1 / self.reuse(x) for x in (self.rows, self.panel) if not x.is_constant)


def stored(name: str, value: Expr, axes: Sequence[Var]) -> Expr:
    """`value`, as read from a new tensor over those of `axes` that it depends on."""
    own = tuple(axis for axis in axes if axis in value.variables)
    return load(Computed(name, own, value), own)


def product_in(tensor: Computed) -> Product | None:
    reduction = reduction_in(tensor.body)
    if not (reduction and reduction.is_sum_of_products and reduction.condition is TRUE):
        return None
    if tensor.itself or reduction.can_fail or _is_guarded(tensor.body, reduction):
        return None
    terms = list(map(rewriter(_through_view), reduction.terms))
    used = terms[0].variables | terms[1].variables
    axes = [axis for axis in tensor.axes if axis in used]
    windows = [_windows(term, axes, reduction.axes) for term in terms]
    taps = {window.tap for _, found in windows for window in found.values()}
    shared = [x for x in reduction.axes if all(x in term.variables for term in terms)]
    if len(shared) < len(reduction.axes) or taps.issuperset(shared):
        return None
    depth = max((x for x in reversed(shared) if x not in taps), key=lambda x: steps([x]))
    summed = (*(x for x in shared if x is not depth), depth)
    factors = [_factor(value, found, axes, summed) for value, found in windows]

    def suits_panel(number: int) -> tuple[bool, bool, bool, int]:
        own = [n for n, x in enumerate(axes) if x not in terms[1 - number].variables]
        wide = [n for n in own if axes[n].extent is not ONE]
        factor = factors[number]
        return bool(wide), factor.is_constant, not factor.windows, max(wide, default=0)

    last = max((1, 0), key=suits_panel)
    rows, panel = factors[1 - last], factors[last]
    if not suits_panel(last)[0] or rows.is_constant or panel.windows:
        return None
    return Product(tensor.name, reduction, tuple(axes), summed, rows, panel)


def _is_guarded(body: Expr, reduction: Reduce) -> bool:
    """Whether a test outside the sum keeps it from reading some elements."""
    tests = [x for x in find(body, Select) if reduction in post_order(x)]
    return bool(tests) and any(x.predicate is not TRUE for x in find(reduction, Load))


def _through_view(node: Expr) -> Expr:
    """A rule that reads past tensors which only rearrange or widen another."""
    if isinstance(node, Load) and type(view := node.buffer) is Computed:
        is_widened = isinstance(view.body, Cast) and view.body.value.dtype.bits < view.dtype.bits
        if isinstance(view.body.args[0] if is_widened else view.body, Load):
            return rewriter(_through_view)(expand_read(node, view.axes, view.body))
    return node


def _windows(
    term: Expr, axes: Sequence[Var], summed: Sequence[Var]
) -> tuple[Expr, dict[Var, Window]]:
    """The term over an axis for each overlapping window, and those windows."""
    found: dict[Var, Window] = {}
    for index in (index for read in find(term, Load) for index in read.indices):
        positions, taps = ([x for x in each if x in index.variables] for each in (axes, summed))
        if len(positions) != 1 or len(taps) != 1 or not isinstance(taps[0].extent, Const):
            continue
        (position,), (tap,) = positions, taps
        step, gap = (constant_of(stride_of(index, x) or index) or 0 for x in (position, tap))
        if min(step, gap) != 1 or step >= tap.extent.high or position not in term.variables:
            continue
        reach = add(mul(sub(position.extent, 1), step), mul(sub(tap.extent, 1), gap), 1)
        axis = Var(position.name, reach)
        gone, other, apart = (tap, position, step) if gap == 1 else (position, tap, gap)
        merged = substitute(term, {gone: sub(axis, mul(other, apart))})
        if other not in merged.variables:
            found[axis] = Window(position, tap, add(mul(position, step), mul(tap, gap)))
            term = merged
    return term, found


def _factor(
    value: Expr, windows: Mapping[Var, Window], axes: Sequence[Var], summed: Sequence[Var]
) -> Factor:
    standing = {window.position: axis for axis, window in windows.items()}
    own = [standing.get(x, x) for x in (*axes, *summed)]
    own = [x for x in own if x in value.variables]
    sources = tensors_read(value)
    is_fixed = all(isinstance(x.extent, Const) for x in own) and value.variables <= set(own)
    is_constant = is_fixed and constant_tensors(reachable(sources)).issuperset(sources)
    return Factor(value, tuple(own), tuple(x for x in own if x in axes), windows, is_constant)
