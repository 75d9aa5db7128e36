"""Resize and Upsample: the size of the result, and where each of its elements lies in the image."""

from __future__ import annotations

from dataclasses import dataclass

from tensmith.dtypes import FLOAT32, FLOAT64
from tensmith.errors import VerifyError
from tensmith.frontends.onnx.node import Node, axes_in, of_rank, translates
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import resizing
from tensmith.graph.decompose.arithmetic import known_scalar
from tensmith.graph.decompose.interpolation import LINEAR, Filter
from tensmith.graph.decompose.terms import Term, counting, number, size_term, stack
from tensmith.graph.types import shape_of
from tensmith.ir import Value
from tensmith.loops.build import apply, less
from tensmith.loops.expr import ZERO, Expr
from tensmith.loops.index import exact_quotient, floordiv
from tensmith.loops.math.functions import CEIL, FLOOR
from tensmith.loops.operators import OR
from tensmith.loops.polynomial import constant_of, mul
from tensmith.te.reduction import MAX, MIN

_TRANSFORMATIONS = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
    "tf_half_pixel_for_nn", "tf_crop_and_resize",
)  # fmt: skip
_ROUNDINGS = {
    "round_prefer_floor": (-0.5, CEIL), "round_prefer_ceil": (0.5, FLOOR),
    "floor": (0.0, FLOOR), "ceil": (0.0, CEIL),
}  # fmt: skip
# With these, the nearest element at a whole scale is simply each one repeated.
_NEAREST = ("round_prefer_floor", "round_prefer_ceil")
_REPEATING = {"asymmetric": ("floor",), "half_pixel": _NEAREST, "pytorch_half_pixel": _NEAREST}


@dataclass(frozen=True)
class _Axis:
    """The scale is `grown / plain`. Kept apart, they give whole positions exactly."""

    old: Expr
    new: Expr
    grown: Term
    plain: Term
    is_sized: bool = False

    @property
    def repeats(self) -> int | None:
        """The scale, if it is a whole number that is known when compiling."""
        count = constant_of(exact_quotient(self.new, self.old) or ZERO)
        return (
            count if count and (self.is_sized or known_scalar(self.scale.value) == count) else None
        )

    @property
    def is_unchanged(self) -> bool:
        has_scale_one = self.grown is self.plain or known_scalar(self.scale.value) == 1
        return self.old is self.new and has_scale_one

    @property
    def scale(self) -> Term:
        return self.grown / self.plain


@translates("Upsample")
@translates("Resize")
def _resize(b: GraphBuilder, node: Node) -> Value:
    rank = len(shape_of(node[0]))
    listed = axes_in(node.attributes.get("axes") or range(rank), rank)
    axes = dict(zip(listed, _scaled_axes(b, node, listed), strict=True))
    default = "asymmetric" if node.opset < 11 else "half_pixel"
    how = node.choice("coordinate_transformation_mode", default, *_TRANSFORMATIONS)
    positions = {}
    for place, (axis, each) in enumerate(axes.items()):
        crop = _crop(b, node, place, len(axes)) if how == "tf_crop_and_resize" else None
        is_whole = not crop or [known_scalar(end.value) for end in crop] == [0, 1]
        if not (each.is_unchanged and is_whole):
            has_source = apply(OR, less(0, each.old), less(each.new, 1))
            b.require(has_source, f"axis {axis} is empty, so it cannot be resized to {each.new}")
            positions[axis] = _positions(b, each, how, crop)

    mode = node.choice("mode", "nearest", "linear", "cubic")
    if mode == "nearest":
        rounding = "floor" if node.opset < 11 else node.choice("nearest_mode", *_ROUNDINGS)
        counts = {x: axes[x].repeats for x in positions if rounding in _REPEATING.get(how, ())}
        whole = {x: _rounded(node, at, axes[x]) for x, at in positions.items() if not counts.get(x)}
        result = Term(b, resizing.pick(b, node[0], whole))
        for axis, count in counts.items():
            result = resizing.repeat(result, axis, count) if count else result
    else:
        kind = Filter(node.attributes.get("cubic_coeff_a", -0.75)) if mode == "cubic" else LINEAR
        widens = node.attributes.get("antialias")
        sources = {
            axis: resizing.Source(at, axes[axis].scale if widens else None)
            for axis, at in positions.items()
        }
        inside_only = bool(node.attributes.get("exclude_outside"))
        result = Term(b, resizing.interpolate(b, node[0], sources, kind, inside_only=inside_only))
    for axis, at in positions.items() if how == "tf_crop_and_resize" else ():
        at = at.astype(FLOAT32)
        is_inside = (at >= 0) & (at <= size_term(b, axes[axis].old, FLOAT32) - 1)
        result = result.where(
            is_inside.along(axis, rank), node.attributes.get("extrapolation_value", 0)
        )
    return result.value


