"""Calls that one graph cannot serve, but that ONNX Runtime runs."""

import functools
import pickle

import numpy as np
import onnx
import pytest

import tensmith as ts
from support import assert_close, normal
from support.models import Model, check_model
from tensmith.driver import compile as pipeline
from tensmith.driver import specializing


@pytest.fixture
def compiles(monkeypatch):
    """The input types of each graph that is compiled."""
    seen, original = [], pipeline._compile_graph

    @functools.wraps(original)
    def counted(*arguments):
        seen.append([str(value.type) for value in arguments[-1].body.arguments])
        return original(*arguments)

    monkeypatch.setattr(pipeline, "_compile_graph", counted)
    return seen


def summing():
    m = Model()
    x, axes = m.input("x", ["n", 3, 4]), m.input("axes", [None], "int64")
    return m.finish(m.ReduceSum(x, m.Neg(axes), keepdims=0))


def test_axes_from_an_input_compile_once_for_each_value(compiles):
    calls = [(2, [1]), (2, [1, 2]), (5, [1]), (7, [1, 2]), (2, [3])]
    feeds = [{"x": normal(n, 3, 4), "axes": np.array(axes)} for n, axes in calls]
    module = check_model(summing(), *feeds)
    assert isinstance(module, ts.Module)
    assert [spec.name for spec in module.inputs] == ["x", "axes"]
    assert compiles == [["float32[n, 3, 4]"]] * 3


def test_the_cache_is_bounded(compiles, monkeypatch):
    monkeypatch.setattr(specializing, "MOST_VARIANTS", 2)
    module, x = ts.compile(summing(), target="interpreter"), normal(2, 3, 4)
    for axis in (1, 2, 3, 3, 2, 1):
        assert_close(module(x, np.array([axis])), x.sum(-axis), 1e-6)
    assert len(compiles) == 4


def test_a_bad_value_is_the_calls_fault_and_leaves_the_module_usable():
    module, x = ts.compile(summing()), normal(2, 3, 4)
    with pytest.raises(ts.ArgumentError, match="axis -7"):
        module(x, np.array([7]))
    with pytest.raises(ts.ArgumentError, match="expected dtype int64"):
        module(x, np.float32([1]))
    with pytest.raises(ts.ArgumentError, match=r"x: expected shape \[n, 3, 4\], got \(2, 3\)"):
        module(x[..., 0], np.array([1]))
    out = np.empty((2, 3), np.float32)
    assert module(axes=np.array([1]), x=x, out=out) is out
    assert_close(out, x.sum(-1), 1e-6)


def test_a_pinned_input_leaves_the_signature_and_gives_one_module():
    with pytest.raises(ts.ArgumentError, match=r"(?s)constants=.*needs the value of 'axes'"):
        ts.compile(summing()).source()
    module, x = ts.compile(summing(), constants={"axes": [1]}), normal(2, 3, 4)
    assert [spec.name for spec in module.inputs] == ["x"]
    assert "define" in module.source()
    assert_close(module(x), x.sum(-1), 1e-6)


@pytest.mark.parametrize("constants", [{"axes": [1.5]}, {"axes": 1}, {"axes": "a"}, {"y": 1}, [1]])
def test_bad_constants(constants):
    with pytest.raises(ts.ArgumentError, match="constants="):
        ts.compile(summing(), constants=constants)


def test_unsupported_operators_behind_an_undecided_node_are_reported_when_compiling():
    m = Model()
    total = m.ReduceSum(m.input("x", [2, 3]), m.input("axes", [1], "int64"))
    with pytest.raises(ts.UnsupportedError, match=r"(?s)a\.One.*a\.Two"):
        ts.compile(m.finish(m.Two(m.One(total, domain="a"), domain="a")))


