"""The expressions that a GPU has its own instructions for, or lacks them for."""

from __future__ import annotations

from tensmith.codegen.llvm.arithmetic import Arithmetic
from tensmith.codegen.llvm.gpu.access import SHARED, DeviceAccess
from tensmith.codegen.llvm.scopes import Scope
from tensmith.codegen.llvm.text import memory_type, register_type, vector_of
from tensmith.codegen.llvm.values import Values
from tensmith.dtypes import BFLOAT16, BOOL, FLOAT32, INDEX
from tensmith.loops import operators as ops
from tensmith.loops.expr import ZERO, Apply, CheckedIndex, Expr, Lane, Load
from tensmith.loops.gpu.nodes import FromLane, Matrices, MatrixProduct
from tensmith.loops.index import ravel
from tensmith.loops.walk import substitute

# LLVM's `frem` is only approximate on a GPU. This long division is exact at every step.
FMOD = """define internal double @tensmith_fmod(double %a, double %b) alwaysinline nounwind {
start:
  %size = call double @llvm.fabs(double %a)
  %unit = call double @llvm.fabs(double %b)
  %finite = fcmp olt double %size, 0x7FF0000000000000
  %divides = fcmp ogt double %unit, 0.0
  %defined = and i1 %finite, %divides
  %plain = select i1 %defined, double %size, double 0x7FF8000000000000
  %large = fcmp oge double %plain, %unit
  br i1 %large, label %grow, label %done
grow:
  %top = phi double [%unit, %start], [%twice, %grow]
  %twice = fadd double %top, %top
  %fits = fcmp ole double %twice, %size
  br i1 %fits, label %grow, label %shrink
shrink:
  %step = phi double [%top, %grow], [%half, %shrink]
  %rest = phi double [%size, %grow], [%left, %shrink]
  %less = fsub double %rest, %step
  %goes = fcmp oge double %rest, %step
  %left = select i1 %goes, double %less, double %rest
  %half = fmul double %step, 0.5
  %more = fcmp ogt double %step, %unit
  br i1 %more, label %shrink, label %done
done:
  %result = phi double [%plain, %start], [%left, %shrink]
  %signed = call double @llvm.copysign(double %result, double %a)
  ret double %signed
}"""


