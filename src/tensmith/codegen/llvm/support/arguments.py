"""Checks a call's tagged arguments against a table, so that no entry point needs code for it."""

from tensmith import abi
from tensmith.codegen.llvm.support.text import TAGGED, loop

SOURCE = f"""
; The table row is a tag that may stand in for a buffer, a dtype code, a rank, then each size or -1.
define internal i1 @argument.matches(ptr %argument, ptr %row) {{
entry:
  %tag = load i64, ptr %argument
  %descriptor.from = getelementptr i8, ptr %argument, i64 {abi.TaggedValue.payload.offset}
  %descriptor = load ptr, ptr %descriptor.from
  %is.buffer = icmp eq i64 %tag, {abi.TAG_BUFFER}
  br i1 %is.buffer, label %buffer, label %scalar
scalar:
  %wanted.tag = load i64, ptr %row
  %same.tag = icmp eq i64 %tag, %wanted.tag
  ret i1 %same.tag
buffer:
  %is.present = icmp ne ptr %descriptor, null
  br i1 %is.present, label %type, label %no
type:
  %dtype.from = getelementptr i8, ptr %descriptor, i64 {abi.BufferDescriptor.dtype.offset}
  %dtype = load i32, ptr %dtype.from
  %rank.from = getelementptr i8, ptr %descriptor, i64 {abi.BufferDescriptor.rank.offset}
  %rank = load i32, ptr %rank.from
  %shape.from = getelementptr i8, ptr %descriptor, i64 {abi.BufferDescriptor.shape.offset}
  %shape = load ptr, ptr %shape.from
  %wanted.dtype.from = getelementptr i64, ptr %row, i64 1
  %wanted.dtype = load i64, ptr %wanted.dtype.from
  %wanted.rank.from = getelementptr i64, ptr %row, i64 2
  %wanted.rank = load i64, ptr %wanted.rank.from
  %wanted.shape = getelementptr i64, ptr %row, i64 3
  %dtype.wide = sext i32 %dtype to i64
  %rank.wide = sext i32 %rank to i64
  %same.dtype = icmp eq i64 %dtype.wide, %wanted.dtype
  %same.rank = icmp eq i64 %rank.wide, %wanted.rank
  %same.type = and i1 %same.dtype, %same.rank
  br i1 %same.type, label %axes, label %no
axes:
  {loop("axis", "%wanted.rank", "yes")}
  %given.from = getelementptr i64, ptr %shape, i64 %axis
  %given = load i64, ptr %given.from
  %wanted.from = getelementptr i64, ptr %wanted.shape, i64 %axis
  %wanted = load i64, ptr %wanted.from
  %any = icmp slt i64 %wanted, 0
  %valid = icmp sge i64 %given, 0
  %equal = icmp eq i64 %given, %wanted
  %fits = select i1 %any, i1 %valid, i1 %equal
  br i1 %fits, label %axis.again, label %no
yes:
  ret i1 true
no:
  ret i1 false
}}

; The table is the number of parameters, then a row for each.
define void @{abi.CHECK_ARGUMENTS}(ptr %args, i32 %count, ptr %table, ptr %frame) {{
entry:
  %wanted = load i64, ptr %table
  %rows = getelementptr i64, ptr %table, i64 1
  %given = sext i32 %count to i64
  %same = icmp eq i64 %given, %wanted
  br i1 %same, label %each, label %fail
each:
  {loop("position", "%wanted", "done", cursor="row rows")}
  %argument = getelementptr {TAGGED}, ptr %args, i64 %position
  %matches = call i1 @argument.matches(ptr %argument, ptr %row)
  %rank.from = getelementptr i64, ptr %row, i64 2
  %rank = load i64, ptr %rank.from
  %length = add i64 %rank, 3
  %row.next = getelementptr i64, ptr %row, i64 %length
  br i1 %matches, label %position.again, label %fail
fail:
  store i64 {abi.STATUS_BAD_ARGUMENT}, ptr %frame
  br label %done
done:
  ret void
}}
"""
