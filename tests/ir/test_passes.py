import io
import random
import sys

import pytest

import tensmith as ts
from ir import toy
from ir.toy import I32, Add, Neg, Note, Number, Read, Sub, Write, cancel_negations
from tensmith import ir


@ir.pattern(Sub)
def subtract_by_adding(sub, b):
    left, right = sub.operands
    return b.create(Add, left, b.create(Neg, right).result).result


def test_rewrites_feed_each_other_and_keep_the_location():
    module, b = toy.start()
    x, y = b.create(Read).result, b.create(Read).result
    negated = b.create(Neg, y).result
    b.location = ir.Location("the difference")
    difference = b.create(Sub, x, negated).result
    b.location = None
    b.create(Write, difference)
    assert ir.apply_patterns(module, [cancel_negations, subtract_by_adding]) == 2
    assert toy.names(module) == ["read", "read", "add", "write"]
    assert toy.written(module) == [13]
    assert str(module.body.last.previous.location) == "the difference"


def test_a_pattern_on_a_trait_changes_operations_in_place():
    @ir.pattern(ir.Commutative)
    def constants_last(operation, b):
        left, right = operation.operands
        if ir.constant_of(left) is None or ir.constant_of(right) is not None:
            return None
        operation.set_operand(0, right)
        operation.set_operand(1, left)
        return operation.results

    module, b = toy.start()
    one, x = b.create(Number, value=1).result, b.create(Read).result
    total, difference = b.create(Add, one, x), b.create(Sub, one, x)
    b.create(Write, total.result, difference.result)
    assert ir.apply_patterns(module, [constants_last]) == 1
    assert (total.operands, difference.operands) == ([x, one], [one, x])


@pytest.mark.parametrize(
    ("rewrite", "problem"),
    [
        (lambda op, b: b.create(Neg, *op.operands).result, "never settle"),
        (lambda op, b: ir.Block([toy.F32]).arguments, "gave .*f32.* for .*i32"),
        (lambda op, b: True, "gave"),
        (lambda op, b: b.create(Add).result, "expected 2 operand"),
    ],
)
def test_a_bad_pattern_is_reported_at_the_users_line(rewrite, problem):
    module, b = toy.start()
    negation = b.create(Neg, b.create(Read).result)
    b.create(Write, negation.result)
    with pytest.raises(
        ts.VerifyError, match=f"test_passes.py:{negation.location.line}: .*{problem}"
    ):
        ir.apply_patterns(module, [ir.Pattern(Neg, rewrite)])


def test_dead_code_goes_and_effects_stay():
    module, b = toy.start()
    x = b.create(Neg, b.create(Read).result).result
    with b.inside(toy.scope(b)):
        b.create(Add, x, x)
        b.create(toy.Yield)
    ir.remove_dead_code(module)
    assert toy.names(module) == ["read", "scope", "yield"]


def test_common_subexpressions_respect_traits_and_scopes():
    module, b = toy.start()
    x, y = b.create(Read).result, b.create(Read).result
    for kind in (Add, Sub):
        b.create(kind, x, y), b.create(kind, y, x)
    b.create(Number, value=1)
    for _ in range(2):
        with b.inside(toy.scope(b)):
            b.create(Add, x, y), b.create(Neg, x)
    b.insert(ir.Module.empty()).body.insert(Number(attributes={"value": 1}))
    ir.merge_common_subexpressions(module)
    assert " ".join(toy.names(module)) == (
        "read read add sub sub number scope neg scope neg module number"
    )


def test_common_subexpressions_compare_floats_by_their_bits():
    module, b = toy.start()
    for value in (0.0, -0.0, 0, False, float("nan"), float("nan"), (0.0,), (-0.0,), 0.0):
        b.insert(Note([], [I32], {"value": value}))
    ir.merge_common_subexpressions(module)
    assert str([x.value for x in module.body]) == "[0.0, -0.0, 0, False, nan, (0.0,), (-0.0,)]"


def test_constants_fold():
    module, b = toy.start()
    two, five = (b.create(Number, value=value).result for value in (2, 5))
    known = b.create(Neg, b.create(Sub, two, five).result).result
    b.create(Write, b.create(Add, b.create(Read).result, known).result)
    ir.fold_constants(module)
    assert toy.names(module) == ["number", "read", "add", "write"]
    assert toy.written(module) == [6]


@pytest.mark.parametrize("seed", range(20))
def test_passes_keep_what_a_random_program_writes(seed):
    pick = random.Random(seed)
    module, b = toy.start()
    values = [b.create(Read).result]
    for _ in range(150):
        kind = pick.choice([Number, Read, Add, Sub, Neg, Neg])
        attributes = {"value": pick.randrange(3)} if kind is Number else {}
        operands = pick.choices(values[-4:], k=kind.operand_count)
        values.append(b.create(kind, *operands, **attributes).result)
    b.create(Write, *pick.sample(values, 12))
    want, patterns = toy.written(module), [cancel_negations, subtract_by_adding]
    manager = ir.PassManager(ir.Context(toy.Toy), verify=True)
    manager.add(lambda root: ir.canonicalize(root, patterns))
    manager.add(ir.merge_common_subexpressions)
    manager.add(ir.remove_dead_code)
    manager.run(module)
    assert toy.written(module) == want
    assert "sub" not in toy.names(module)
    assert ir.canonicalize(module, patterns) == 0


def test_the_manager_prints_times_and_blames():
    def scramble(root):
        root.body.insert(root.body.first)

    module, b = toy.start()
    b.create(Number, value=7)
    b.create(Write, b.create(Read).result)
    log = io.StringIO()
    manager = ir.PassManager(ir.Context(toy.Toy), verify=True, print_to=log)
    manager.add(ir.remove_dead_code, "sweep")
    manager.add(scramble)
    with pytest.raises(ts.VerifyError, match=r"toy.write.*\(after scramble\)"):
        manager.run(module)
    before, after = log.getvalue().split("// after sweep\n")
    assert ("toy.number" in before, "toy.number" in after) == (True, False)
    assert [name for name, _ in manager.timings] == ["sweep", "scramble"]
    assert manager.report().endswith("ms  scramble")


def everything(module):
    context = ir.Context(toy.Toy)
    ir.verify(module)
    module = ir.clone(ir.parse(ir.to_text(module, context), context))
    ir.canonicalize(module, [cancel_negations])
    ir.merge_common_subexpressions(module)
    ir.remove_dead_code(module)
    return module


def chain(links):
    module, b = toy.start()
    shared = x = b.create(Read).result
    for _ in range(links):
        x = b.create(Neg, b.create(Neg, b.create(Add, x, shared).result).result).result
    b.create(Write, x)
    return module


def test_a_long_chain_needs_no_recursion():
    assert toy.written(everything(chain(5000))) == [3 * 5001]


def test_deep_regions_need_no_recursion():
    module, b = toy.start()
    x = b.create(Read).result
    for _ in range(2 * sys.getrecursionlimit()):
        b.move_to_end(toy.scope(b))
    b.create(Write, b.create(Neg, x).result)
    result = everything(module)
    assert toy.written(result) == [-3]
    result.body.last.destroy()
    assert toy.names(result) == ["read"]


def test_the_number_of_calls_grows_linearly():
    def calls(links):
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            everything(chain(links))
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(1000) < 10.2 * calls(100)