def test_axes_that_come_from_a_large_input_are_refused():
    m = Model()
    axes = m.ReduceMax(m.input("data", [100], "int64"))
    module = ts.compile(m.finish(m.ReduceSum(m.input("x", [2, 3]), axes)))
    with pytest.raises(ts.UnsupportedError, match="computed from data"):
        module(np.zeros(100, np.int64), normal(2, 3))


def test_an_axis_that_follows_from_a_size_serves_all_sizes_that_give_it(compiles):
    m = Model()
    x = m.input("x", ["n", 3])
    feeds = [{"x": normal(n, 3)} for n in (1, 2, 3, 9, 1)]
    check_model(m.finish(m.ReduceSum(x, m.Min(m.Sub(m.Shape(x, end=1), [1]), [1]))), *feeds)
    assert len(compiles) == 2


def test_an_input_of_unknown_rank_compiles_once_for_each_rank(compiles):
    m = Model()
    model = m.finish(m.Softmax(m.input("x", None)))
    module = check_model(model, *({"x": normal(*shape)} for shape in [[3], [2, 4], [5], [3, 3]]))
    assert len(compiles) == 2
    assert module.inputs[0].shape == ("...",)
    assert ts.compile(model, shapes={"x": ("n", None, 2)}).inputs[0].shape == ("n", "x.shape[1]", 2)


def test_one_name_for_sizes_that_differ(compiles):
    m = Model()
    model = m.finish(m.MatMul(m.input("a", ["n", "n"]), m.input("b", ["n", "n"])))
    sizes = [(3, 3, 3), (2, 3, 4), (5, 1, 7), (4, 4, 4)]
    module = check_model(model, *({"a": normal(i, k), "b": normal(k, j)} for i, k, j in sizes))
    assert len(compiles) == 2
    with pytest.raises(ts.ArgumentError, match="expected shape"):
        module(normal(2, 3), normal(4, 5))
    assert len(compiles) == 2
    pinned = ts.compile(model, shapes={"a": (2, 3), "b": (3, 4)})
    assert pinned.outputs[0].shape == (2, 4)


def test_two_names_for_one_size_and_a_size_of_one_that_stretches(compiles):
    m = Model()
    a, b = m.input("a", ["rows", "columns"]), m.input("b", ["height", "width"])
    shapes = [(2, 3, 2, 3), (1, 1, 1, 1), (4, 3, 1, 3), (6, 1, 1, 1), (1, 5, 4, 1), (1, 2, 0, 1)]
    feeds = [{"a": normal(*shape[:2]), "b": normal(*shape[2:])} for shape in shapes]
    module = check_model(m.finish(m.Add(a, b, name="sum")), *feeds)
    assert len(compiles) == 3
    with pytest.raises(ts.ArgumentError, match="Add node 'sum'"):
        module(normal(2, 3), normal(4, 3))
    assert len(compiles) == 3


def test_a_computed_size_of_one_stretches_against_a_weight():
    m = Model()
    tail = m.Slice(m.input("x", ["n"]), [2], [99])
    check_model(m.finish(m.Mul(tail, normal(4))), {"x": normal(6)}, {"x": normal(3)})


def test_an_initialiser_that_is_listed_as_an_input_is_its_default():
    m = Model()
    model = m.finish(m.Add(m.input("x", [3]), m.input("bias", [3])))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "bias"))
    x, bias = normal(3), np.float32([7, 8, 9])
    module = check_model(model, {"x": x}, {"x": x, "bias": bias}, {"x": x, "bias": -bias}, {"x": x})
    assert [spec.name for spec in module.inputs] == ["x"]
    np.testing.assert_array_equal(ts.compile(model, shapes={"bias": [3]})(x, bias), x + bias)
    np.testing.assert_array_equal(ts.compile(model, constants={"bias": bias})(x), x + bias)


