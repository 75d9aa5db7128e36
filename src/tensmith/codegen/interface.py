"""The typed C interface of a module, which both back ends implement, and its header.

A typed function takes a context, each size, and then a pointer for each parameter.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tensmith import abi
from tensmith.codegen.c.text import LocalNames, comment, memory_type
from tensmith.codegen.unit import Entry, plain_name
from tensmith.errors import ArgumentError, SizeError
from tensmith.loops.expr import Buffer, Dim
from tensmith.loops.passes.memory import place_in_sequence
from tensmith.loops.sizes import signature_of
from tensmith.loops.stmt import Function, Requirement

NEGATIVE_SIZE = abi.Failure(ArgumentError, "a size is negative")
WRONG_WEIGHTS = abi.Failure(ArgumentError, "weights_bytes is not the size of this model's weights")
SMALL_ARENA = abi.Failure(ArgumentError, "the arena is too small for these sizes and threads")
# They come first in every table of failures, so their statuses are fixed.
MISUSES = (NEGATIVE_SIZE, WRONG_WEIGHTS, SMALL_ARENA)
UNKNOWN_STATUS = "unknown status"


@dataclass(frozen=True)
class Typed:
    """A function with the names that C knows it by. `arena_symbol` gives the size of its arena."""

    symbol: str
    arena_symbol: str
    function: Function
    resident: Sequence[Buffer]
    weight_offset: int

    @property
    def sizes(self) -> list[Dim]:
        return [Dim(source.name) for source in signature_of(self.function).sizes]

    @property
    def size_limits(self) -> list[Requirement]:
        """Unless these hold, not even the size of the arena can be worked out."""
        return [each for each in self.function.requirements if each.error is SizeError]


@dataclass(frozen=True)
class Interface:
    """`functions` are in order of name. `alias` is the entry under its second name."""

    prefix: str
    functions: Sequence[Typed]
    alias: Typed | None
    weights_bytes: int

    @property
    def public(self) -> list[Typed]:
        return [*self.functions, *filter(None, [self.alias])]

    def result_type(self, output: Buffer) -> str:
        return f"{self.prefix}_{output.dtype}_{len(output.dims)}d"


def interface_of(
    entries: Sequence[Entry], prefix: str, entry: str | None, alias: str | None = None
) -> Interface:
    """The entry's second name is `alias`, by default the prefix and "run"."""
    taken = {"run", "arena_bytes", "context", "error_text", "free", "H", "WEIGHTS_BYTES"}
    taken |= {f"{x.dtype}_{len(x.dims)}d" for function, _ in entries for x in function.provided}
    functions, second, offset = [], None, 0
    for function, resident in entries:
        stem = plain_name(function.name).strip("_") or "function"
        candidates = (f"{stem}_{n}" if n > 1 else stem for n in itertools.count(1))
        name = next(x for x in candidates if taken.isdisjoint((x, f"{x}_arena_bytes")))
        taken |= {name, f"{name}_arena_bytes"}
        parts = (function, resident, offset)
        functions.append(Typed(f"{prefix}_{name}", f"{prefix}_{name}_arena_bytes", *parts))
        if function.name == entry:
            second = Typed(alias or f"{prefix}_run", f"{prefix}_arena_bytes", *parts)
        offset += place_in_sequence(resident).size.high
    return Interface(prefix, functions, second, offset)


def error_texts(failures: Iterable[abi.Failure]) -> list[str]:
    """For each status, from 0 on."""
    fixed = {
        0: "success",
        abi.STATUS_BAD_ARGUMENT: "an argument has the wrong type or shape",
        abi.STATUS_OUT_OF_MEMORY: "out of memory",
    }
    own = [f"an index is outside {x.message}" if x.is_bad_index else x.message for x in failures]
    return [*map(fixed.__getitem__, range(abi.FIRST_FAILURE_STATUS)), *own]


def type_definitions(interface: Interface) -> str:
    results = {
        interface.result_type(output): output
        for typed in interface.public
        for output in typed.function.params
        if output in typed.function.provided
    }
    context = f"""/* What a call works with. Calls that run at the same time each need their own. */
typedef struct {{
  const void *weights;    /* the weights file's contents; fastest if aligned to 64 bytes */
  size_t weights_bytes;
  void *arena;            /* working memory, as from malloc; it holds nothing between calls */
  size_t arena_bytes;
  int64_t threads;        /* the most threads to use; under 2, the call runs on the caller's */
  int64_t bad_index;      /* after an error about an index: that index, */
  int64_t extent;         /* and the size of the axis */
}} {interface.prefix}_context;"""
    return "\n\n".join([context, *(_result_definition(*pair) for pair in results.items())])


def _result_definition(name: str, output: Buffer) -> str:
    return f"""/* An output whose size depends on data. The call allocates it, unless it fails. */
typedef struct {{
  {memory_type(output.dtype)} *data;
  int64_t shape[{max(len(output.dims), 1)}];
}} {name};"""


def parameter_names(typed: Typed) -> tuple[list[str], list[str]]:
    """Of the sizes, and of the arrays."""
    names = LocalNames()
    return [names.new(x.name) for x in typed.sizes], [
        names.new(x.name) for x in typed.function.params
    ]


def arena_prototype(typed: Typed) -> str:
    sizes = [f"int64_t {name}" for name in parameter_names(typed)[0]]
    return f"size_t {typed.arena_symbol}({', '.join([*sizes, 'int64_t threads'])})"


def prototype(interface: Interface, typed: Typed) -> str:
    function, (sizes, arrays) = typed.function, parameter_names(typed)
    params = [(f"{interface.prefix}_context *context", "")]
    params += [(f"int64_t {name}", "") for name in sizes]
    for name, param in zip(arrays, function.params, strict=True):
        kind = "const " * (param not in function.outputs) + memory_type(param.dtype)
        kind = interface.result_type(param) if param in function.provided else kind
        params.append((f"{kind} *{name}", f" {comment(repr(param))}"))
    ends = [*"," * (len(params) - 1), ""]
    lines = [f"    {param}{end}{note}\n" for (param, note), end in zip(params, ends, strict=True)]
    return f"int32_t {typed.symbol}(\n{''.join(lines)})"


def header(interface: Interface) -> str:
    prefix = interface.prefix
    functions = "\n\n".join(
        f"{arena_prototype(typed)};\n\n{prototype(interface, typed)};" for typed in interface.public
    )
    return f"""/* Generated by Tensmith.
 *
 * Each function returns 0, or a status that {prefix}_error_text explains. Beside it stands another
 * that gives the bytes of arena which it needs. Arrays are dense and in row-major order, and no
 * output may overlap another array. A bool is a byte; a float16 or a bfloat16 is its 16 bits.
 */
#ifndef {prefix}_H
#define {prefix}_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

#define {prefix}_WEIGHTS_BYTES ((size_t){interface.weights_bytes}u)

{type_definitions(interface)}

{functions}

/* In UTF-8, and never null. */
const char *{prefix}_error_text(int32_t status);

/* Frees the data of an output that a call allocated. */
void {prefix}_free(void *data);

#ifdef __cplusplus
}}
#endif

#endif
"""
