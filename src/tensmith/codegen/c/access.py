"""The C for loads and stores. A lane that is switched off never has its address worked out."""

from __future__ import annotations

from collections.abc import Callable

from tensmith.codegen.c.arithmetic import convert, x86_prefix
from tensmith.codegen.c.helpers import Helpers, Kind
from tensmith.codegen.c.text import bare, call, memory_type
from tensmith.codegen.lanes import as_ramp
from tensmith.codegen.scopes import Operand
from tensmith.dtypes import BOOL, INDEX, UINT8
from tensmith.loops.expr import ONE, TRUE, ZERO, Buffer, Expr, Load
from tensmith.loops.index import ravel
from tensmith.loops.stmt import Store


class Access:
    def __init__(self, helpers: Helpers) -> None:
        self.helpers = helpers
        # The name of each buffer's pointer.
        self.arrays: dict[Buffer, str] = {}

    def load(self, node: Load, operand: Operand, any_lane: Callable[[Expr], str]) -> str:
        array, lanes, predicate = self.arrays[node.buffer], node.lanes, node.predicate
        kind = self.helpers.kind(UINT8 if node.dtype is BOOL else node.dtype, lanes)
        position = ravel(node.indices, node.buffer.dims)
        stride, start = as_ramp(position, lanes)
        if lanes == 1 or stride is ZERO:
            value = f"{array}[{bare(operand(start))}]"
            if predicate is not TRUE:
                value = f"({kind.scalar})({any_lane(predicate)} ? {value} : 0)"
            value = kind.splat(value)
        elif stride and predicate.lanes == 1:
            first = f"&{array}[{bare(operand(start))}]"
            if stride is ONE:
                value = call(load_adjacent(kind), first)
            else:
                value = call(_load_strided(kind), first, operand(stride))
            if predicate is not TRUE:
                value = f"({operand(predicate)} ? {value} : {kind.constant(0)})"
        elif stride is ONE:
            value = call(_load_masked(kind), array, operand(start), operand(predicate))
        else:
            value = call(_gather(kind), array, operand(position, lanes), operand(predicate, lanes))
        return convert(kind, value, BOOL) if node.dtype is BOOL else value

    def store(self, statement: Store, operand: Operand) -> str:
        """Its predicate is a vector, or TRUE."""
        buffer, predicate = statement.buffer, statement.predicate
        array, position = self.arrays[buffer], ravel(statement.indices, buffer.dims)
        lanes = max(position.lanes, predicate.lanes, statement.value.lanes)
        kind, value = self.helpers.kind(buffer.dtype, lanes), operand(statement.value, lanes)
        stride, start = as_ramp(position, lanes)
        if lanes == 1:
            return f"{array}[{bare(operand(start))}] = {bare(value)}"
        if buffer.dtype is BOOL:
            kind, value = kind.of(UINT8), convert(kind, value, UINT8)
        if stride is ONE and predicate is TRUE:
            return call(_store_adjacent(kind), f"&{array}[{bare(operand(start))}]", value)
        if stride and predicate is TRUE:
            first = f"&{array}[{bare(operand(start))}]"
            return call(_store_strided(kind), first, operand(stride), value)
        if stride is ONE:
            return call(_store_masked(kind), array, operand(start), operand(predicate), value)
        places = operand(position, lanes)
        return call(_scatter(kind), array, places, operand(predicate, lanes), value)


def _define(name: str, kind: Kind, params: str, body: list[str], **fast: str) -> str:
    """`params` are letters: a pointer to read or write, an index, indices, a mask and a value."""
    element = memory_type(kind.dtype)
    types: dict[str, Callable[[], str]] = {
        "p": lambda: f"const {element} *const",
        "q": lambda: f"{element} *const",
        "i": lambda: "const int64_t",
        "j": lambda: f"const {kind.of(INDEX)}",
        "m": lambda: f"const {kind.mask}",
        "v": lambda: f"const {kind}",
    }
    declared = [f"{types[letter]()} {letter}" for letter in params]
    conditions = {f"defined({macro})": text for macro, text in fast.items()}
    return kind.helpers.macro(f"ts_{name}_{kind.tag}", declared, body, conditions)