def test_later_changes_to_the_model_do_not_reach_the_module(tmp_path):
    model, x = summing(), normal(2, 3, 4)
    onnx.save(model, tmp_path / "m.onnx")
    modules = [ts.compile(model), ts.compile(tmp_path / "m.onnx")]
    model.graph.node[1].op_type = "ReduceMax"
    (tmp_path / "m.onnx").unlink()
    for module in modules:
        assert_close(module(x, np.array([1])), x.sum(-1), 1e-6)


def test_later_changes_to_the_options_do_not_reach_the_module():
    x = normal(2, 3, 4)
    given, sizes = x.copy(), [2, 3, 4]
    modules = [
        (ts.compile(summing(), constants={"x": given}), ()),
        (ts.compile(summing(), shapes={"x": sizes}), (x,)),
    ]
    given *= 100
    sizes[0] = 7
    for module, inputs in modules:
        assert_close(module(*inputs, np.array([1])), x.sum(-1), 1e-6)


def test_a_module_with_no_general_code_can_be_inspected():
    module = ts.compile(summing())
    assert not hasattr(module, "func")
    with pytest.raises(ts.ArgumentError, match="constants="):
        module.source()


def test_weights_that_have_changed_on_disk_are_not_mixed_in(tmp_path):
    m = Model()
    model = m.finish(m.Mul(m.input("x", ["n"]), normal(400)))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    module = ts.compile(tmp_path / "m.onnx")
    (tmp_path / "m.data").write_bytes(bytes(1604))
    np.testing.assert_array_equal(module(np.ones(400, np.float32)), normal(400))
    with pytest.raises(ts.ArgumentError, match=r"must be equal.*m\.data is no longer as it was"):
        module(normal(1))


def test_the_thread_count_reaches_every_variant():
    module = ts.compile(summing(), threads=1)
    assert module.threads == 1
    module(normal(2, 3, 4), np.array([1]))
    module.threads = 2
    module(normal(2, 3, 4), np.array([2]))
    assert [each.module.threads for each in module._variants.values()] == [2, 2]


def test_a_size_from_data_is_pinned_only_if_it_stretches(compiles):
    m = Model()
    ones = m.ConstantOfShape(m.input("shape", [None], "int64"))
    shapes = [[2, 3], [4, 3], [5, 1], [3], [6, 3]]
    check_model(m.finish(m.Add(ones, normal(3))), *({"shape": np.array(x)} for x in shapes))
    assert compiles == [["int64[shape.shape[0]]"], [], ["int64[shape.shape[0]]"]]


def test_sizes_of_one_and_zero_get_the_rules_that_operators_have_for_them(compiles):
    m = Model()
    model = m.finish(m.Squeeze(m.input("x", ["a", "b", 2])))
    check_model(model, *({"x": normal(a, b, 2)} for a, b in [(2, 3), (1, 3), (1, 1), (1, 5)]))
    assert len(compiles) == 3

    m = Model()
    x, w = m.input("x", ["a", "b"]), m.input("w", ["c", "d"])
    check_model(m.finish(m.Reshape(x, m.Shape(w))), {"x": normal(2, 3), "w": normal(0, 3)})
    m.nodes.clear()
    check_model(m.finish(m.Concat(x, w, axis=0)), {"x": normal(0, 0), "w": normal(2, 3)})
    m.nodes.clear()
    product = m.Einsum(x, w, equation="ij,ij->i")
    check_model(m.finish(product), {"x": normal(1, 2), "w": normal(3, 2)})


