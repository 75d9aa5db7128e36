"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tensmith.errors import VerifyError
from tensmith.frontends.onnx.node import TRANSLATORS, Node, of_rank
from tensmith.frontends.onnx.reuse import activation, term
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import recurrent
from tensmith.graph.decompose.recurrent import Activation, Cell
from tensmith.graph.decompose.terms import Term, number, stack
from tensmith.graph.types import shape_of
from tensmith.ir import Value
from tensmith.loops.polynomial import as_index, mul


@dataclass(frozen=True)
class _Direction:
    """One direction's share of the parameters. The biases are the input's and the state's."""

    node: Node
    number: int
    weights: Term
    biases: tuple[Term, Term] | None
    activations: Sequence[Activation]

    @property
    def summed_bias(self) -> Term | None:
        return self.biases[0] + self.biases[1] if self.biases else None

    def clipped(self, place: int) -> Activation:
        plain, limit = self.activations[place], self.node.attributes.get("clip")
        return plain if limit is None else lambda x: plain(x.clip(-limit, limit))


def _simple(own: _Direction) -> tuple[Cell, Term | None]:
    return recurrent.simple_cell(own.weights, own.clipped(0)), own.summed_bias


def _gru(own: _Direction) -> tuple[Cell, Term | None]:
    outer, inner = own.biases or (None, None)
    late = bool(own.node.attributes.get("linear_before_reset"))
    activations = (own.clipped(0), own.clipped(1))
    return recurrent.gru_cell(own.weights, inner, "zrh", activations, late=late), outer


def _lstm(own: _Direction) -> tuple[Cell, Term | None]:
    peepholes = term(own.node, 7)
    if peepholes:
        shape = (shape_of(own.node[1])[0], mul(own.weights.shape[1], 3))
        peepholes = peepholes.reshape(*shape).at(0, own.number)
    cell = recurrent.lstm_cell(
        own.weights,
        "iofc",
        (own.clipped(0), own.clipped(1), own.activations[2]),
        peepholes=peepholes,
        coupled=bool(own.node.attributes.get("input_forget")),
    )
    return cell, own.summed_bias


def _layer(
    make: Callable[[_Direction], tuple[Cell, Term | None]],
    gates: int,
    defaults: Sequence[bytes],
    b: GraphBuilder,
    node: Node,
) -> list[Value]:
    """`make` gives the cell, and the bias that is added before the loop."""
    direction = node.choice("direction", "forward", "reverse", "bidirectional")
    reverses = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    count, batch_first = len(reverses), node.attributes.get("layout", 0)

    def time_first(value: Value) -> Term:
        return Term(b, of_rank(value, 3)).transpose(*((1, 0, 2) if batch_first else (0, 1, 2)))

    x, width = time_first(node[0]), shape_of(of_rank(node[2], 3))[2]
    b.same_size(width, as_index(node.attributes.get("hidden_size", width)))
    rows, (_, batch, features) = mul(width, gates), x.shape
    b.same_size(shape_of(of_rank(node[1], 3))[0], as_index(count))
    from_input = Term(b, node[1]).broadcast(count, rows, features)
    from_state = Term(b, node[2]).broadcast(count, rows, width)
    bias, lengths = term(node, 3), term(node, 4)
    bias = bias and bias.reshape(count, 2, rows)
    lengths = lengths and lengths.reshape(batch)
    initial = [
        (time_first(given) if given else number(b, 0, x.dtype)).broadcast(count, batch, width)
        for given in map(node.optional, range(5, 7 if gates == 4 else 6))
    ]
    activations = _activations(node, defaults, count)

    runs = []
    for side, reverse in enumerate(reverses):
        biases = (bias.at(0, side).at(0, 0), bias.at(0, side).at(0, 1)) if bias else None
        own = activations[side * len(defaults) :]
        cell, shift = make(_Direction(node, side, from_state.at(0, side), biases, own))
        projected = recurrent.linear(x, from_input.at(0, side), shift)
        states = [state.at(0, side) for state in initial]
        runs.append(recurrent.run_layer(cell, projected, states, lengths, reverse=reverse))
    each_step, *last = zip(*runs, strict=True)
    outputs, finals = stack(each_step, 1), [stack(states, 0) for states in last]
    if lengths:
        # ONNX Runtime's answer for a sequence with no steps, on which the standard is silent.
        finals = [state.where((lengths > 0).along(1, 3), 0) for state in finals]
    if batch_first:
        outputs, finals = outputs.transpose(2, 0, 1, 3), [x.transpose(1, 0, 2) for x in finals]
    return [result.value for result in (outputs, *finals)]


def _activations(node: Node, defaults: Sequence[bytes], count: int) -> list[Activation]:
    names = node.attributes.get("activations") or [*defaults] * count
    if len(names) < len(defaults) * count:
        raise VerifyError(f"expected {len(defaults) * count} activations, got {len(names)}")
    supplies = [iter(node.attributes.get(f"activation_{x}", ())) for x in ("alpha", "beta")]
    return [activation(node, name, *supplies) for name in names]


TRANSLATORS.update(
    GRU=partial(_layer, _gru, 3, [b"Sigmoid", b"Tanh"]),
    LSTM=partial(_layer, _lstm, 4, [b"Sigmoid", b"Tanh", b"Tanh"]),
    RNN=partial(_layer, _simple, 1, [b"Tanh"]),
)
