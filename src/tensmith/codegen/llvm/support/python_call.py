"""Calls a compiled function from Python without the cost of ctypes.

It is a METH_FASTCALL function over arrays. Its `self` is a bytes object of 64-bit words: the
address to call, then a dtype code for each array. It returns None, or the error record as a tuple;
or it raises what a signal's handler did.
"""

from tensmith import abi
from tensmith.codegen.llvm.support.text import DESCRIPTOR, FRAME, TAGGED, loop, words

# Py_buffer is part of CPython's stable ABI from 3.11 on.
_VIEW = "{ ptr, ptr, i64, i64, i32, i32, ptr, ptr, ptr, ptr, ptr }"
_VIEW_RANK, _VIEW_SHAPE = 5, 7
# PyBUF_ND: give the shape, and refuse an array that is not C-contiguous.
_CONTIGUOUS_WITH_SHAPE = 8


SOURCE = f"""
declare ptr @PyBytes_AsString(ptr)
declare i32 @PyObject_GetBuffer(ptr, ptr, i32)
declare void @PyBuffer_Release(ptr)
declare ptr @Py_BuildValue(ptr, ...)

@python.none = private constant [1 x i8] zeroinitializer
@python.record = private constant [4 x i8] c"LLL\\00"

define internal void @python.describe(ptr %view, i64 %code, ptr %descriptor, ptr %tagged) {{
  %data = load ptr, ptr %view
  store ptr %data, ptr %descriptor
  %shape.from = getelementptr {_VIEW}, ptr %view, i32 0, i32 {_VIEW_SHAPE}
  %shape = load ptr, ptr %shape.from
  %shape.to = getelementptr i8, ptr %descriptor, i64 {abi.BufferDescriptor.shape.offset}
  store ptr %shape, ptr %shape.to
  %rank.from = getelementptr {_VIEW}, ptr %view, i32 0, i32 {_VIEW_RANK}
  %rank = load i32, ptr %rank.from
  %rank.to = getelementptr i8, ptr %descriptor, i64 {abi.BufferDescriptor.rank.offset}
  store i32 %rank, ptr %rank.to
  %dtype = trunc i64 %code to i32
  %dtype.to = getelementptr i8, ptr %descriptor, i64 {abi.BufferDescriptor.dtype.offset}
  store i32 %dtype, ptr %dtype.to
  store i64 {abi.TAG_BUFFER}, ptr %tagged
  %payload.to = getelementptr i8, ptr %tagged, i64 {abi.TaggedValue.payload.offset}
  store ptr %descriptor, ptr %payload.to
  ret void
}}

define internal ptr @python.run(ptr %function, ptr %args, i64 %count) {{
  %frame = alloca {FRAME}
  call void @python.enter(ptr %function, ptr %args, i64 %count, ptr %frame)
  %raised = call ptr @PyErr_Occurred()
  %is.interrupted = icmp ne ptr %raised, null
  br i1 %is.interrupted, label %interrupted, label %report
interrupted:
  ret ptr null
report:
  {words("frame", "i64 status", "i64 value", "i64 limit")}
  %succeeded = icmp eq i64 %status, 0
  %format = select i1 %succeeded, ptr @python.none, ptr @python.record
  %result = call ptr (ptr, ...) @Py_BuildValue(ptr %format, i64 %status, i64 %value, i64 %limit)
  ret ptr %result
}}

define ptr @{abi.CALL_FROM_PYTHON}(ptr %self, ptr %objects, i64 %count) {{
entry:
  %views = alloca {_VIEW}, i64 %count
  %descriptors = alloca {DESCRIPTOR}, i64 %count
  %args = alloca {TAGGED}, i64 %count
  %words = call ptr @PyBytes_AsString(ptr %self)
  {loop("held", "%count", "run")}
  %object.from = getelementptr ptr, ptr %objects, i64 %held
  %object = load ptr, ptr %object.from
  %view = getelementptr {_VIEW}, ptr %views, i64 %held
  %error = call i32 @PyObject_GetBuffer(ptr %object, ptr %view, i32 {_CONTIGUOUS_WITH_SHAPE})
  %refused = icmp ne i32 %error, 0
  br i1 %refused, label %finish, label %describe
describe:
  %word = add i64 %held, 1
  %code.from = getelementptr i64, ptr %words, i64 %word
  %code = load i64, ptr %code.from, align 1
  %descriptor = getelementptr {DESCRIPTOR}, ptr %descriptors, i64 %held
  %tagged = getelementptr {TAGGED}, ptr %args, i64 %held
  call void @python.describe(ptr %view, i64 %code, ptr %descriptor, ptr %tagged)
  br label %held.again
run:
  %function = load ptr, ptr %words, align 1
  %outcome = call ptr @python.run(ptr %function, ptr %args, i64 %count)
  br label %finish
finish:
  %result = phi ptr [null, %held.body], [%outcome, %run]
  {loop("n", "%held", "done")}
  %taken = getelementptr {_VIEW}, ptr %views, i64 %n
  call void @PyBuffer_Release(ptr %taken)
  br label %n.again
done:
  ret ptr %result
}}
"""