def test_an_input_of_optional_type_may_be_left_out():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20]>
        main (float[2] x, optional(float[2]) bias) => (float[2] y) {
            given = OptionalHasElement(bias)
            y = If(given) <
                then_branch = a () => (float[2] r) { v = OptionalGetElement(bias) r = Add(x, v) },
                else_branch = b () => (float[2] r) { r = Neg(x) }>
        }""")
    check_model(model, {"x": normal(2)}, {"x": normal(2), "bias": normal(2, seed=1)})
    session = ts.InferenceSession(model)
    assert session.get_inputs()[1].type == "optional(tensor(float))"
    assert session.run(None, {"x": [1, 2], "bias": [3, 4]})[0].tolist() == [4, 6]


def shifted():
    m = Model()
    total = m.Add(m.Add(m.input("x", ["n", "m"]), m.input("y", ["n", "m"])), m.input("bias", [1]))
    model = m.finish(total)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1]), "bias"))
    return model


def test_a_saved_module_keeps_the_variants_compiled_so_far(tmp_path):
    module, x, row, bias = ts.compile(shifted()), normal(2, 3), normal(1, 3), np.float32([5])
    module(x, row), module(x, x, bias=bias)
    for name in ("first", "again"):
        module.save(tmp_path / name)
        module = pickle.loads(pickle.dumps(ts.load(tmp_path / name, threads=1)))
        assert module.threads == 1
        assert_close(module(x, x), x + x + 1)
        assert_close(module(normal(5, 3), row), normal(5, 3) + row + 1)
        assert_close(module(x, x, bias=bias), x + x + 5)
        with pytest.raises(ts.ArgumentError, match=r"y: expected shape.*before saving"):
            module(x, normal(2, 1))
    assert (tmp_path / "first").stat().st_size == (tmp_path / "again").stat().st_size


def test_a_pickle_keeps_its_variants_and_compiles_more(compiles):
    m, x = Model(), normal(2, 3)
    module = ts.compile(m.finish(m.Add(m.input("x", ["n", "m"]), m.input("y", ["n", "m"]))))
    module(x, x[:1])
    module = pickle.loads(pickle.dumps(module))
    assert_close(module(x, x[:1]), x + x[:1])
    assert len(compiles) == 2
    assert_close(module(x, x[:, :1]), x + x[:, :1])
    with pytest.raises(ts.ArgumentError, match="expected shape"):
        module(x, x.T)
    assert len(compiles) == 3


def test_a_pickle_leaves_the_users_own_code_behind():
    m, x = Model(), normal(2)
    model = m.finish(m.Mine(m.input("x", ["n"]), m.input("y", ["n"]), domain="my"))
    module = ts.compile(model, translators={"my.Mine": lambda b, x: b.apply("sub", *x.operands)})
    module(x, x[:1])
    assert_close(pickle.loads(pickle.dumps(module))(x, x[:1]), x - x[:1])


def test_jit_calls_the_variant_that_its_sizes_need():
    module, bias = ts.compile(shifted()), np.float32([5])
    doubled = ts.jit(lambda x, y, **more: module(x, y, **more) * 2)
    for a, b, c, d in [(2, 3, 2, 3), (2, 3, 1, 3), (4, 5, 4, 5), (6, 5, 1, 5), (3, 1, 3, 2)]:
        x, y = normal(a, b), normal(c, d, seed=1)
        assert_close(doubled(x, y), (x + y + 1) * 2)
    assert_close(doubled(y, y, bias=bias), (y + y + 5) * 2)
    with pytest.raises(ts.ArgumentError, match=r"must be equal|expected shape"):
        doubled(normal(2, 3), normal(4, 3))


def test_jit_takes_a_value_that_decides_the_graph_only_if_it_is_written_out():
    module, x = ts.compile(summing()), normal(2, 3, 4)
    assert_close(ts.jit(lambda x: module(x, np.array([2])) + 1)(x), x.sum(-2) + 1)
    with pytest.raises(ts.UnsupportedError, match="each value of its input 'axes'"):
        ts.jit(lambda x, axes: module(x, axes) + 1)(x, np.array([2]))


def test_the_last_element_of_an_axis_stretches_in_the_general_code(compiles):
    m = Model()
    x = m.input("x", [2, "n"])
    model = m.finish(m.Div(x, m.Slice(x, [-1], [2**63 - 1], [1])))
    check_model(model, *({"x": normal(2, n)} for n in (5, 1, 2)))
    assert len(compiles) == 1
    check_model(model, {"x": normal(2, 0)})
