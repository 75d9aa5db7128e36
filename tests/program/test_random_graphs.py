"""Fusion, layouts and the memory plan, on ONNX graphs that nobody designed.

FUZZ_PROGRAMS="start:stop" picks the seeds.
"""

import os

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from fuzz.graphs import shortcuts
from fuzz.graphs.checking import check, share_of_tolerance
from fuzz.graphs.drawing import draw
from fuzz.graphs.growing import Grower
from fuzz.graphs.reference import Unsuitable
from fuzz.graphs.steps import images
from fuzz.graphs.unfused import Unfused
from fuzz.graphs.walking import model_of
from support import assert_close, normal
from support.nodes import runtime

START, STOP = map(int, os.environ.get("FUZZ_PROGRAMS", "0:28").split(":"))


@pytest.fixture(scope="module")
def unfused():
    return Unfused()


@pytest.mark.parametrize("seed", range(START, STOP))
def test_a_random_graph_matches_the_reference_and_an_unfused_run(seed, unfused, record_property):
    record_property("share of tolerance", float(check(seed, unfused)))


def _stacks_rows(graph):
    loops = (node for node in graph.node if node.op_type == "Loop")
    inner = (x.g for node in graph.node for x in node.attribute if x.HasField("g"))
    return any(len(x.output) > len(x.input) - 2 for x in loops) or any(map(_stacks_rows, inner))


def test_the_models_are_valid_and_the_evaluator_agrees_when_it_runs_them_whole():
    seen = set()
    for drawn in map(draw, range(40)):
        onnx.shape_inference.infer_shapes(drawn.model, check_type=True, strict_mode=True)
        graph, world = drawn.model.graph, drawn.worlds[0]
        # It sums halves as halves, and joins a loop's rows without adding an axis.
        if any(x.dtype.itemsize == 2 for x in world.values()) or _stacks_rows(graph):
            continue
        evaluator = ReferenceEvaluator(
            drawn.model, new_ops=[shortcuts.MaxPool, shortcuts.ConvTranspose]
        )
        for output, got in zip(graph.output, evaluator.run(None, drawn.feeds[0]), strict=True):
            known = world[output.name]
            share_of_tolerance(np.asarray(got), known.array, known, output.name)
        seen.update(node.op_type for node in graph.node)
    assert {"If", "Loop", "Conv", "MatMul"} <= seen


@pytest.mark.parametrize("shortcut", [shortcuts.MaxPool, shortcuts.ConvTranspose])
def test_the_shortcuts_match_onnx_runtime(shortcut):
    for seed, (size, stride, gap, before, after) in enumerate(images.WINDOWS):
        window = {"kernel_shape": [size, 2], "strides": [stride, 1], "dilations": [gap, 1]}
        arrays = [normal(2, 4, 9, 8, seed=seed)]
        if shortcut is shortcuts.ConvTranspose:
            arrays += [normal(4, 3, size, 2), normal(6)]
            window |= {"group": 2, "output_padding": [stride - 1, 0]}
        pads = [before, 0, after, 1]
        node = onnx.helper.make_node(shortcut.__name__, [], ["y"], pads=pads, **window)
        model = model_of(node, [(x.shape, x.dtype) for x in arrays])
        feeds = {f"x{n}": x for n, x in enumerate(arrays)}
        got = ReferenceEvaluator(model, new_ops=[shortcut]).run(None, feeds)
        assert_close(*got, *runtime(model, feeds))


def test_a_tolerance_follows_the_conditioning():
    g = Grower(0)
    x, large = g.constant(normal(50)), np.float32(1e4)
    assert g.Relu(x).calls[0].tolerance == 0
    assert 1e-6 < g.Tanh(x).calls[0].tolerance < 2e-5
    assert 1e-3 < g.Sub(g.Add(x, large), large).calls[0].tolerance < 0.2
    whole = g.constant(np.rint(10 * normal(50, 50)))
    assert g.MatMul(whole, whole).calls[0].tolerance == 0


def test_a_jump_is_taken_only_where_rounding_cannot_decide_it():
    g = Grower(0)
    x = g.constant(np.array([0.1, 0.7, 0.7], np.float32))
    assert g.ArgMax(x, axis=0).calls[0].array == 1
    assert g.Floor(g.Exp(x)).calls[0].array.tolist() == [1, 2, 2]
    for jump in (lambda: g.ArgMax(g.Exp(x), axis=0), lambda: g.Floor(g.Mul(x, np.float32(10)))):
        with pytest.raises(Unsuitable, match="near a jump"):
            jump()
