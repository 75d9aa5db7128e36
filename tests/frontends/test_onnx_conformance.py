"""A fixed sample of ONNX's own cases. `make conformance` runs them all."""

from collections import defaultdict

import pytest

from tensmith.frontends.onnx.node import TRANSLATORS
from tools.conformance import outcome, plain_cases


@pytest.fixture(scope="module")
def cases_of():
    by_operator = defaultdict(list)
    for case in plain_cases():
        if len(case.model.graph.node) == 1:
            by_operator[case.model.graph.node[0].op_type].append(case)
    return by_operator


def test_each_operator_passes_its_first_its_last_and_every_eighth_case(cases_of):
    refused = []
    for operator, cases in cases_of.items():
        for case in {case.name: case for case in (*cases[::8], cases[-1])}.values():
            try:
                if outcome(case).startswith("refused") and operator in TRANSLATORS:
                    refused.append(case.name)
            except Exception as error:
                error.add_note(case.name)
                raise
    assert not refused
