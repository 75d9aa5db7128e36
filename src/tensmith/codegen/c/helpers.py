"""Defines types and small helpers as the code comes to need them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tensmith.codegen.c import prelude
from tensmith.codegen.c.text import call, constant, scalar_type, type_tag
from tensmith.dtypes import BOOL, DType, as_dtype
from tensmith.loops.operators import Scalar

_OPERAND_NAMES = "abc"


class Helpers:
    def __init__(self, vector_bytes: int) -> None:
        self.vector_bytes = vector_bytes
        self.scalars: dict[str, str] = {}
        self.vectors: dict[str, str] = {}

    def kind(self, dtype: DType, lanes: int) -> Kind:
        return Kind(self, dtype, lanes)

    def text(self) -> list[str]:
        vectors = ["#if TS_VECTORS", *self.vectors.values(), "#endif"] if self.vectors else []
        return [*self.scalars.values(), *filter(None, ["\n".join(vectors)])]

    def function(self, name: str, result: str, params: Sequence[str], body: Sequence[str]) -> str:
        """`body` is statements, and last the result."""
        *statements, value = body
        lines = "".join(f"  {line}\n" for line in (*statements, f"return {value};"))
        self.scalars.setdefault(
            name, f"TS_HELPER {result} {name}({', '.join(params)}) {{\n{lines}}}"
        )
        return name

    def macro(
        self, name: str, params: Sequence[str], body: Sequence[str], fast: Mapping[str, str] = {}
    ) -> str:
        """As `function`, but for vectors, whose passing to a function depends on compiler flags.

        `fast` gives a whole body, with intrinsics, for where a preprocessor condition holds.
        """
        if name not in self.vectors:
            if fast:
                self.vectors.setdefault("intrinsics", prelude.INTRINSICS)
            head = f"#define {name}({', '.join(f'X{n}' for n in range(len(params)))})"
            given = " ".join(f"{param} = (X{n});" for n, param in enumerate(params))

            def define(lines: Sequence[str]) -> str:
                return " \\\n  ".join([f"{head} __extension__({{", given, *lines]) + "; })"

            cases = [f"if {condition}\n{define([text])}\n#el" for condition, text in fast.items()]
            plain = define(body)
            self.vectors[name] = f"#{''.join(cases)}se\n{plain}\n#endif" if fast else plain
        return name


@dataclass(frozen=True)
class Kind:
    """A scalar or vector type. A vector of bools is a mask: integers that are 0 or all ones."""

    helpers: Helpers
    dtype: DType
    lanes: int

    @property
    def is_vector(self) -> bool:
        return self.lanes > 1

    @property
    def width(self) -> int:
        """The lanes in its C type, which must be a power of two. The extra ones are ignored."""
        return 1 << (self.lanes - 1).bit_length()

    @property
    def element(self) -> DType:
        if self.dtype is not BOOL or not self.is_vector:
            return self.dtype
        return as_dtype(f"int{8 * min(max(self.helpers.vector_bytes // self.width, 1), 8)}")

    @property
    def tag(self) -> str:
        return type_tag(self.dtype) + f"x{self.lanes}" * self.is_vector

    @property
    def bytes(self) -> int:
        return self.element.bytes * self.width

    def __str__(self) -> str:
        element = scalar_type(self.element)
        if not self.is_vector:
            return element
        name = f"ts_{type_tag(self.element)}x{self.width}"
        definition = f"typedef {element} {name} __attribute__((vector_size({self.bytes})));"
        self.helpers.vectors.setdefault(name, definition)
        return name

    def of(self, dtype: DType) -> Kind:
        return replace(self, dtype=dtype)

    @property
    def scalar(self) -> Kind:
        return replace(self, lanes=1)

    @property
    def mask(self) -> Kind:
        return self.of(BOOL)

    @property
    def signed(self) -> Kind:
        return self.of(as_dtype(f"int{self.element.bits}"))

    @property
    def unsigned(self) -> Kind:
        """Arithmetic in it wraps. A narrower scalar would be promoted to int, which does not."""
        return self.of(as_dtype(f"uint{max(self.element.bits, 1 if self.is_vector else 32)}"))

    def helper(
        self,
        name: str,
        operands: Sequence[Kind],
        body: Sequence[str],
        fast: Mapping[str, str] = {},
    ) -> str:
        """One whose result is of this kind, and whose operands are `a`, `b` and `c`."""
        params = [f"const {kind} {x}" for kind, x in zip(operands, _OPERAND_NAMES, strict=False)]
        name = f"ts_{name}_{operands[-1].tag}"
        if operands[-1].is_vector:
            return self.helpers.macro(name, params, body, fast)
        return self.helpers.function(name, str(self), params, body)

    def by_lane(self, value: str) -> list[str]:
        """A helper's body that works out `value` for each lane `l`."""
        loop = f"for (int l = 0; l < {self.lanes}; l++) r[l] = {value};"
        return [f"{self} r = {{0}};", loop, "r"]

    def convert(self, value: str, source: Kind) -> str:
        """As a C cast would for each lane."""
        if source.is_vector and (source.bytes, source.dtype.is_float) != (
            self.bytes, self.dtype.is_float,
        ):  # fmt: skip
            return call("__builtin_convertvector", value, str(self))
        return f"({self}){value}"

    def splat(self, value: str) -> str:
        if not self.is_vector:
            return value
        element = f"({scalar_type(self.element)})-a" if self.dtype is BOOL else "a"
        body = [f"({self}){{{', '.join([element] * self.width)}}}"]
        name = self.helpers.macro(f"ts_splat_{self.tag}", [f"const {self.scalar} a"], body)
        return call(name, value)

    def constant(self, value: Scalar) -> str:
        return self.splat(constant(value, self.dtype))

    def counting(self, step: int = 1) -> str:
        values = ", ".join(str(lane * step * (lane < self.lanes)) for lane in range(self.width))
        name = f"ts_steps_{str(step).replace('-', 'back_')}_{self.tag}"
        self.helpers.vectors.setdefault(name, f"#define {name} (({self}){{{values}}})")
        return name

    def pick(self, test: str, chosen: str, otherwise: str) -> str:
        """For a helper's body. `test` is what comparing two values of this kind gives."""
        if not self.is_vector:
            return f"({self})(({test}) ? {chosen} : {otherwise})"
        bits = self.signed
        kept, dropped = f"({bits})({chosen}) & ({bits})({test})", f"~({bits})({test})"
        return f"({self})(({kept}) | (({bits})({otherwise}) & {dropped}))"