def _scaled_axes(b: GraphBuilder, node: Node, axes: list[int]) -> list[_Axis]:
    olds = [shape_of(node[0])[axis] for axis in axes]
    if "scales" in node.attributes:
        scales = [number(b, scale, FLOAT32) for scale in node.attributes["scales"]]
    elif given := node.nonempty(1 if node.opset < 11 else 2):
        _expect_one_each(olds, node.fixed(*shape_of(of_rank(given, 1))), "scales")
        scales = Term(b, given).elements(len(olds))
    else:
        return _sized_axes(b, node, olds)
    _expect_one_each(olds, len(scales), "scales")
    one = number(b, 1, FLOAT64)
    return [
        _Axis(old, _scaled_size(old, scale), scale.astype(FLOAT64), one)
        for old, scale in zip(olds, scales, strict=True)
    ]


def _scaled_size(old: Expr, scale: Term) -> Expr:
    known = known_scalar(scale.value)
    if known is not None and not 0 < known < 2**31:
        raise VerifyError(f"a scale must be positive and finite, got {known}")
    if known is not None and known * 16 % 1 == 0:
        return floordiv(mul(old, int(known * 16)), 16)
    # In float32, 10 times 0.7 is 7, as whoever wrote the scale meant.
    return (size_term(scale.b, old, FLOAT32) * scale).as_size()


def _sized_axes(b: GraphBuilder, node: Node, olds: list[Expr]) -> list[_Axis]:
    if not node.nonempty(3):
        raise VerifyError("either scales or sizes must be given")
    news = list(map(b.as_size, node.sizes(3)))
    _expect_one_each(olds, len(news), "sizes")
    real = {size: size_term(b, size, FLOAT64) for size in (*olds, *news)}
    axes = [
        _Axis(old, new, real[new], real[old], is_sized=True)
        for old, new in zip(olds, news, strict=True)
    ]
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return axes
    scale = stack([each.scale for each in axes], 0).reduce(
        MIN if policy == "not_larger" else MAX, 0
    )
    one = number(b, 1, FLOAT64)
    return [_Axis(old, (real[old] * scale + 0.5).as_size(), scale, one) for old in olds]


def _expect_one_each(olds: list[Expr], count: int, name: str) -> None:
    if count != len(olds):
        raise VerifyError(f"{len(olds)} axes need as many {name}, got {count}")


def _crop(b: GraphBuilder, node: Node, place: int, count: int) -> list[Term]:
    ends = Term(b, node[1]).elements(2 * count)
    return [end.astype(FLOAT64) for end in ends[place::count]]


def _positions(b: GraphBuilder, axis: _Axis, how: str, crop: list[Term] | None) -> Term:
    index = counting(b, axis.new, FLOAT64)
    old, new = (size_term(b, size, FLOAT64) for size in (axis.old, axis.new))
    centres = (index + 0.5) * axis.plain / axis.grown
    spread = index * (old - 1) / (new - 1).at_least(1)
    match how, crop:
        case _, [start, end]:
            middle = (old - 1) * 0.5
            return start * (old - 1) + (end - start) * spread.where(new > 1, middle)
        case "half_pixel_symmetric", _:
            return centres - 0.5 + (old - new / axis.scale) * 0.5
        case "pytorch_half_pixel", _:
            return (centres - 0.5).where(new > 1, 0)
        case "align_corners", _:
            return spread
        case "asymmetric", _:
            return index * axis.plain / axis.grown
    return centres if how == "tf_half_pixel_for_nn" else centres - 0.5


def _rounded(node: Node, at: Term, axis: _Axis) -> Term:
    # A scale is only a float32, so a position that is whole to that precision is meant to be.
    at = at.astype(FLOAT32)
    if node.opset < 11:
        return at.apply(CEIL).where(axis.scale < 1, at.apply(FLOOR))
    offset, rounding = _ROUNDINGS[node.choice("nearest_mode", *_ROUNDINGS)]
    return (at + offset).apply(rounding)
