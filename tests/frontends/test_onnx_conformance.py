"""A fixed sample of ONNX's own cases. `make conformance` runs them all."""

from collections import defaultdict

from tools import operator_table
from tools.conformance import outcome, plain_cases

REFUSED = {"DequantizePacked", "ImageDecoder"}


def test_each_operator_passes_its_first_case_and_every_sixteenth():
    cases_of = defaultdict(list)
    for case in plain_cases():
        if "expanded" not in case.name:
            cases_of[case.model.graph.node[0].op_type].append(case)
    refused = set()
    for operator, cases in cases_of.items():
        for case in cases[::16]:
            try:
                if outcome(case).startswith("refused"):
                    refused.add(operator)
            except Exception as error:
                error.add_note(case.name)
                raise
    assert len(cases_of) > 190
    assert refused <= REFUSED


def test_the_table_of_operators_is_current():
    assert operator_table.PAGE.read_text() == operator_table.current_page()
