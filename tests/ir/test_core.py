import copy
import inspect
import math
import tracemalloc

import numpy as np
import pytest

import tensmith as ts
from ir import toy
from ir.toy import F32, I32, Add, Neg, Number, Pair, Range, Read, Write, Yield
from tensmith import dtypes, ir


def test_equal_types_and_attributes_are_one_object():
    assert Pair(I32, second=F32) is Pair(ir.ScalarType(dtypes.INT32), F32) is not Pair(F32, I32)
    assert Range(math.nan, 1.0) is Range(float("nan"), 1.0)
    assert len({Range(0.0, 1.0), Range(-0.0, 1.0), Range(0.0, 1), Range(0.0, True)}) == 4
    assert copy.deepcopy(Pair(I32, F32)) is Pair(I32, F32)
    with pytest.raises(AttributeError):
        Pair(I32, F32).first = F32


def test_an_array_is_neither_copied_nor_read():
    # Reading these eight terabytes would never end.
    array = np.broadcast_to(np.float64(1), (10**6, 10**6))
    module, b = toy.start()
    tracemalloc.start()
    for _ in range(2):
        b.create(Write, b.insert(toy.Note([], [I32], {"value": ir.Data(array)})).result)
    duplicate = ir.clone(module)
    ir.merge_common_subexpressions(duplicate)
    text = ir.to_text(duplicate, ir.Context(toy.Toy), data=False) + repr(duplicate.body.first)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert toy.names(duplicate) == ["note", "write", "write"]
    assert duplicate.body.first.value.array is array
    assert "tensor<1000000x1000000xf64>" in text
    assert peak < 1e6


def test_uses_follow_every_change():
    module, b = toy.start()
    x, y = b.create(Read).result, b.create(Read).result
    double = b.create(Add, x, x)
    write = b.create(Write, double.result, x)
    assert list(x.uses) == [(double, 0), (double, 1), (write, 1)]
    x.replace_all_uses_with(x)
    assert x.users == [double, write]
    x.replace_all_uses_with(y)
    assert (x.users, toy.written(module)) == ([], [20, 10])
    write.set_operand(-1, x)
    assert (x.users, y.users, toy.written(module)) == ([write], [double], [20, 3])
    ir.verify(module)


def test_insertion_points():
    module, b = toy.start()
    two, five = b.create(Number, value=2), b.create(Number, value=5)
    b.move_after(two)
    b.create(Number, value=3)
    b.move_before(five)
    b.create(Number, value=4)
    with b.inside(elsewhere := ir.Block()):
        one = b.create(Number, value=1)
    b.create(Number, value=44)
    b.move_to_start(module.body)
    b.insert(one)
    b.move_to_end(module.body)
    b.create(Number, value=6)
    assert [operation.value for operation in module.body] == [1, 2, 3, 4, 44, 5, 6]
    assert list(elsewhere) == []


def nested():
    module, b = toy.start()
    x = b.create(Read).result
    with b.inside(block := toy.scope(b, I32)):
        b.create(Yield, b.create(Add, x, block.arguments[0]).result)
    b.create(Write, x)
    return module, x, block


def test_walking_and_destroying_regions():
    module, x, block = nested()
    assert toy.names(module) == ["read", "scope", "add", "yield", "write"]
    block.first.parent_operation.destroy()
    assert toy.names(module) == ["read", "write"]
    assert x.users == [module.body.last]


def test_a_clone_is_equal_and_apart():
    module, x, block = nested()
    context = ir.Context(toy.Toy)
    text = ir.to_text(module, context)
    duplicate = ir.clone(module)
    ir.verify(duplicate)
    assert ir.to_text(duplicate, context) == text
    duplicate.body.last.destroy()
    assert (ir.to_text(module, context), len(x.uses)) == (text, 2)

    (other,) = ir.Block([I32]).arguments
    (inner,) = ir.clone(block.first.parent_operation, {x: other}).blocks
    assert inner.first.operands == [other, inner.arguments[0]]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda m, x, block: m.body.insert(x.owner), "not defined before"),
        (lambda m, x, block: m.body.last.set_operand(0, block.first.result), "out of its reach"),
        (lambda m, x, block: block.first.set_operand(0, block.first.result), "not defined before"),
        (lambda m, x, block: m.body.last.set_operand(0, Read().result), "not defined before"),
        (lambda m, x, block: m.body.last.operands.append(x), "without set_operand"),
        (lambda m, x, block: block.insert(Read()), "must end its block"),
        (lambda m, x, block: block.first.attributes.update(a=1), "expected the attributes"),
        (lambda m, x, block: setattr(x, "type", F32), r"results must be \(i32\), not \(f32\)"),
    ],
)
def test_the_verifier_finds(damage, problem):
    module, x, block = nested()
    ir.verify(module)
    ir.verify(block.first.parent_operation)
    damage(module, x, block)
    with pytest.raises(ts.VerifyError, match=problem):
        ir.verify(module)


def test_an_isolated_region_cannot_look_out():
    module, b = toy.start()
    x = b.create(Read).result
    b.insert(ir.Module.empty()).body.insert(Write([x]))
    with pytest.raises(ts.VerifyError, match="out of its reach"):
        ir.verify(module)


def test_an_error_names_the_python_line():
    _, b = toy.start()
    line = inspect.currentframe().f_lineno + 2
    with pytest.raises(ts.VerifyError, match=rf"test_core.py:{line}: expected 1 operand"):
        b.create(Neg)
