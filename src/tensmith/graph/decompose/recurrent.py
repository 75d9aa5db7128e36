"""Recurrent layers, on sequences whose axes are time, batch and feature.

What depends only on the input is one matrix product over all the steps, before the loop. A cell
takes a step's row of that product and the states, the hidden one first, and gives the next states.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensmith.graph import control
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.terms import Term, size_term
from tensmith.graph.types import shape_of
from tensmith.ir import Value
from tensmith.loops.expr import Expr
from tensmith.loops.index import floordiv
from tensmith.loops.polynomial import mul, sub

Activation = Callable[[Term], Term]
Cell = Callable[..., Sequence[Term]]


def linear(x: Term, weights: Term, bias: Term | None = None) -> Term:
    """`weights` has a row for each feature of the result."""
    *rows, inner, column = range(len(x.shape) + 1)
    labels = ([*rows, inner], [column, inner], [*rows, column])
    product = Term(x.b, x.b.contract(x.value, labels[0], weights.value, labels[1], labels[2]))
    return product + bias if bias else product


def position(b: GraphBuilder, step: Value, length: Expr, reverse: bool) -> Expr:
    """Which row a loop's step works on."""
    number = b.as_size(b.read_size(step))
    return sub(length, number, -1) if reverse else number


def run_layer(
    cell: Cell,
    projected: Term,
    states: Sequence[Term],
    lengths: Term | None = None,
    *,
    reverse: bool = False,
) -> list[Term]:
    """The hidden state of each step, and then the last states.

    Past its length, a sequence keeps its states and gives zeros.
    """
    b, steps = projected.b, projected.shape[0]

    def body(step: Value, *carried: Value) -> tuple[None, list[Value], list[Value]]:
        time, old = position(b, step, steps, reverse), [Term(b, x) for x in carried]
        new = cell(projected.at(0, time), *old)
        new = [x.broadcast(*shape_of(like)) for x, like in zip(new, carried, strict=True)]
        output = new[0]
        if lengths:
            active = (size_term(b, time, lengths.dtype) < lengths).along(0, 2)
            new = [x.where(active, kept) for x, kept in zip(new, old, strict=True)]
            output = output.where(active, 0)
        return None, [x.value for x in new], [output.value]

    results = control.loop(b, steps, None, [x.value for x in states], body)
    *last, outputs = (Term(b, x) for x in results)
    return [outputs.flip(0) if reverse else outputs, *last]


def simple_cell(weights: Term, activation: Activation) -> Cell:
    return lambda row, hidden: [activation(row + linear(hidden, weights))]


def lstm_cell(
    weights: Term,
    order: str,
    activations: Sequence[Activation],
    *,
    peepholes: Term | None = None,
    coupled: bool = False,
    projection: Term | None = None,
) -> Cell:
    """`order` names the gates as they are stacked: input, forget, cell and output, by initial.

    The activations are for the gates, the candidate and the output. `peepholes` are stacked as
    "iof". If `coupled`, it forgets as much as it takes in.
    """
    gate, candidate, squash = activations

    def cell(row: Term, hidden: Term, memory: Term) -> list[Term]:
        sums = _gates(row + linear(hidden, weights), order)

        def opened(name: str, seen: Term) -> Term:
            return gate(
                sums[name] + _gates(peepholes, "iof")[name] * seen if peepholes else sums[name]
            )

        taken = opened("i", memory)
        kept = 1 - taken if coupled else opened("f", memory)
        memory = kept * memory + taken * candidate(sums["c"])
        hidden = opened("o", memory) * squash(memory)
        return [linear(hidden, projection) if projection else hidden, memory]

    return cell


def gru_cell(
    weights: Term, bias: Term | None, order: str, activations: Sequence[Activation], *, late: bool
) -> Cell:
    """`order` is "zrh" or "rzh", for update, reset and candidate. `bias` goes with `weights`.

    If `late`, the reset gate scales the candidate's product; otherwise it scales the state first.
    """
    gate, candidate = activations

    def cell(row: Term, hidden: Term) -> list[Term]:
        given, width = _gates(row, order), hidden.shape[-1]

        def product(x: Term, first: int, count: int) -> Term:
            place = (0, mul(width, first), mul(width, count))
            return linear(x, weights.part(*place), bias.part(*place) if bias else None)

        own = _gates(product(hidden, 0, 2 + late), order[: 2 + late])
        update, reset = (gate(given[name] + own[name]) for name in "zr")
        new = candidate(given["h"] + (reset * own["h"] if late else product(reset * hidden, 2, 1)))
        return [new + update * (hidden - new)]

    return cell


def _gates(x: Term, order: str) -> dict[str, Term]:
    axis, width = len(x.shape) - 1, floordiv(x.shape[-1], len(order))
    return {name: x.part(axis, mul(width, n), width) for n, name in enumerate(order)}
