"""The com.microsoft operators, against ONNX Runtime's own kernels."""

import numpy as np
import pytest

import tensmith as ts
from support import assert_close
from support.microsoft_cases import (
    ATTENTION,
    FUSED,
    PROJECTION,
    TABLES,
    Fed,
    floats,
    grouped_feed,
    one_node,
    tokens,
)
from support.models import check_model


def check(*arguments, **keywords):
    module = check_model(*one_node(*arguments, **keywords))
    assert not getattr(module, "_variants", None)


@pytest.mark.parametrize(("arguments", "keywords"), FUSED)
def test_a_fused_operator(arguments, keywords):
    check(*arguments, **keywords)


def test_the_operators_that_onnx_runtime_has_only_on_a_gpu():
    from math import erf

    x, bias, skip = floats(2, 3, 8), floats(8), floats(2, 3, 8)
    model, feed = one_node("BiasAdd", Fed(x), bias, skip)
    assert_close(ts.compile(model)(**feed), x + bias + skip, 1e-6)
    left, right = np.split(x + bias, 2, -1)
    model, feed = one_node("BiasSplitGelu", Fed(x), bias)
    gated = left * right * (1 + np.vectorize(erf)(right / 2**0.5)) / 2
    assert_close(ts.compile(model)(**feed), gated, 1e-5)

    image, scale, shift, skip = floats(2, 3, 4, 8), floats(8), floats(8), floats(2, 8)
    total = image + skip[:, None, None] + bias
    groups = total.reshape(2, 12, 2, 4)
    normed = (groups - groups.mean((1, 3), keepdims=True)) / groups.std((1, 3), keepdims=True)
    y = normed.reshape(image.shape) * scale + shift
    operands = (Fed(image), scale, shift, skip, bias)
    model, feed = one_node("SkipGroupNorm", *operands, groups=2, activation=1, outputs=(0, 1))
    for got, want in zip(ts.compile(model)(**feed), (y / (1 + np.exp(-y)), total), strict=True):
        assert_close(got, want, 1e-4)


@pytest.mark.parametrize(("arguments", "keywords"), ATTENTION)
def test_attention(arguments, keywords):
    check(*arguments, **keywords)


@pytest.mark.parametrize(
    ("is_packed", "extra", "attributes"),
    [
        (False, (), {}),
        (True, TABLES, {"do_rotary": 1, "local_window_size": 3, "softcap": 2.0, "scale": 0.4}),
        (False, (*TABLES, None, None, floats(4)), {"do_rotary": 1, "rotary_interleaved": 1}),
    ],
)
def test_grouped_queries_in_a_prompt_and_in_later_steps(is_packed, extra, attributes):
    # The length, the room in the cache, and the last position of each sequence.
    calls = [(5, 0, [4, 4]), (1, 5, [5, 2]), (3, 4, [6]), (1, 10, [3, 7])]
    made = [
        one_node("GroupQueryAttention", *grouped_feed(*call, is_packed), *extra, num_heads=4,
                 kv_num_heads=2, outputs=(0, 1, 2), **attributes)
        for call in calls
    ]  # fmt: skip
    assert not check_model(made[0][0], *(feed for _, feed in made))._variants


def test_settings_that_are_not_translated_are_refused():
    model, _ = one_node("Attention", tokens(12), *PROJECTION, num_heads=2, do_rotary=1)
    with pytest.raises(ts.UnsupportedError, match=r"do_rotary \(first at Attention node 0"):
        ts.compile(model)
