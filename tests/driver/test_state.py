"""Modules that keep outputs for their next call, against ONNX Runtime with those fed back."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest

import tensmith as ts
from support import assert_close, normal
from support.models import reference_session

# Attention over all the rows so far, which are appended to; and a running sum, which is replaced.
MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 20]>
    step (float[b, 2, past, 8] keys, float[batch, 2, n, 8] x, float[batch, 8] sum, int64[1] row)
        => (float[?, 2, ?, 8] all_keys, float[batch, 2, n, 8] y, float[batch, 8] next_sum)
        <int64[2] axes = {1, 2}, float[3] table = {1, 2, 3}> {
        fresh = Tanh(x)
        all_keys = Concat<axis = 2>(keys, fresh)
        turned = Transpose<perm = [0, 1, 3, 2]>(all_keys)
        scores = MatMul(x, turned)
        weights = Softmax(scores)
        mixed = MatMul(weights, all_keys)
        scale = Gather(table, row)
        y = Mul(mixed, scale)
        total = ReduceSum<keepdims = 0>(y, axes)
        next_sum = Add(sum, total)
    }""")
STATE = {"keys": "all_keys", "sum": "next_sum"}
ROW = np.array([1])


class Reference:
    def __init__(self, batch):
        self.session = reference_session(MODEL)
        self.state = {"keys": normal(batch, 2, 0, 8), "sum": np.zeros((batch, 8), np.float32)}

    def check(self, module, length):
        x = normal(len(self.state["sum"]), 2, length, 8) * length / 4
        keys, y, total = self.session.run(None, {**self.state, "x": x, "row": ROW})
        self.state = {"keys": keys, "sum": total}
        assert_close(module(x, ROW), y, 1e-5)
        for name, array in module.state.items():
            assert_close(array, self.state[name], 1e-5)


@pytest.fixture(scope="module")
def compiled():
    return ts.compile(MODEL, state=STATE)


@pytest.fixture
def module(compiled):
    return compiled.fork()


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_the_state_starts_empty_and_grows_past_its_room(target):
    module, reference = ts.compile(MODEL, state=STATE, target=target), Reference(2)
    assert [[x.name for x in side] for side in (module.inputs, module.outputs)] == [
        ["x", "row"],
        ["y"],
    ]
    assert (module.state, module.in_place) == ({}, ["keys"])
    module.reset(room=4)
    for length in (3, 1, 1, 6):
        reference.check(module, length)


def test_the_same_sizes_may_come_again(module):
    for _ in range(4):
        module.reset()
        Reference(1).check(module, 2)


def test_appending_neither_moves_nor_rewrites_what_is_there(module):
    module(normal(1, 2, 3, 8), ROW)
    (memory,) = module._held["keys"].buffers
    memory[...] = 7
    module(normal(1, 2, 2, 8), ROW)
    assert module._held["keys"].buffers[0] is memory
    assert [bool((memory[:, :, n] == 7).all()) for n in range(6)] == [1, 1, 1, 0, 0, 1]


def test_a_call_that_fails_leaves_the_state_as_it_was(module):
    reference = Reference(1)
    reference.check(module, 2)
    with pytest.raises(ts.BoundsError):
        module(normal(1, 2, 3, 8), np.array([3]))
    with pytest.raises(ts.ArgumentError, match=r"keys must have shape \(4, 2, past, 8\).*reset"):
        module(normal(4, 2, 1, 8), ROW)
    reference.check(module, 1)
    module.reset()
    Reference(4).check(module, 1)


def test_state_can_be_read_set_forked_and_pickled(module):
    reference = Reference(1)
    reference.check(module, 3)
    saved, copies = module.state, [module.fork(), pickle.loads(pickle.dumps(module))]
    module(normal(1, 2, 5, 8), ROW)
    module.reset(saved)
    for each in (module, *copies):
        reference.state = saved
        reference.check(each, 2)
    assert saved["keys"].shape == (1, 2, 3, 8)


def test_a_saved_module_keeps_state_too(module, tmp_path):
    module(normal(1, 2, 5, 8), ROW)
    module.save(tmp_path / "m.tsm")
    loaded, reference = ts.load(tmp_path / "m.tsm"), Reference(3)
    reference.check(loaded, 2)
    reference.check(loaded, 1)


def test_calls_from_several_threads_take_turns(module):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: module(normal(1, 2, 1, 8), ROW), range(200)))
    assert_close(module.state["keys"], np.tanh(normal(1, 2, 1, 8)).repeat(200, 2), 1e-6)


def test_states_that_grow_alike_between_others_that_do_not():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20]>
        step (float[past] a, float count, float[past] b, float[other] c, float[n] x)
            => (float[?] a2, float[?] b2, float[?] c2, float[?] y, float more) <float one = {1}> {
            negated = Neg(x)
            a2 = Concat<axis = 0>(a, x)
            b2 = Concat<axis = 0>(b, negated)
            c2 = Concat<axis = 0>(c, x, negated)
            more = Add(count, one)
            y = Sub(a2, b2)
        }""")
    module = ts.compile(model, state={"a": "a2", "count": "more", "c": "c2", "b": "b2"})
    module(np.float32([1, 2]))
    np.testing.assert_array_equal(module(np.float32([3])), [2, 4, 6])
    assert sorted(module.in_place) == ["a", "b", "c"]
    wanted = {"a": [1, 2, 3], "b": [-1, -2, -3], "c": [1, 2, -1, -2, 3, -3], "count": 2}
    assert {name: array.tolist() for name, array in module.state.items()} == wanted
    with pytest.raises(ts.ArgumentError, match="all or none"):
        module.reset({"a": normal(2)})


def test_outputs_may_leave_out_the_state():
    module = ts.compile(MODEL, state={"keys": "all_keys"}, outputs=["y"], target="interpreter")
    assert [spec.name for spec in module.outputs] == ["y"]


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"key": "all_keys"}, "the inputs are"),
        ({"keys": "all"}, "the outputs are"),
        ({"keys": "next_sum"}, "cannot feed keys"),
        (["keys"], "maps inputs"),
    ],
)
def test_bad_pairs(state, cause):
    with pytest.raises(ts.ArgumentError, match=cause):
        ts.compile(MODEL, state=state)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"state": {"x": normal(1)}}, "'x' is not state"),
        ({"state": {"sum": normal(1, 9)}}, "must have shape"),
        ({"state": {"sum": np.zeros((1, 8))}}, "expected dtype"),
        ({"room": 0}, "positive"),
    ],
)
def test_bad_resets(module, arguments, cause):
    with pytest.raises(ts.ArgumentError, match=cause):
        module.reset(**arguments)


def test_state_starts_as_the_default_of_its_input(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20]>
        step (float[2] x, float[2] sum, float[past] seen, float[before] other)
            => (float[2] y, float[2] next_sum, float[?] all, float[?] others)
            <float[2] sum = {10, 20}, float[1] seen = {7}> {
            next_sum = Add(sum, x)
            y = Neg(next_sum)
            all = Concat<axis = 0>(seen, x)
            others = Concat<axis = 0>(other, x)
        }""")
    module = ts.compile(model, state={"sum": "next_sum", "seen": "all", "other": "others"})
    module.save(tmp_path / "m.tsm")
    x = np.float32([1, 2])
    for each in (module, ts.load(tmp_path / "m.tsm")):
        for _ in range(2):
            assert [each(x).tolist(), each(x).tolist()] == [[-11, -22], [-12, -24]]
            assert each.state["seen"].tolist() == [7, 1, 2, 1, 2]
            assert each.state["other"].tolist() == [1, 2, 1, 2]
            each.reset()