class DeviceValues(Values):
    access_kind = DeviceAccess
    access: DeviceAccess
    whole_kinds = (*Values.whole_kinds, Matrices)

    def _emit(self, node: Expr, scope: Scope) -> str:
        match node:
            case FromLane():
                return self._from_lane(node, scope)
            case Matrices():
                return self._matrices(node, scope)
            case MatrixProduct():
                return self._matrix_product(node, scope)
            case Apply(ops.FMOD) if node.dtype.is_float:
                return self._remainder(node, scope)
            case Apply(ops.FLOORDIV | ops.MOD, (a, b)) if (
                node.dtype is INDEX and a.low >= 0 and b.low > 0 and max(a.high, b.high) < 2**32
            ):
                return self._narrow_division(node, scope)
        return super()._emit(node, scope)

    def _checked(self, node: CheckedIndex, scope: Scope) -> str:
        """A thread that has failed goes on with a safe index, since others wait for it."""
        index, on_indices = super()._checked(node, scope), Arithmetic(scope, INDEX, node.lanes)
        is_inside = on_indices.compare("ult", index, self.of(node.extent, node.lanes))
        return on_indices.select(is_inside, index, self.of(ZERO, node.lanes))

    def _first_marked(self, scope: Scope, mask: str, indices: str, lanes: int) -> tuple[str, str]:
        """Picking a lane by its number would go by way of memory."""
        found, first = "0", "0"
        pairs = zip(
            _parts(scope, mask, "i1", lanes), _parts(scope, indices, "i64", lanes), strict=True
        )
        for is_set, index in reversed(list(pairs)):
            found = scope.let(f"or i1 {found}, {is_set}")
            first = scope.let(f"select i1 {is_set}, i64 {index}, i64 {first}")
        return found, first

    def _narrow_division(self, node: Apply, scope: Scope) -> str:
        wide, narrow = vector_of("i64", node.lanes), vector_of("i32", node.lanes)
        a, b = (scope.let(f"trunc {wide} {self.of(x, node.lanes)} to {narrow}") for x in node.args)
        result = scope.let(f"{'urem' if node.op is ops.MOD else 'udiv'} {narrow} {a}, {b}")
        return scope.let(f"zext {narrow} {result} to {wide}")

    def _remainder(self, node: Apply, scope: Scope) -> str:
        own, wide = register_type(node.dtype, node.lanes), vector_of("double", node.lanes)
        args = [self.of(arg, node.lanes) for arg in node.args]
        if node.dtype is FLOAT32:
            args = [scope.let(f"fpext {own} {arg} to {wide}") for arg in args]
        pairs = zip(*(_parts(scope, arg, "double", node.lanes) for arg in args), strict=True)
        calls = [f"call double @tensmith_fmod(double {a}, double {b})" for a, b in pairs]
        result = _joined(scope, list(map(scope.let, calls)), "double")
        return scope.let(f"fptrunc {wide} {result} to {own}") if node.dtype is FLOAT32 else result

    def _from_lane(self, node: FromLane, scope: Scope) -> str:
        own, words = register_type(node.dtype), max(node.dtype.bytes // 4, 1)
        widen, narrow = (
            ("zext", "trunc") if node.dtype.bytes < 4 or node.dtype is BOOL else ("bitcast",) * 2
        )
        bits = scope.let(f"{widen} {own} {self.of(node.args[0])} to {vector_of('i32', words)}")
        lane = scope.let(f"trunc i64 {self.of(node.args[1])} to i32")
        # Every lane takes part, and any can be the source.
        moved = [
            scope.let(f"call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 {x}, i32 {lane}, i32 31)")
            for x in _parts(scope, bits, "i32", words)
        ]
        return scope.let(
            f"{narrow} {vector_of('i32', words)} {_joined(scope, moved, 'i32')} to {own}"
        )

    def _matrices(self, node: Matrices, scope: Scope) -> str:
        (row,) = node.args
        assert isinstance(row, Load)
        start = substitute(ravel(row.indices, row.buffer.dims), {Lane(row.lanes): ZERO})
        name = f"ldmatrix.sync.aligned.m8n8.x{node.count}{'.trans' * node.transposed}.b16"
        pointer = self.access.in_space(SHARED, row.buffer, start, scope)
        words = _call_for_several(scope, name, [pointer], "i32", node.count)
        halves = memory_type(node.dtype, node.lanes)
        return scope.let(f"bitcast {vector_of('i32', node.count)} {words} to {halves}")

    def _matrix_product(self, node: MatrixProduct, scope: Scope) -> str:
        *factors, (total, _) = [
            (self.of(x, n), n) for x, n in zip(node.args, node.LANES, strict=True)
        ]
        name, pair = (
            ("bf16", "i32") if node.args[0].dtype is BFLOAT16 else ("f32.f32", "<2 x half>")
        )
        operands = []
        for value, lanes in factors:
            words = scope.let(f"bitcast <{lanes} x i16> {value} to <{lanes // 2} x i32>")
            for word in _parts(scope, words, "i32", lanes // 2):
                operands.append(f"{pair} {scope.let(f'bitcast i32 {word} to {pair}')}")
        operands += [f"float {x}" for x in _parts(scope, total, "float", node.lanes)]
        return _call_for_several(scope, f"mma.m16n8k16.row.col.{name}", operands, "float", 4)


def _call_for_several(
    scope: Scope, name: str, operands: list[str], element: str, count: int
) -> str:
    kind = f"{{{', '.join([element] * count)}}}"
    results = scope.let(f"call {kind} @llvm.nvvm.{name}({', '.join(operands)})")
    parts = [scope.let(f"extractvalue {kind} {results}, {n}") for n in range(count)]
    return _joined(scope, parts, element)


def _parts(scope: Scope, value: str, element: str, lanes: int) -> list[str]:
    kind = vector_of(element, lanes)
    picks = (f"extractelement {kind} {value}, i32 {lane}" for lane in range(lanes))
    return [value] if lanes == 1 else list(map(scope.let, picks))


def _joined(scope: Scope, parts: list[str], element: str) -> str:
    if len(parts) == 1:
        return parts[0]
    kind, value = vector_of(element, len(parts)), "poison"
    for lane, part in enumerate(parts):
        value = scope.let(f"insertelement {kind} {value}, {element} {part}, i32 {lane}")
    return value
