"""Every family of operators: over symbolic, empty and 0-d tensors, in each float type, and in old
opsets. The default run takes a fixed part of each list, and `make conformance` the whole.
"""

from collections import defaultdict
from dataclasses import replace

import onnx
import pytest

import tensmith as ts
from support.nodes import compare, evaluator
from support.operator_cases import FAMILIES, OLD_OPSETS
from tensmith.frontends.onnx.node import TRANSLATORS

CASES = [case for family in FAMILIES.values() for case in family]
# One rounding of the result. float64 is compared with float32 here, and with itself further down.
TOLERANCES = {"float16": 2**-11, "bfloat16": 2**-8, "float64": 1e-5}
# The standard has these compute in the input's own type, rounding at each step.
STEPWISE = {"Attention", "QuantizeLinear"}


def sampled(cases, step, first=0):
    return [
        pytest.param(case, id=str(case), marks=[pytest.mark.exhaustive] * (n % step != first))
        for n, case in enumerate(cases)
    ]


@pytest.mark.parametrize("case", [x for family in FAMILIES.values() for x in sampled(family, 4)])
def test_one_compile_serves_usual_least_and_empty_sizes(case):
    case.check()


@pytest.mark.parametrize("case", sampled(OLD_OPSETS, 1))
def test_an_old_opset_keeps_its_meaning(case):
    case.pinned().check()


def test_every_input_or_default_that_an_opset_took_away_has_a_case_before_it():
    def promises(schema):
        return {(name, str(x.default_value)) for name, x in schema.attributes.items()}

    history = defaultdict(dict)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain and schema.name in TRANSLATORS.keys() - {"Scan"}:
            history[schema.name][schema.since_version] = schema
    changes = [
        (name, version)
        for name, schemas in history.items()
        for version in schemas
        if version > max(7, min(schemas))
        and promises(onnx.defs.get_schema(name, version - 1)) - promises(schemas[version])
    ]
    assert len(changes) > 20
    for name, version in changes:
        assert any(x.operator == name and x.opset < version for x in OLD_OPSETS), (name, version)


def in_each_type():
    for first, dtype in enumerate(TOLERANCES):
        for family in FAMILIES.values():
            cases = [
                case for case in family if case.retyped(dtype) and case.operator not in STEPWISE
            ]
            for each in sampled(cases, 9, first):
                yield pytest.param(*each.values, dtype, id=f"{each.id}-{dtype}", marks=each.marks)


@pytest.mark.parametrize(("case", "dtype"), list(in_each_type()))
def test_other_float_types_give_the_float32_result_rounded(case, dtype):
    case, rounding = case.pinned(), "float32" if dtype == "float64" else dtype
    own, plain = case.retyped(dtype, rounding), case.retyped("float32", rounding)
    feeds, types = own.feeds(case.sizes[0]), plain.feeds(case.sizes[0])
    wanted = case.oracle(plain.model(), {k: x.astype(types[k].dtype) for k, x in feeds.items()})
    results = ts.compile(own.model())(**feeds)
    results = results if isinstance(results, tuple) else (results,)
    schema = onnx.defs.get_schema(case.operator, case.opset)
    for result, declared in zip(results, schema.outputs, strict=False):
        assert result.dtype == dtype or declared.type_str != schema.inputs[0].type_str
    widened = tuple(got.astype(want.dtype) for got, want in zip(results, wanted, strict=True))
    compare(widened, wanted, TOLERANCES[dtype])


PRECISE = {
    "Conv", "CumSum", "Det", "DFT", "Einsum", "Elu", "Gemm", "InstanceNormalization", "LogSoftmax",
    "MatMul", "ReduceL2", "ReduceLogSumExp", "ReduceMean", "Selu", "Sigmoid", "Softmax", "Softplus",
}  # fmt: skip


# The evaluator cannot reduce a 0-d tensor.
DOUBLES = [
    x for x in CASES if x.operator in PRECISE and x.retyped("float64") and x.operands[0].shape
]


@pytest.mark.parametrize("case", sampled(DOUBLES, 3))
def test_float64_keeps_its_precision(case):
    replace(case.pinned().retyped("float64"), oracle=evaluator).check(1e-13)
