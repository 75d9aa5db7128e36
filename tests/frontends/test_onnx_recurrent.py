"""RNN, GRU and LSTM against ONNX Runtime, with time and batch left symbolic."""

import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal
from support.models import Model, check_model

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FEATURES, WIDTH = 5, 19


def layer(kind, full, layout=0, **attributes):
    """With `full`, every optional input is given."""
    m, rows = Model(), GATES[kind] * WIDTH
    count = 1 + (attributes.get("direction") == "bidirectional")
    order = -1 if layout else 1
    x = m.input("x", [*["time", "batch"][::order], FEATURES])
    inputs = [x, normal(count, rows, FEATURES), normal(count, rows, WIDTH) / 4]
    states = ["h", "c"] if kind == "LSTM" else ["h"]
    if full:
        inputs += [normal(count, 2 * rows), m.input("lengths", ["batch"], "int32")]
        inputs += [m.input(name, [*[count, "batch"][::order], WIDTH]) for name in states]
        inputs += [normal(count, 3 * WIDTH)] * (kind == "LSTM")
    made = getattr(m, kind)(
        *inputs, outputs=1 + len(states), hidden_size=WIDTH, layout=layout, **attributes
    )

    def feed(time, lengths):
        batch = len(lengths)
        extra = {name: normal(count, batch, WIDTH) * n for n, name in enumerate(states, 1)}
        extra["lengths"] = np.int32(lengths)
        return {"x": normal(time, batch, FEATURES), **(extra if full else {})}

    return m.finish(*made), [feed(6, [6, 2, 0, 5]), feed(1, [1])]


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize(("full", "direction"), [(False, "reverse"), (True, "bidirectional")])
def test_a_layer(kind, full, direction):
    model, feeds = layer(kind, full, direction=direction)
    check_model(model, *feeds)


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.7, "activations": ["HardSigmoid", "Softsign"],
                 "activation_alpha": [0.3], "activation_beta": [0.4]}),
        ("LSTM", {"input_forget": 1, "clip": 0.9}),
        ("LSTM", {"activations": ["sigmoid", "ScaledTanh", "LeakyRelu"],
                  "activation_alpha": [1.5, 0.2], "activation_beta": [0.5]}),
        ("RNN", {"activations": ["Affine"], "activation_alpha": [0.5], "activation_beta": [1.0]}),
    ],
)  # fmt: skip
def test_attributes(kind, attributes):
    model, feeds = layer(kind, True, **attributes)
    check_model(model, *feeds)


def test_the_batch_may_come_first():
    """ONNX Runtime lacks this layout, so it is held to the other one."""
    (plain, (feed, _)), (turned, _) = (
        layer("LSTM", True, n, direction="bidirectional") for n in (0, 1)
    )
    y, *states = ts.compile(plain)(**feed)
    swapped = {name: x.swapaxes(0, 1) if x.ndim == 3 else x for name, x in feed.items()}
    wanted = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    for got, want in zip(ts.compile(turned)(**swapped), wanted, strict=True):
        assert_close(got, want, 1e-6)


def test_the_inputs_product_is_outside_the_loop():
    from tensmith.frontends.onnx import import_model
    from tensmith.graph import ops

    graph = import_model(layer("LSTM", False)[0])
    places = [type(x.parent_operation) for x in graph.walk() if isinstance(x, ops.Contract)]
    assert places == [type(graph), ops.Loop]


def test_weights_of_the_wrong_shape_are_refused():
    m = Model()
    x = m.input("x", [3, 1, 4])
    with pytest.raises(ts.FormatError, match="LSTM node 0"):
        ts.compile(m.finish(m.LSTM(x, normal(1, 6, 4), normal(1, 8, 2), hidden_size=2)))
