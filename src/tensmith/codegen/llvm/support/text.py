"""Pieces of LLVM text that the support library has in many places."""

import ctypes

from tensmith import abi

DESCRIPTOR = f"[{ctypes.sizeof(abi.BufferDescriptor) // 8} x i64]"
TAGGED = f"[{ctypes.sizeof(abi.TaggedValue) // 8} x i64]"
FRAME = f"[{ctypes.sizeof(abi.Frame) // 8} x i64]"


def field(name: str, kind: str, base: str, offset: int) -> str:
    return (
        f"%{name}.at = getelementptr i8, ptr %{base}, i64 {offset}\n"
        f"  %{name} = load {kind}, ptr %{name}.at"
    )


def words(base: str, *fields: str) -> str:
    """Loads consecutive words, each given as "type name"."""
    parts = (field.split() for field in fields)
    return "\n  ".join(field(name, kind, base, 8 * n) for n, (kind, name) in enumerate(parts))


def set_words(base: str, *fields: str) -> str:
    """Stores consecutive words, each given as "type name"."""
    parts = (field.split() for field in fields)
    return "\n  ".join(
        f"%{name}.to = getelementptr i64, ptr %{base}, i64 {n}\n"
        f"  store {kind} %{name}, ptr %{name}.to"
        for n, (kind, name) in enumerate(parts)
    )


def element(name: str, kind: str, base: str, index: str) -> str:
    return (
        f"%{name}.at = getelementptr i64, ptr %{base}, i64 %{index}\n"
        f"  %{name} = load {kind}, ptr %{name}.at"
    )


def loop(index: str, count: str | int, after: str, *, step: int = 1, cursor: str = "") -> str:
    """Counts `index` up from 0, and then goes to the label `after`. The body follows, and goes on
    to its next turn at the label `index`.again.

    A `cursor`, given as "name first", is a pointer that the body advances to `name`.next.
    """
    name, _, first = cursor.partition(" ")
    moved = f"%{name} = phi ptr [%{first}, %{index}.start], [%{name}.next, %{index}.again]"
    return f"""br label %{index}.start
{index}.start:
  br label %{index}.test
{index}.again:
  %{index}.next = add i64 %{index}, {step}
  br label %{index}.test
{index}.test:
  %{index} = phi i64 [0, %{index}.start], [%{index}.next, %{index}.again]
  {moved if cursor else ""}
  %{index}.more = icmp slt i64 %{index}, {count}
  br i1 %{index}.more, label %{index}.body, label %{after}
{index}.body:"""
