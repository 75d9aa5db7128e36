"""Operators that combine many elements into one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tensmith import ir
from tensmith.dtypes import BOOL, INT32, INT64
from tensmith.graph.dialect import Fusion, TensorOp
from tensmith.graph.types import TensorType
from tensmith.loops import operators as ops
from tensmith.loops.build import apply, cast, less, load, select
from tensmith.loops.expr import ONE, ZERO, Buffer, Const, Expr, Var
from tensmith.loops.index import ravel
from tensmith.loops.polynomial import product, sub
from tensmith.loops.walk import rewriter
from tensmith.te import reduction
from tensmith.te.reduction import ARGMAX, ARGMIN, SUM, Reducer, reduce, reduce_tuples
from tensmith.te.scan import Scanned
from tensmith.te.tensor import Computed, Tensor, axes_over

# So few terms are written out, which lets them fuse as element-wise work does.
_FEW = 4


def _reduction_index(size: Expr, number: int) -> Expr:
    return ZERO if size is ONE else Var(f"k{number}", size)


def _reduced(reducer: Reducer, inner: Iterable[Expr], term: Expr) -> Expr:
    axes = tuple(k for k in inner if isinstance(k, Var))
    total = reduce(reducer, axes, term)
    if (
        all(isinstance(k.extent, Const) for k in axes)
        and product(k.extent for k in axes).high <= _FEW
    ):
        return rewriter(lambda x: x.written_out() if isinstance(x, reduction.Reduce) else x)(total)
    return total


class Reduce(TensorOp):
    """The reduced axes stay, with size 1."""

    name = "tensor.reduce"
    fusion = Fusion.REDUCTION
    operand_count = 1
    reducer = ir.Attribute[Reducer]()
    axes = ir.Attribute[tuple[int, ...]]()

    def infer(self, *operands: TensorType) -> TensorType:
        (source,) = operands
        self.expect(
            isinstance(self, Search) == (self.reducer in (ARGMAX, ARGMIN)),
            "a search takes argmax or argmin, and nothing else does",
        )
        self.expect(
            set(self.axes) <= set(range(len(source.shape))), "an axis is outside the operand"
        )
        shape = tuple(ONE if axis in self.axes else size for axis, size in enumerate(source.shape))
        return replace(source, shape=shape)

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        (source,) = operands
        inner = {axis: _reduction_index(source.dims[axis], axis) for axis in self.axes}
        term = load(source, [inner.get(axis, i) for axis, i in enumerate(index)])
        return self.combine(list(inner.values()), [source.dims[axis] for axis in inner], term)

    def combine(self, inner: Sequence[Expr], sizes: Sequence[Expr], term: Expr) -> Expr:
        return _reduced(self.reducer, inner, term)


class Search(Reduce):
    """The int64 position of what ARGMAX or ARGMIN finds, in row-major order over the axes."""

    name = "tensor.search"

    def infer(self, *operands: TensorType) -> TensorType:
        return replace(super().infer(*operands), dtype=INT64)

    def combine(self, inner: Sequence[Expr], sizes: Sequence[Expr], term: Expr) -> Expr:
        # Narrow positions let a vector hold twice as many.
        narrow = term.dtype.bits <= 32 and product(sizes).high < 2**31
        position = cast(ravel(inner, sizes), INT32 if narrow else INT64)
        axes = [k for k in inner if isinstance(k, Var)]
        found = reduce_tuples(self.reducer, axes, [term, position])[1] if axes else position
        return cast(found, INT64)


class Cumulative(TensorOp):
    """Along the first axis, each element is combined with all those before it."""

    name = "tensor.cumulative"
    fusion = Fusion.REDUCTION
    operand_count = 1
    reducer = ir.Attribute[Reducer]()

    def infer(self, *operands: TensorType) -> TensorType:
        self.expect(0 <= self.along < len(operands[0].shape), "the operand needs the axis")
        self.expect(self.reducer not in (ARGMAX, ARGMIN), "only a search takes argmax or argmin")
        return operands[0]

    def define(self, name: str, *operands: Tensor) -> Computed:
        (source,) = operands
        itself, (axes, _) = Buffer(name, source.dims, source.dtype), axes_over(source.dims)
        step = axes[self.along]
        term, has_earlier = load(source, axes), less(0, step)
        earlier = load(itself, [sub(x, 1) if x is step else x for x in axes], has_earlier)
        (total,) = self.reducer.combine([earlier], [term])
        return Scanned(name, axes, select(has_earlier, total, term), itself, self.along)

    @property
    def along(self) -> int:
        return 0


class CumulativeAlong(Cumulative):
    """The same along another axis, which saves moving that one to the front and back."""

    name = "tensor.cumulative_along"
    axis = ir.Attribute[int]()

    @property
    def along(self) -> int:
        return self.axis


class Contract(TensorOp):
    """A sum of products of two operands. Each axis has a label, as in `np.einsum`."""

    name = "tensor.contract"
    operand_count = 2
    labels = ir.Attribute[tuple[tuple[int, ...], tuple[int, ...]]]()
    result_labels = ir.Attribute[tuple[int, ...]]()

    def infer(self, *operands: TensorType) -> TensorType:
        left, right = operands
        self.expect(
            left.dtype is right.dtype is not BOOL, "the operands must have one numeric type"
        )
        sizes = self._sizes([left.shape, right.shape])
        self.expect(
            len(self.result_labels) == len(sizes.keys() & self.result_labels),
            "the result's labels must differ, and come from the operands",
        )
        return replace(left, shape=tuple(sizes[label] for label in self.result_labels))

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        values = dict(zip(self.result_labels, index, strict=True))
        sizes = self._sizes([operand.dims for operand in operands])
        summed = {x: _reduction_index(size, x) for x, size in sizes.items() if x not in values}
        values.update(summed)
        factors = [
            load(operand, [values[label] for label in labels])
            for operand, labels in zip(operands, self.labels, strict=True)
        ]
        return _reduced(SUM, summed.values(), apply(ops.MUL, *factors))

    @property
    def fusion(self) -> Fusion:  # type: ignore[override]
        """A depthwise convolution is like a pool: no axis of the result rereads the image."""
        wide = (
            x
            for x, size in zip(self.result_labels, self.type.shape, strict=True)
            if size is not ONE
        )
        return Fusion.REDUCTION if set(wide) <= set(self.labels[0]) else Fusion.CONTRACTION

    def _sizes(self, shapes: Sequence[Sequence[Expr]]) -> dict[int, Expr]:
        sizes: dict[int, Expr] = {}
        for labels, shape in zip(self.labels, shapes, strict=True):
            self.expect(len(labels) == len(shape), "each axis needs a label")
            for label, size in zip(labels, shape, strict=True):
                self.expect(sizes.setdefault(label, size) is size, "axes with one label must match")
        return sizes


class Transform(Contract):
    """A contraction with a matrix that is mathematics and not weights. No precision narrows it."""

    name = "tensor.transform"
