"""The operators of detectors and spatial transformers."""

from __future__ import annotations

from tensmith.dtypes import INT64
from tensmith.errors import VerifyError
from tensmith.frontends.onnx.node import Node, of_rank, translates
from tensmith.frontends.onnx.windows import declared_window, kernel_sizes, with_bias
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import boxes, regions, sampling
from tensmith.graph.decompose.interpolation import LINEAR, Filter
from tensmith.graph.decompose.terms import Term, as_real, counting, number, size_term
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ZERO
from tensmith.loops.math.functions import TRUNC
from tensmith.te.reduction import MAX, SUM

# Opset 20 dropped the "bi".
_CUBIC = Filter(-0.75)
_FILTERS = {
    "linear": LINEAR, "bilinear": LINEAR, "cubic": _CUBIC, "bicubic": _CUBIC, "nearest": None,
}  # fmt: skip


@translates("GridSample")
def _grid_sample(b: GraphBuilder, node: Node) -> Value:
    kind = _FILTERS[node.choice("mode", *_FILTERS)]
    border = node.choice("padding_mode", "zeros", "border", "reflection")
    corners = bool(node.attributes.get("align_corners"))
    return sampling.grid_sample(b, node[0], node[1], kind, border, corners=corners)


@translates("AffineGrid")
def _affine_grid(b: GraphBuilder, node: Node) -> Value:
    """The standard's body branches on the rank, and divides by zero at a size of 1."""
    sizes = list(map(b.as_size, node.sizes(1)[2:]))
    rank, theta = len(sizes), as_real(b, of_rank(node[0], 3))
    theta = theta.reshape(theta.shape[0], *[1] * rank, rank, rank + 1)
    grid = theta.at(rank + 2, rank)
    for axis, length in enumerate(sizes):
        index, size = counting(b, length, theta.dtype), size_term(b, length, theta.dtype)
        is_aligned = node.attributes.get("align_corners")
        unit = index * 2 / (size - 1).at_least(1) if is_aligned else (index * 2 + 1) / size
        grid = grid + theta.at(rank + 2, rank - 1 - axis) * (unit - 1).along(1 + axis, rank + 2)
    return grid.astype(dtype_of(node[0])).value


@translates("DeformConv")
def _deformable_convolution(b: GraphBuilder, node: Node) -> Value:
    window = declared_window(node, kernel_sizes(node, 1), len(shape_of(node[0])) - 2)
    groups = (node.attributes.get("group", 1), node.attributes.get("offset_group", 1))
    operands = [node[0], node[1], node[2]]
    result = sampling.deformable_convolution(b, operands, node.optional(4), window, groups)
    return with_bias(b, result, node.optional(3))


def _columns(b: GraphBuilder, table: Value, count: int) -> list[Term]:
    rows = as_real(b, table)
    last = len(rows.shape) - 1
    return [rows.reshape(*rows.shape[:last], count).at(last, n) for n in range(count)]


def _bins(*counts: int) -> tuple[int, ...]:
    if len(counts) != 2 or min(counts) < 1:
        raise VerifyError(f"the output needs a positive height and width, got {list(counts)}")
    return counts


@translates("RoiAlign")
def _region_align(b: GraphBuilder, node: Node) -> Value:
    get, default = node.attributes.get, "output_half_pixel" if node.opset < 16 else "half_pixel"
    how = node.choice("coordinate_transformation_mode", default, "half_pixel", "output_half_pixel")
    shift, scale = 0.5 * (how == "half_pixel"), float(get("spatial_scale", 1))
    x1, y1, x2, y2 = (x * scale - shift for x in _columns(b, of_rank(node[1], 2), 4))
    rows, columns = _bins(get("output_height", 1), get("output_width", 1))
    spans = [
        (low, high - low if shift else (high - low).at_least(1), bins)
        for low, high, bins in ((y1, y2, rows), (x1, x2, columns))
    ]
    image, which = as_real(b, of_rank(node[0], 4)), Term(b, node[2]).reshape(*x1.shape)
    reducer = SUM if node.choice("mode", "avg", "max") == "avg" else MAX
    result = regions.align(image, which, spans, get("sampling_ratio", 0), reducer)
    return result.astype(dtype_of(node[0])).value


@translates("MaxRoiPool")
def _region_max_pool(b: GraphBuilder, node: Node) -> Value:
    which, *corners = _columns(b, of_rank(node[1], 2), 5)
    scaled = (x * float(node.attributes.get("spatial_scale", 1)) for x in corners)
    x1, y1, x2, y2 = ((x + 0.5).where(x >= 0, x - 0.5).apply(TRUNC) for x in scaled)
    rows, columns = _bins(*node.attributes["pooled_shape"])
    spans = [(y1, (y2 - y1 + 1).at_least(1), rows), (x1, (x2 - x1 + 1).at_least(1), columns)]
    result = regions.max_pool(as_real(b, of_rank(node[0], 4)), which.astype(INT64), spans)
    return result.astype(dtype_of(node[0])).value


@translates("NonMaxSuppression")
def _non_max_suppression(b: GraphBuilder, node: Node) -> Value:
    p, q, r, s = _columns(b, of_rank(node[0], 3), 4)
    if node.attributes.get("center_point_box"):
        corners = [p - r * 0.5, p + r * 0.5, q - s * 0.5, q + s * 0.5]
    else:
        corners = [p.at_most(r), p.at_least(r), q.at_most(s), q.at_least(s)]
    scores = Term(b, of_rank(node[1], 3))
    scores = scores.reshape(p.shape[0], scores.shape[1], p.shape[1])
    most, overlap, least = (node.nonempty(n) for n in (2, 3, 4))
    eligible = scores > b.reshape(least, ()) if least else scores.equals(scores)
    threshold = Term(b, overlap).reshape() if overlap else number(b, 0, p.dtype)
    limit = b.read_size(most) if most else ZERO
    return boxes.suppress_overlaps(corners, scores, eligible, limit, threshold)
