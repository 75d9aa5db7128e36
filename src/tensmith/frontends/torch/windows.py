"""Convolution and pooling, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tensmith.frontends.torch.call import Call, number, translates
from tensmith.frontends.torch.layers import per_channel
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import adjoints, indexing, pooling, reductions, windows
from tensmith.graph.decompose.arithmetic import divide
from tensmith.graph.decompose.windows import Window
from tensmith.graph.types import Shape, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ONE
from tensmith.loops.operators import ADD, DIV
from tensmith.loops.polynomial import Index, add, as_index, mul, product, sub
from tensmith.te.reduction import SUM

# One number for each axis of the image, or one for all.
Sizes = Sequence[Index] | int


def _window(rank: int, sizes: Sizes, strides: Sizes, padding: Sizes, dilations: Sizes) -> Window:
    """With no strides, the windows lie side by side."""

    def each(given: Sizes) -> tuple[int, ...]:
        numbers = [given] if isinstance(given, int) else list(map(number, given))
        return tuple(numbers * (rank // len(numbers)))

    amounts = tuple(map(as_index, each(padding)))
    return Window(each(sizes), each(strides or sizes), each(dilations), amounts, amounts)


def _spreading(window: Window, counts: Shape, image: Shape) -> Window:
    """The same window, padded so that `counts` of its positions cover exactly `image`."""
    covered = (add(mul(sub(n, 1), window.strides[i]), window.span(i)) for i, n in enumerate(counts))
    return replace(window, after=tuple(map(sub, covered, map(add, window.before, image))))


def _convolve_back(
    b: GraphBuilder, x: Value, weights: Value, window: Window, groups: int, shape: Shape
) -> Value:
    window = _spreading(window, shape_of(x)[2:], shape[2:])
    return adjoints.transposed_convolution(b, x, weights, window, groups)


@translates("convolution")
def _convolution(c: Call, x: Value, weights: Value, bias: Value | None, *options: Any) -> Value:
    *geometry, is_transposed, _output_padding, groups = options
    window = _window(len(c.shape) - 2, shape_of(weights)[2:], *geometry)
    if is_transposed:
        result = _convolve_back(c.b, x, weights, window, number(groups), c.shape)
    else:
        result = windows.convolution(c.b, x, weights, window, number(groups))
    bias = per_channel(c, bias)
    return c.b.apply(ADD, c.widened(result), bias) if bias else result


@translates("convolution_backward")
def _convolution_backward(
    c: Call, gradient: Value, x: Value, weights: Value, _bias_shape: Any, *options: Any
) -> list[Value | None]:
    """Results that PyTorch does not ask for are dead code."""
    *geometry, is_transposed, _output_padding, groups, _wanted = options
    b, rank, groups = c.b, len(shape_of(x)), number(groups)
    window = _window(rank - 2, shape_of(weights)[2:], *geometry)
    if is_transposed:
        # With dilation, the output padding can make room for windows that no input reached.
        reach = _spreading(window, shape_of(x)[2:], shape_of(gradient)[2:])
        of_input = windows.convolution(b, gradient, weights, reach, groups)
        of_weights = adjoints.correlation(b, gradient, x, reach, groups)
    else:
        of_input = _convolve_back(b, gradient, weights, window, groups, shape_of(x))
        of_weights = adjoints.correlation(b, x, gradient, window, groups)
    return [of_input, of_weights, reductions.reduce(b, SUM, gradient, [0, *range(2, rank)])]


def _batched(b: GraphBuilder, x: Value, rank: int) -> Value:
    """Pooling also takes one image with no batch axis."""
    return b.reshape(x, (ONE, *shape_of(x))[-rank - 2 :])


def _max_pool(rank: int, c: Call, x: Value, *options: Any) -> Sequence[Value]:
    *geometry, ceil_mode = options
    x, window = _batched(c.b, x, rank), _window(rank, *geometry)
    window = pooling.with_partial_windows(window, shape_of(x)[2:]) if ceil_mode else window
    return pooling.max_pool_with_indices(c.b, x, window)


def _max_pool_backward(rank: int, c: Call, gradient: Value, _x: Value, *options: Any) -> Value:
    def flat(x: Value) -> Value:
        return c.b.reshape(x, [*shape_of(x)[:-rank], product(shape_of(x)[-rank:])])

    zeros, axis = flat(c.filled(0)), len(c.shape) - rank
    total = indexing.put_along(
        c.b, zeros, flat(options[-1]), flat(gradient), axis, SUM, "the image"
    )
    return c.b.reshape(total, c.shape)


def _average_geometry(c: Call, image: Shape, options: Sequence[Any]) -> tuple[Window, Value]:
    """The window as it slides, and what each sum is divided by."""
    sizes, strides, padding, ceil_mode, counts_padding, divisor = options
    window = _window(len(image), sizes, strides, padding, 1)
    slid = pooling.with_partial_windows(window, image) if ceil_mode else window
    if divisor is not None:
        return slid, c.widened(divisor)
    return slid, pooling.coverage(c.b, image, window, slid, c.wide, counts_padding=counts_padding)


def _average_pool(rank: int, c: Call, x: Value, *options: Any) -> Value:
    window, divisor = _average_geometry(c, shape_of(x)[-rank:], options)
    totals = windows.pool(c.b, SUM, c.widened(_batched(c.b, x, rank)), window)
    return divide(c.b, totals, divisor)


def _average_pool_backward(rank: int, c: Call, gradient: Value, _x: Value, *options: Any) -> Value:
    b, image = c.b, c.shape[-rank:]
    window, divisor = _average_geometry(c, image, options)
    shares = b.apply(DIV, c.widened(_batched(b, gradient, rank)), divisor)
    shape = shape_of(shares)
    patches = b.broadcast(b.reshape(shares, [*shape, *[1] * rank]), [*shape, *window.sizes])
    return adjoints.overlap_add(b, patches, _spreading(window, shape[2:], image))


def _adaptive_pool(rank: int, c: Call, x: Value, _sizes: Sizes) -> Value:
    x = c.widened(x)
    for axis in range(len(c.shape) - rank, len(c.shape)):
        x = pooling.adaptive_average(c.b, x, axis, c.shape[axis])
    return x


def _adaptive_pool_backward(rank: int, c: Call, gradient: Value, _x: Value) -> Value:
    x = c.widened(gradient)
    for axis in range(len(c.shape) - rank, len(c.shape)):
        x = pooling.adaptive_spread(c.b, x, axis, c.shape[axis])
    return x


def _adaptive_max_pool(rank: int, c: Call, x: Value, _sizes: Sizes) -> list[Value]:
    """The last axis goes first, so that of equal values the earliest in the image wins."""
    b, first, shape = c.b, len(c.shape) - rank, shape_of(x)
    positions = b.broadcast(b.reshape(b.iota(product(shape[first:])), shape[first:]), shape)
    for axis in reversed(range(first, len(shape))):
        x, found = pooling.adaptive_max(b, x, axis, c.shape[axis])
        positions = indexing.take_along(b, positions, found, axis, "the image")
    return [x, positions]


for _rank in (2, 3):
    translates(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    translates(f"adaptive_max_pool{_rank}d")(partial(_adaptive_max_pool, _rank))
    for _name in (f"max_pool{_rank}d_with_indices", f"adaptive_max_pool{_rank}d"):
        translates(f"{_name}_backward")(partial(_max_pool_backward, _rank))
    translates(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    translates(f"avg_pool{_rank}d_backward")(partial(_average_pool_backward, _rank))
    translates(f"_adaptive_avg_pool{_rank}d")(partial(_adaptive_pool, _rank))
    translates(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_pool_backward, _rank))
