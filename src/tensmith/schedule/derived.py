"""The tensors that caches and factored reductions add to a schedule."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.loops.build import all_of, load
from tensmith.loops.expr import ONE, Buffer, Expr, Load, Var
from tensmith.loops.walk import replacer, substituter
from tensmith.schedule.axes import Axis
from tensmith.schedule.looping import Loops
from tensmith.te.reduction import Reduce, over_rectangle, reduce_tuples
from tensmith.te.scatter import Scattered
from tensmith.te.tensor import Computed, Tensor


def _axes_over(dims: Sequence[Expr], names: Sequence[str] = ()) -> tuple[Var, ...]:
    if len(names) != len(dims):
        names = ["ijklmnop"[number] if number < 8 else f"i{number}" for number in range(len(dims))]
    return tuple(map(Var, names, dims))


def _family(
    names: Sequence[str], axes: tuple[Var, ...], bodies: Sequence[Expr]
) -> tuple[Computed, ...]:
    family = tuple(Computed(n, axes, b, trusted=True) for n, b in zip(names, bodies, strict=True))
    for member in family:
        member.family = family
    return family


def read_cache(tensor: Tensor, names: Sequence[str]) -> Computed:
    axes = _axes_over(tensor.dims, names)
    return Computed(f"{tensor.name}_read_cache", axes, load(tensor, axes))


def write_caches(stage: Loops) -> tuple[Computed, ...]:
    """Tensors that are computed as the stage's own now are."""
    names = [f"{member.name}_write_cache" for member in stage.tensor.family]
    if not stage.definition.itself:
        return _family(names, stage.definition.axes, stage.bodies)
    return (stage.definition.with_body(stage.body, names[0]),)


def copies(stage: Loops, caches: Sequence[Computed]) -> Computed:
    """A definition of the stage's tensors as copies of `caches`."""
    axes = _axes_over(stage.tensor.dims) if stage.definition.itself else stage.definition.axes
    return _family([x.name for x in caches], axes, [load(cache, axes) for cache in caches])[0]


def factor(stage: Loops, axis: Axis) -> tuple[tuple[Computed, ...], Computed]:
    """Partial results for each step of `axis`, and a definition of the stage that combines them."""
    definition, name = stage.definition, f"{stage.tensor.name}_partial"
    loops, binding = stage.bound_at_root()
    # A scatter has no axes of its own apart from its loops, so all of them carry over.
    carried = [x for x in loops if x.axis.reduces or isinstance(definition, Scattered)]
    moved = [own for own in stage.variables if own.reduces or definition.itself]
    in_loops = substituter({stage.variables[own]: binding.values[own] for own in moved})
    real = all_of(test for a, test in binding.guards if a.reduces or definition.itself)
    variables = [x.var or Var(x.axis.name, ONE) for x in carried]
    position = [x.axis for x in carried].index(axis)

    if isinstance(definition, Scattered):
        variables, (old, value, _) = over_rectangle(
            variables, list(map(in_loops, stage.body.args)), real
        )
        part = variables[position]
        itself = Buffer(name, (part.extent, *definition.dims), definition.dtype)
        if isinstance(old, Load):
            old = load(itself, (part, *old.indices), old.predicate)
        partial = Scattered(itself, variables, old, value, definition.reducer)
        axes, step = _axes_over(definition.dims), Var(axis.name, part.extent)
        if definition.initial is None:
            old, part_of = load(definition.itself, axes), load(partial, (step, *axes))
            return (partial,), Scattered(
                definition.itself, (step, *axes), old, part_of, definition.reducer, resumes=True
            )
        (total,) = reduce_tuples(definition.reducer, [step], [load(partial, (step, *axes))])
        return (partial,), Computed(name, axes, total)

    reduction = stage.reduction
    assert reduction
    condition = all_of((real, in_loops(reduction.condition)))
    variables, args = over_rectangle(variables, list(map(in_loops, reduction.terms)), condition)
    part = variables.pop(position)
    # With no other loop left, each partial result is a reduction of one term.
    others = tuple(variables) or (Var("once", ONE),)
    components = Reduce(reduction.reducer, others, args, 0).components
    names = [name + str(number) * (len(components) > 1) for number in range(len(components))]
    partials = _family(names, (part, *definition.axes), components)
    step = Var(axis.name, part.extent)
    terms = [load(partial, (step, *definition.axes)) for partial in partials]
    totals = reduce_tuples(reduction.reducer, [step], terms)
    combine = replacer(dict(zip(reduction.components, totals, strict=True)))
    names = [member.name for member in stage.tensor.family]
    return partials, _family(names, definition.axes, list(map(combine, stage.bodies)))[0]
