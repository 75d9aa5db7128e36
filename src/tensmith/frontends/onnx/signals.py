"""Fourier transforms and the mel scale. The window functions come from the standard's bodies."""

from __future__ import annotations

from dataclasses import replace

from tensmith.dtypes import FLOAT32, FLOAT64
from tensmith.errors import VerifyError
from tensmith.frontends.onnx.node import Node, axis_in, of_rank, translates
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import fourier
from tensmith.graph.decompose.terms import Term, counting, size_term
from tensmith.graph.types import shape_of
from tensmith.ir import Value
from tensmith.loops.build import less
from tensmith.loops.index import floordiv, maximum
from tensmith.loops.math.functions import EXPM1, FLOOR, LOG1P
from tensmith.loops.polynomial import add, mul, sub


def _signal(b: GraphBuilder, node: Node) -> Term:
    shape = shape_of(node[0])
    if len(shape) < 2 or (parts := node.fixed(shape[-1])) not in (1, 2):
        raise VerifyError(f"a signal ends in an axis of 1 or 2 parts, got {node[0].type}")
    return Term(b, node[0]).reshape(*shape[:-1], parts)


@translates("DFT")
def _fourier_transform(b: GraphBuilder, node: Node) -> Value:
    x, (inverse, one_sided) = _signal(b, node), map(node.attributes.get, ("inverse", "onesided"))
    default = node.attributes.get("axis", 1 if node.opset < 20 else -2)
    axis = axis_in(node.integer(2) if node.optional(2) else default, len(x.shape))
    if axis == len(x.shape) - 1:
        raise VerifyError("the last axis holds the parts of complex numbers")
    length = mul(sub(x.shape[axis], 1), 2) if inverse and one_sided else x.shape[axis]
    length = b.as_size(b.read_size(node[1]) if node.optional(1) else length)
    return fourier.transform(
        b, x.value, axis, length, inverse=bool(inverse), one_sided=bool(one_sided)
    )


@translates("STFT")
def _short_time_transform(b: GraphBuilder, node: Node) -> Value:
    if len(shape := shape_of(of_rank(node[0], 2, 3))) == 2:
        # Exporters leave out a real signal's last axis, and ONNX Runtime lets them.
        node = replace(node, inputs=[b.reshape(node[0], [*shape, 1]), *node.inputs[1:]])
    x, window = _signal(b, node), node.optional(2)
    length = shape_of(of_rank(window, 1))[0] if window else x.shape[1]
    if node.optional(3):
        given = b.as_size(b.read_size(node[3]))
        length = b.same_size(length, given) if window else given
    step = b.as_size(b.read_size(node[1]))
    b.require(less(0, step), "frame_step must be positive")
    b.require(less(length, add(x.shape[1], 1)), f"a frame of {length} does not fit in {x.shape[1]}")
    count = add(floordiv(sub(x.shape[1], length), maximum(step, 1)), 1)
    frames = x.take(counting(b, count).along(0, 2) * size_term(b, step) + counting(b, length), 1)
    frames = frames * Term(b, window).along(0, 2) if window else frames
    one_sided = bool(node.attributes.get("onesided", 1))
    return fourier.transform(b, frames.value, 2, length, inverse=False, one_sided=one_sided)


@translates("MelWeightMatrix")
def _mel_weights(b: GraphBuilder, node: Node) -> Value:
    """As the standard's example computes it: triangles whose corners fall on whole bins."""
    bands, length, rate, low, high = (Term(b, x).reshape().astype(FLOAT64) for x in node.operands)
    # The mel scale's constant factor cancels on the way back to hertz.
    low, high, count = (low / 700).apply(LOG1P), (high / 700).apply(LOG1P), bands.as_size()
    mels = counting(b, add(count, 2), FLOAT64) * ((high - low) / (bands + 2)) + low
    corners = ((length + 1) * (mels.apply(EXPM1) * 700) / rate).apply(FLOOR)
    start, peak, end = (corners.part(0, offset, count) for offset in range(3))
    bins = counting(b, (length / 2 + 1).as_size(), FLOAT64).along(0, 2)
    slope = ((bins - start) / (peak - start)).where(bins < peak, (end - bins) / (end - peak))
    weights = slope.where((bins > start) & (bins < end), 0).where(bins.differs(peak), 1)
    return weights.astype(node.dtype("output_datatype", FLOAT32)).value
