"""The statements of a reduction.

It accumulates in buffers that are indexed by the loops inside it, not by the tensor's axes. A
register tile is therefore dense and of constant shape however its axes were fused or split, and
steps past a tail may run unchecked, because only the final store is guarded.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensmith.gpus import MOST_THREADS
from tensmith.loops.build import all_of, conjuncts, const, less, select, slack_of
from tensmith.loops.expr import TRUE, ZERO, Buffer, Expr, Load, Var
from tensmith.loops.passes.vectorize import MOST_TRANSPOSED, runs_along
from tensmith.loops.polynomial import as_index, stride_of
from tensmith.loops.stmt import Allocate, Stmt, block, substitute_in, when
from tensmith.loops.walk import guard, load_rewriter, replacer, substitute
from tensmith.schedule.binding import Loop
from tensmith.schedule.folding import assign, at, fold_lanes, fold_rows, fold_threads
from tensmith.schedule.nest import Nest, plain
from tensmith.te.reduction import Reduce

_LONG = 1 << 16


def reduction_nest(nest: Nest, reduction: Reduce) -> Stmt:
    loops = [each for each in nest.loops if each.axis not in nest.stage.tensorized]
    first = next((n for n, each in enumerate(loops) if each.axis.reduces), len(loops))
    if nest.stage.tensorized:
        # The instruction's own steps come with no loop, so a vector must not straddle the start.
        first = min([first, *(n for n, each in enumerate(loops) if each.kind == "vectorized")])
    return nest.around(loops[:first], _accumulate(nest, reduction, loops[first:], None))


def _accumulate(
    nest: Nest, reduction: Reduce, loops: Sequence[Loop], outer: Sequence[Load] | None
) -> Stmt:
    """Reduces over `loops` into new accumulators, to merge into `outer` or to finish with."""
    spatial = [each for each in loops if not each.axis.reduces]
    lanes = [x for x in loops if x.axis.reduces and x.kind == "vectorized" and x.var]
    # Each thread starts an accumulator, even if it is left no term to take in.
    threads = {x: _all_threads(nest, x) for x in loops if x.axis.reduces and x.is_threads and x.var}
    held = [each for each in (*spatial, *threads, *lanes) if each.var]
    every = [threads.get(x, x) for x in loops if x in (*spatial, *threads, *lanes)]
    as_all = {x.value: whole.value for x, whole in threads.items()}
    dims = tuple(threads.get(each, each).largest_extent for each in held)
    name, position = f"{nest.stage.tensor.name}_acc", tuple(each.value for each in held)
    buffers = [Buffer(name, dims, part.dtype, "local") for part in reduction.components]
    spares = [Buffer(f"{name}_next", dims, x.dtype, "local") for x in buffers if len(buffers) > 1]
    totals, nexts = at(buffers, position), at(spares, position)

    marked = [n for n, each in enumerate(loops) if n and each.axis in nest.stage.accumulating]
    if marked:
        inner = _accumulate(nest, reduction, loops[marked[0] :], totals)
        update = nest.around(loops[: marked[0]], inner)
    else:
        update = nest.around(loops, _update(nest, reduction, totals, nexts))
    update = update if outer else when(_has_terms(reduction), update)

    if outer:
        merge = assign(outer, reduction.reducer.combine(outer, totals), nexts)
        result = plain(every, substitute_in(merge, as_all))
    elif lanes and not threads and (row := _folds_together(spatial, lanes[0])):
        exact = nest.without_repeats(row.axis)

        def finish_rows(folded: Sequence[Buffer]) -> Stmt:
            values = dict(zip(reduction.components, at(folded, (row.value,)), strict=True))
            bodies = list(map(replacer({**values}), nest.stage.bodies))
            return plain([replace(row, kind="vectorized")], exact.finish(bodies, loops))

        result = plain(spatial[:-1], fold_rows(reduction, buffers, position[:-2], finish_rows))
    else:
        folded = fold_lanes(reduction, buffers, spares, position[:-1]) if lanes else block(())
        final = at(buffers, tuple(ZERO if x.axis.reduces else x.value for x in held))
        with_totals = replacer(dict(zip(reduction.components, final, strict=True)))
        finishing, last_loops = _along_the_result(nest, spatial)
        finish = finishing.finish(list(map(with_totals, nest.stage.bodies)), loops)
        if threads:
            scalar = [each for each in every if each not in lanes]
            within = plain(scalar, substitute_in(folded, as_all))
            across = fold_threads(reduction, buffers, spares, scalar)
            result = block((within, across, plain(last_loops, finish)))
        else:
            result = plain(last_loops, block((folded, finish)))
    start = plain(every, substitute_in(assign(totals, reduction.initial), as_all))
    body = block((start, update, result))
    for buffer in (*buffers, *spares):
        body = Allocate(buffer, body)
    return body


def _has_terms(reduction: Reduce) -> Expr:
    """If one axis is empty, another may be too long to go through for nothing."""
    sizes = [axis.extent for axis in reduction.axes]
    doubtful = [size for size in sizes if size.low < 1 or size.high > _LONG]
    return all_of(less(0, size) for size in doubtful) if len(doubtful) > 1 else TRUE


def _folds_together(spatial: Sequence[Loop], lanes: Loop) -> Loop | None:
    """The loop over rows that are written out, if their lanes fill a few whole vectors."""
    if not (spatial and spatial[-1].kind == "unrolled"):
        return None
    rows, width = spatial[-1].largest_extent.high, lanes.largest_extent.high
    return spatial[-1] if rows >= 4 and rows * width in (16, 32, 64, 128) else None


def _along_the_result(nest: Nest, spatial: list[Loop]) -> tuple[Nest, list[Loop]]:
    """If the result runs along a side of the tile and not along its lanes, the tile is turned."""
    lanes = [each for each in nest.loops if each.kind == "vectorized"]
    if len(lanes) == 1 and lanes == spatial[-1:] and (lane := lanes[0].var):
        buffer, *_ = nest.storage.buffers.values()
        size = lane.extent.high
        for side in spatial if size.bit_count() == 1 and size <= MOST_TRANSPOSED else ():
            if side.kind == "unrolled" and side.var and side.var.extent.high <= size:
                exact = nest.without_repeats(side.axis)
                if runs_along(buffer, nest.storage.slot(exact.position), side.var, lane):
                    others = [each for each in spatial[:-1] if each is not side]
                    return exact, [*others, replace(side, kind="vectorized"), *lanes]
    return nest, spatial


def _all_threads(nest: Nest, threads: Loop) -> Loop:
    count = min(threads.largest_extent.high, threads.axis.extent.high)
    if count > MOST_THREADS:
        nest.stage.refuse(threads.axis, f"at most {MOST_THREADS} threads share a reduction")
    return replace(threads, var=Var(threads.axis.name, as_index(max(count, 2))))


def _update(nest: Nest, reduction: Reduce, totals: Sequence[Load], nexts: Sequence[Load]) -> Stmt:
    vector = {each.var for each in nest.loops if each.kind == "vectorized"}
    vector |= {each.var for each in nest.loops if each.axis in nest.stage.tensorized}
    tests = nest.tests(reduces=True)
    by_lane = all_of(test for test in tests if not vector.isdisjoint(test.variables))
    readable = all_of((by_lane, *nest.tests(reduces=False)))
    if nest.stage.tensorized:
        updated = [_instruction(nest, reduction, totals[0], readable)]
    else:
        terms = [_guarded(nest, term, readable) for term in reduction.terms]
        # A select, not a masked store, which would keep the accumulator out of registers.
        pairs = zip(reduction.step(totals, terms), totals, strict=True)
        updated = [select(by_lane, new, old) for new, old in pairs]
    runs = all_of(test for test in tests if vector.isdisjoint(test.variables))
    return when(runs, assign(totals, updated, nexts))


def _guarded(nest: Nest, term: Expr, readable: Expr) -> Expr:
    """A term that is the same all along one side of a tile is read if the side's first step is."""
    operand = nest.operand(term)
    slacks = [(test, slack_of(test)) for test in conjuncts(readable)]

    def only_ends(var: Var) -> bool:
        strides = [x and stride_of(x, var) for test, x in slacks if var in test.variables]
        return all(stride and stride.high <= 0 for stride in strides)

    sides = [each.var for each in nest.loops if each.var and not each.is_rolled]
    firsts = {var: ZERO for var in sides if var not in operand.variables and only_ends(var)}
    # A packed copy is padded, so all of it can be read.
    copies = {copy.packed.buffer for _, copy in nest.copies}
    unguard = load_rewriter(copies, lambda read: Load(read.buffer, read.indices, TRUE))
    return unguard(guard(operand, substitute(readable, firsts)))


def _instruction(nest: Nest, reduction: Reduce, total: Expr, readable: Expr) -> Expr:
    """A step that is left out takes part as zero."""
    steps = nest.loops[-1]
    intrinsic = nest.stage.tensorized[steps.axis]
    factors = intrinsic.match(reduction)
    if factors is None:
        nest.stage.refuse(steps.axis, f"the stage no longer has the form of {intrinsic.name}")
    counts = all_of(test for test in nest.tests(reduces=True) if test in conjuncts(readable))
    words = []
    for factor in factors:
        zero = const(0, factor.dtype)
        value = select(counts, _guarded(nest, factor, readable), zero)
        real = range(steps.largest_extent.high)
        parts = [substitute(value, {steps.var: as_index(n)}) if steps.var else value for n in real]
        words.append(parts + [zero] * (intrinsic.length - len(parts)))
    return intrinsic.step(total, words)
