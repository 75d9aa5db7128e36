"""Operators that pad, repeat, mask or rearrange elements by their positions."""

from __future__ import annotations

from tensmith.errors import VerifyError
from tensmith.frontends.onnx.node import Node, axes_in, axis_in, of_rank, translates
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import padding
from tensmith.graph.decompose.terms import Term, counting
from tensmith.graph.decompose.tiling import tile
from tensmith.graph.types import as_shape, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ZERO, Expr
from tensmith.loops.index import floordiv
from tensmith.loops.polynomial import mul


@translates("Pad")
def _pad(b: GraphBuilder, node: Node) -> Value:
    rank = len(shape_of(node[0]))
    amounts = as_shape(node.attributes["pads"]) if node.opset < 11 else node.sizes(1)
    listed = node.integers("axes", 3)
    axes = axes_in(range(rank) if listed is None else listed, rank)
    if len(amounts) != 2 * len(axes):
        raise VerifyError(f"{len(axes)} axes need {2 * len(axes)} pads, got {len(amounts)}")
    before: list[Expr] = [ZERO] * rank
    after = before.copy()
    for number, axis in enumerate(axes):
        before[axis], after[axis] = amounts[number :: len(axes)]
    mode = node.choice("mode", "constant", "edge", "reflect", "wrap")
    fill = node.nonempty(2) or node.attributes.get("value", 0)
    return padding.pad(b, node[0], before, after, mode, fill)


@translates("Tile")
def _tile(b: GraphBuilder, node: Node) -> Value:
    shape, repeats = shape_of(node[0]), list(map(b.as_size, node.sizes(1)))
    if len(repeats) != len(shape):
        raise VerifyError(f"{len(shape)} axes need as many repeats, got {len(repeats)}")
    return tile(b, node[0], repeats)


@translates("Trilu")
def _triangle(b: GraphBuilder, node: Node) -> Value:
    x = Term(b, node[0])
    rows, columns = x.shape[axis_in(-2, len(x.shape)) :]
    diagonal = counting(b, columns) - counting(b, rows).along(0, 2)
    offset = b.reshape(node[1], ()) if node.optional(1) else 0
    is_upper = node.attributes.get("upper", 1)
    return x.where(diagonal >= offset if is_upper else diagonal <= offset, 0).value


@translates("EyeLike")
def _eye_like(b: GraphBuilder, node: Node) -> Value:
    rows, columns = shape_of(of_rank(node[0], 2))
    is_one = counting(b, columns).equals(
        counting(b, rows).along(0, 2) + node.attributes.get("k", 0)
    )
    return is_one.astype(node.dtype("dtype", dtype_of(node[0]))).value


def _block_size(node: Node) -> int:
    size: int = node.attributes["blocksize"]
    if size < 1:
        raise VerifyError(f"blocksize must be positive, got {size}")
    return size


@translates("DepthToSpace")
def _depth_to_space(b: GraphBuilder, node: Node) -> Value:
    x, block = Term(b, of_rank(node[0], 4)), _block_size(node)
    batch, depth, height, width = x.shape
    channels = floordiv(depth, block * block)
    if node.choice("mode", "DCR", "CRD") == "DCR":
        x = x.reshape(batch, block, block, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, channels, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, channels, mul(height, block), mul(width, block)).value


@translates("SpaceToDepth")
def _space_to_depth(b: GraphBuilder, node: Node) -> Value:
    x, block = Term(b, of_rank(node[0], 4)), _block_size(node)
    batch, channels, *image = x.shape
    height, width = (floordiv(size, block) for size in image)
    order = (0, 3, 5, 1, 2, 4) if node.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    x = x.reshape(batch, channels, height, block, width, block).transpose(*order)
    return x.reshape(batch, mul(channels, block * block), height, width).value
