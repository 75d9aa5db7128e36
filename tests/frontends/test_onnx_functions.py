"""Operators that are defined by other nodes: the model's own functions, and the standard's."""

import numpy as np
import onnx.parser
import pytest

import tensmith as ts
from support import assert_close, normal
from support.models import Model, check_model
from tensmith.frontends.onnx import importer
from tensmith.frontends.onnx.node import TRANSLATORS

HEAD = '<ir_version: 10, opset_import: ["" : 20, "own" : 1]>'
FUNCTION = '<domain: "own", opset_import: ["" : 20, "own" : 1]>'


def test_functions_nest_and_pass_on_attributes_defaults_and_missing_inputs():
    model = onnx.parser.parse_model(f"""{HEAD}
        main (float[n, 4] x) => (float[n, 4] y, float[n, 4] z, float[n, 4] w) {{
            top = Constant<value_float = 0.25>()
            y = own.Outer<by = 3.0, along = 0>(x, top)
            z = own.Outer(x)
            unused, w = own.Pair(z)
        }}
        {FUNCTION} Outer <by: float = 0.5, along> (x, top) => (y) {{
            scaled = own.Scale<factor: float = @by>(x)
            soft = Softmax<axis: int = @along>(scaled)
            y = Clip(soft, , top)
        }}
        {FUNCTION} Scale <factor> (x) => (y) {{
            scaled = Constant<value_float: float = @factor>()
            y = Mul(x, scaled)
        }}
        {FUNCTION} Pair (x) => (a, b) {{
            a = Abs(x)
            b = Neg(a)
        }}""")
    check_model(model, {"x": normal(3, 4)}, {"x": normal(1, 4)})


def test_a_function_that_calls_itself_is_refused():
    model = onnx.parser.parse_model(f"""{HEAD}
        main (float[2] x) => (float[2] y) {{ y = own.Again(x) }}
        {FUNCTION} Again (x) => (y) {{ y = own.Again(x) }}""")
    with pytest.raises(ts.FormatError, match="Again calls itself"):
        ts.compile(model)


def test_what_is_unsupported_inside_functions_is_listed_even_behind_something_else():
    model = onnx.parser.parse_model(f"""{HEAD}
        main (float[2] x) => (float[2] y) {{
            a = own.First(x)
            y = own.Second(a)
        }}
        {FUNCTION} First (x) => (y) {{ y = own.Absent(x) }}
        {FUNCTION} Second (x) => (y) {{ y = own.Missing(x) }}""")
    with pytest.raises(ts.UnsupportedError, match=r"(?s)own.Absent .* in First.*own.Missing"):
        ts.compile(model)


def test_an_error_inside_a_function_names_both_nodes_once():
    model = onnx.parser.parse_model(f"""{HEAD}
        main (float[2] x, float[3] w) => (float[2] y) {{ [call] y = own.Plus(x, w) }}
        {FUNCTION} Plus (a, b) => (y) {{ y = Add(a, b) }}""")
    with pytest.raises(ts.FormatError, match=r"^Add node 0 in Plus node 'call': the sizes 2 and 3"):
        ts.compile(model)


@pytest.mark.parametrize(
    ("operator", "attributes", "reference"),
    [
        ("LeakyRelu", {}, lambda x: np.where(x < 0, 0.01 * x, x)),
        ("LeakyRelu", {"alpha": 0.5}, lambda x: np.where(x < 0, 0.5 * x, x)),
        ("Softmax", {"axis": 0}, lambda x: np.exp(x) / np.exp(x).sum(0)),
        ("Softsign", {}, lambda x: x / (1 + abs(x))),
    ],
)
@pytest.mark.parametrize("opset", [16, 22])
def test_the_standards_body_stands_in_for_a_translator(
    monkeypatch, opset, operator, attributes, reference
):
    others = {name: each for name, each in TRANSLATORS.items() if name != operator}
    monkeypatch.setattr(importer, "TRANSLATORS", others)
    m = Model(opset)
    module = ts.compile(m.finish(getattr(m, operator)(m.input("x", ["n", 5]), **attributes)))
    assert_close(module(normal(3, 5)), reference(normal(3, 5)), 1e-6)
