"""The forms that a model comes in: bytes, external data and sparse weights."""

import pickle
import tracemalloc

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

import tensmith as ts
from support import assert_close, normal
from support.models import Model, check_model
from tensmith.frontends.onnx.external import DataFiles, with_its_data
from tensmith.frontends.onnx.skimming import skim

WEIGHT = np.float32([1, 2, 3, 4])


def referring_to(**fields):
    """A model that adds a weight whose data is where `fields` say."""
    m = Model()
    model = m.finish(m.Add(m.input("x", [4]), WEIGHT))
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in fields.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def saved(model, path):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("one_file", [True, False])
def test_external_weights_and_constants(tmp_path, one_file):
    m = Model()
    bias = m.Constant(value=numpy_helper.from_array(normal(40), "bias"))
    model = m.finish(m.Add(m.MatMul(m.input("x", ["n", 30]), normal(30, 40)), bias))
    options = {"all_tensors_to_one_file": one_file, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **options)
    assert (tmp_path / "m.onnx").stat().st_size < 800
    check_model(tmp_path / "m.onnx", {"x": normal(3, 30)})


def test_data_at_an_odd_offset_with_no_length_in_a_folder_below(tmp_path):
    path = saved(referring_to(location="below/w", offset=3), tmp_path / "m.onnx")
    (tmp_path / "below").mkdir()
    (tmp_path / "below/w").write_bytes(b"abc" + WEIGHT.tobytes() + b"more")
    np.testing.assert_array_equal(ts.compile(path)(WEIGHT), 2 * WEIGHT)


def test_a_model_and_its_data_that_are_both_links_into_a_download_cache(tmp_path):
    saved(referring_to(location="w"), tmp_path / "blobs/1")
    (tmp_path / "blobs/2").write_bytes(WEIGHT.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/m.onnx").symlink_to("../blobs/1")
    (tmp_path / "snapshot/w").symlink_to("../blobs/2")
    np.testing.assert_array_equal(ts.compile(tmp_path / "snapshot/m.onnx")(WEIGHT), 2 * WEIGHT)


@pytest.mark.parametrize("location", ["../other", "{}/other", "link", "a/../../other"])
def test_data_outside_the_models_folder_is_refused(tmp_path, location):
    (tmp_path / "other").write_bytes(WEIGHT.tobytes())
    model = referring_to(location=location.format(tmp_path), basepath=tmp_path)
    path = saved(model, tmp_path / "model/m.onnx")
    (tmp_path / "model/link").symlink_to(tmp_path / "other")
    with pytest.raises(ts.FormatError, match="outside the model's folder"):
        ts.compile(path)


@pytest.mark.parametrize(
    "fields",
    [
        {"offset": -1},
        {"offset": 17},
        {"length": 99},
        {"length": -4},
        {"length": 8},
        {"offset": "x"},
    ],
)
def test_a_bad_range_of_external_data(tmp_path, fields):
    (tmp_path / "w").write_bytes(WEIGHT.tobytes())
    with pytest.raises(ts.FormatError, match="external data of 'w0'"):
        ts.compile(saved(referring_to(location="w", **fields), tmp_path / "m.onnx"))


def test_a_model_in_memory_has_no_folder(tmp_path, monkeypatch):
    (tmp_path / "w").write_bytes(WEIGHT.tobytes())
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ts.FormatError, match="pass the model's path"):
        ts.compile(referring_to(location="w").SerializeToString())


@pytest.mark.parametrize("places", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initialiser(places):
    m = Model()
    model = m.finish(m.Add(m.input("x", [2, 3]), "w"))
    parts = numpy_helper.from_array(WEIGHT[:2], "w"), numpy_helper.from_array(np.array(places))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    result = ts.compile(model.SerializeToString())(np.zeros((2, 3), np.float32))
    np.testing.assert_array_equal(result, [[0, 1, 0], [0, 0, 2]])


def test_a_module_keeps_no_second_copy_of_large_weights(tmp_path):
    m, weight, x = Model(), normal(2048, 2304), normal(2, 2048)
    onnx.save(m.finish(m.MatMul(m.input("x", ["n", 2048]), weight)), tmp_path / "m.onnx")
    tracemalloc.start()
    module = ts.compile(tmp_path / "m.onnx")
    # The packed weights are mapped, and so are not traced.
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < weight.nbytes / 4
    assert weight.nbytes < peak < 1.5 * weight.nbytes
    for each in (module, ts.compile(module.graph()), pickle.loads(pickle.dumps(module))):
        assert_close(each(x), x @ weight)


@pytest.mark.parametrize(("target", "rows"), [("cpu", 2048), ("cpu", 4), ("interpreter", 1)])
def test_a_module_keeps_no_view_of_external_data(tmp_path, target, rows):
    m, weight, x = Model(), normal(rows, 2304 if target == "cpu" else 300), normal(2, rows)
    shift = normal(weight.shape[1], seed=1)
    model = m.finish(m.Add(m.MatMul(m.input("x", [2, rows]), weight), m.Tanh(shift)))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    module = ts.compile(tmp_path / "m.onnx", target=target)
    with open(tmp_path / "m.data", "r+b") as file:
        file.write(bytes(weight.nbytes + shift.nbytes))
    for each in (module, ts.compile(module.graph())):
        assert_close(each(x), x @ weight + np.tanh(shift))


def test_skimming_a_file_gives_the_model_that_protobuf_reads(tmp_path):
    m = Model()
    weights = [normal(20000), np.arange(9000), normal(3)]
    model = m.finish(m.Mul(m.input("x", ["n"]), np.float32(0.5)), *map(m.Identity, weights))
    model.graph.initializer.append(helper.make_tensor("listed", 1, [20000], normal(20000)))
    # These are fields that no version of ONNX knows: of 8 bytes, and of 4.
    data = model.SerializeToString() + b"\xf9\x07" + bytes(8) + b"\xfd\x07" + bytes(4)
    (path := tmp_path / "m.onnx").write_bytes(data)
    skimmed = skim(memoryview(data), path)
    assert sum(x.data_location == x.EXTERNAL for x in skimmed.graph.initializer) == 2
    for tensor in skimmed.graph.initializer:
        tensor.CopyFrom(with_its_data(tensor, DataFiles(path)))
    assert skimmed == onnx.ModelProto.FromString(data)
    for damaged in (data[:-1], data[:-5], data[: len(data) // 2], b"\x0b" + data, b"\xff" * 20):
        with pytest.raises(DecodeError):
            skim(memoryview(damaged), path)
