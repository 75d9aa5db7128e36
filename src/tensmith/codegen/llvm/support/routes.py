"""Follows routes: tables of steps that check a call's arguments, run a kernel and make the result.

`abi.FOLLOW_ROUTES` is a METH_VARARGS | METH_KEYWORDS function. Its `self` is a tuple: a list
with a tuple of routes for each `abi.route_bucket`, the function for the calls that no route takes,
an empty dict, and the class ndarray.

A route is a bytes object of 64-bit words:

    the number of constants, the number of steps, the step that runs the kernel,
    the register of the result, the class Exception, each constant, each step

The registers are the call's tuple, its dict, the constants, and then each step's result. A step is
its handler, its own length, the number of its operands, their registers, and the handler's data.
"""

from tensmith import abi
from tensmith.codegen.llvm.support.route_steps import DONE, RANK, SIZES, TYPE
from tensmith.codegen.llvm.support.text import element, field, loop, words

_HEADER = 5

SOURCE = f"""
; The result; null for an error; or {DONE} if the route does not suit the call.
define internal ptr @route.follow(ptr %route, ptr %args, ptr %keywords) {{
entry:
  {words("route", "i64 constants", "i64 steps", "i64 committed", "i64 answer", "ptr exception")}
  %given = add i64 %constants, 2
  %total = add i64 %given, %steps
  %registers = alloca ptr, i64 %total
  %operands = alloca ptr, i64 {abi.MOST_ROUTE_OPERANDS}
  store ptr %args, ptr %registers
  %second = getelementptr ptr, ptr %registers, i64 1
  store ptr %keywords, ptr %second
  %table = getelementptr i64, ptr %route, i64 {_HEADER}
  %third = getelementptr ptr, ptr %registers, i64 2
  %table.bytes = mul i64 %constants, 8
  call void @llvm.memcpy(ptr %third, ptr %table, i64 %table.bytes, i1 false)
  %results = getelementptr ptr, ptr %registers, i64 %given
  %first = getelementptr i64, ptr %table, i64 %constants
  {loop("done", "%steps", "finish", cursor="step first")}
  {words("step", "ptr handler", "i64 length", "i64 count")}
  %places = getelementptr i64, ptr %step, i64 3
  {loop("n", "%count", "act")}
  {element("place", "i64", "places", "n")}
  {element("operand", "ptr", "registers", "place")}
  %to = getelementptr ptr, ptr %operands, i64 %n
  store ptr %operand, ptr %to
  br label %n.again
act:
  %data = getelementptr i64, ptr %places, i64 %count
  %value = call ptr %handler(ptr %operands, i64 %count, ptr %data)
  %stopped = icmp eq ptr %value, null
  br i1 %stopped, label %stop, label %keep
keep:
  %register = getelementptr ptr, ptr %results, i64 %done
  store ptr %value, ptr %register
  %step.next = getelementptr i64, ptr %step, i64 %length
  br label %done.again
finish:
  {element("result", "ptr", "registers", "answer")}
  call void @Py_IncRef(ptr %result)
  br label %leave
stop:
  %raised = call ptr @PyErr_Occurred()
  %quiet = icmp eq ptr %raised, null
  br i1 %quiet, label %leave, label %examine
examine:
  ; Before the kernel, an error is left for Python to meet and to explain.
  %matches = call i32 @PyErr_ExceptionMatches(ptr %exception)
  %ordinary = icmp ne i32 %matches, 0
  %early = icmp slt i64 %done, %committed
  %forgets = and i1 %ordinary, %early
  br i1 %forgets, label %forget, label %leave
forget:
  call void @PyErr_Clear()
  br label %leave
leave:
  %outcome = phi ptr [%result, %finish], [{DONE}, %stop], [null, %examine], [{DONE}, %forget]
  {loop("made", "%done", "exit")}
  {element("held", "ptr", "results", "made")}
  %is.object = icmp ne ptr %held, {DONE}
  br i1 %is.object, label %release, label %made.again
release:
  call void @Py_DecRef(ptr %held)
  br label %made.again
exit:
  ret ptr %outcome
}}

define internal i64 @route.bucket(ptr %args, ptr %ndarray) {{
entry:
  %count = call i64 @PyTuple_Size(ptr %args)
  %hash.at = alloca i64
  store i64 0, ptr %hash.at
  {loop("n", "%count", "done")}
  %object = call ptr @PyTuple_GetItem(ptr %args, i64 %n)
  {field("type", "ptr", "object", TYPE)}
  %is.array = icmp eq ptr %type, %ndarray
  br i1 %is.array, label %measure, label %n.again
measure:
  {field("rank", "i32", "object", RANK)}
  {field("sizes", "ptr", "object", SIZES)}
  %rank.wide = sext i32 %rank to i64
  {loop("axis", "%rank.wide", "n.again")}
  %partial = load i64, ptr %hash.at
  {element("size", "i64", "sizes", "axis")}
  %scaled = mul i64 %partial, {abi.ROUTE_MIXER}
  %mixed = add i64 %scaled, %size
  store i64 %mixed, ptr %hash.at
  br label %axis.again
done:
  %hash = load i64, ptr %hash.at
  %bucket = urem i64 %hash, {abi.ROUTE_BUCKETS}
  ret i64 %bucket
}}

define ptr @{abi.FOLLOW_ROUTES}(ptr %self, ptr %args, ptr %keywords) {{
entry:
  %holder = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %nothing = call ptr @PyTuple_GetItem(ptr %self, i64 2)
  %has.keywords = icmp ne ptr %keywords, null
  %named = select i1 %has.keywords, ptr %keywords, ptr %nothing
  %ndarray = call ptr @PyTuple_GetItem(ptr %self, i64 3)
  %bucket = call i64 @route.bucket(ptr %args, ptr %ndarray)
  ; Another thread may replace the routes while the kernel runs.
  %routes = call ptr @PyList_GetItem(ptr %holder, i64 %bucket)
  call void @Py_IncRef(ptr %routes)
  %count = call i64 @PyTuple_Size(ptr %routes)
  {loop("n", "%count", "otherwise")}
  %route = call ptr @PyTuple_GetItem(ptr %routes, i64 %n)
  %words = call ptr @PyBytes_AsString(ptr %route)
  %outcome = call ptr @route.follow(ptr %words, ptr %args, ptr %named)
  %missed = icmp eq ptr %outcome, {DONE}
  br i1 %missed, label %n.again, label %exit
otherwise:
  %fallback = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %slowly = call ptr @PyObject_Call(ptr %fallback, ptr %args, ptr %keywords)
  br label %exit
exit:
  %result = phi ptr [%outcome, %n.body], [%slowly, %otherwise]
  call void @Py_DecRef(ptr %routes)
  ret ptr %result
}}
"""