def _each_lane(kind: Kind, statement: str) -> list[str]:
    return [f"for (int l = 0; l < {kind.lanes}; l++) {statement};", "(void)0"]


def _in_memory(kind: Kind) -> str:
    name = f"{kind}_in_memory"
    definition = f"typedef {kind} {name} __attribute__((aligned(1), may_alias));"
    kind.helpers.vectors.setdefault(name, definition)
    return name


def load_adjacent(kind: Kind) -> str:
    params, size = ["const void *const p"], kind.lanes * kind.dtype.bytes
    body = [f"{kind} r = {{0}};", f"memcpy(&r, p, {size});", "r"]
    if not kind.is_vector:
        return kind.helpers.function(f"ts_load_{kind.tag}", str(kind), params, body)
    if kind.lanes == kind.width:
        body = [f"({kind})*(const {_in_memory(kind)} *)p"]
    return kind.helpers.macro(f"ts_load_{kind.tag}", params, body)


def _store_adjacent(kind: Kind) -> str:
    if kind.lanes == kind.width:
        return _define("store", kind, "qv", [f"*({_in_memory(kind)} *)q = v"])
    return _define("store", kind, "qv", [f"memcpy(q, &v, {kind.lanes * kind.dtype.bytes})"])


def _load_strided(kind: Kind) -> str:
    elements = ", ".join(f"p[{lane} * i]" for lane in range(kind.lanes))
    return _define("load_strided", kind, "pi", [f"({kind}){{{elements}}}"])


def _store_strided(kind: Kind) -> str:
    return _define("store_strided", kind, "qiv", _each_lane(kind, "q[l * i] = v[l]"))


def _gather(kind: Kind) -> str:
    return _define("gather", kind, "pjm", kind.by_lane("m[l] ? p[j[l]] : 0"))


def _scatter(kind: Kind) -> str:
    return _define("scatter", kind, "qjmv", _each_lane(kind, "if (m[l]) q[j[l]] = v[l]"))


def _load_masked(kind: Kind) -> str:
    fast = _masking(
        kind, "({k})_mm512_maskz_loadu_{s}({m}, {p})", "({k}){x}_maskload_{s}({p}, {m})"
    )
    # GCC 12 would vectorise plain reads, and under a known mask then load the whole vector.
    each = f"m[l] ? ((const volatile {memory_type(kind.dtype)} *)p)[i + l] : 0"
    return _define("load_masked", kind, "pim", kind.by_lane(each), **fast)


def _store_masked(kind: Kind) -> str:
    fast = _masking(
        kind, "_mm512_mask_storeu_{s}({q}, {m}, {v})", "{x}_maskstore_{s}({q}, {m}, {v})"
    )
    body = _each_lane(kind, "if (m[l]) q[i + l] = v[l]")
    return _define("store_masked", kind, "qimv", body, **fast)


def _masking(kind: Kind, with_avx512: str, with_avx: str) -> dict[str, str]:
    """x86 has masked moves for elements of 32 and 64 bits, which may as well be floats."""
    bits = kind.dtype.bits
    if bits < 32 or kind.lanes != kind.width or kind.bytes not in (16, 32, 64):
        return {}
    register = f"__m{8 * kind.bytes}"
    mask = f"({register}i){kind.signed.convert('m', kind.mask)}"
    if kind.bytes == 64:
        mask = f"_mm512_cmplt_epi{bits}_mask({mask}, _mm512_setzero_si512())"
    text = (with_avx512 if kind.bytes == 64 else with_avx).format(
        k=kind, x=x86_prefix(kind), s="ps" if bits == 32 else "pd", m=mask,
        p="TS_NEAR(p, i)", q="TS_NEAR(q, i)", v=f"({register}{'d' * (bits == 64)})v",
    )  # fmt: skip
    return {"__AVX512F__" if kind.bytes == 64 else "__AVX__": text}
