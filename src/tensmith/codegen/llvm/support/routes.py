"""Follows routes: tables of steps that check a call's arguments, run a kernel and make the result.

`abi.FOLLOW_ROUTES` is a METH_VARARGS | METH_KEYWORDS function. Its `self` is a tuple: a list that
holds the tuple of routes, the function for the calls that no route takes, and an empty dict.

A route is a bytes object of 64-bit words:

    the number of constants, the number of steps, the first step that is past the kernel,
    the register of the result, the class Exception, each constant, each step

The registers are the call's tuple, its dict, the constants, and then each step's result. A step is
its handler, its own length, the number of its operands, their registers, and the handler's data.
"""

import ctypes

from tensmith import abi

_HEADER = 5
# What a handler returns in place of an object when it has only checked something.
_DONE = "inttoptr (i64 1 to ptr)"

# An object's type is the last field of its head. An array's fields follow, as in NumPy's headers,
# whose inline functions compile these offsets into every extension.
_HEAD = object.__basicsize__
_TYPE, _DATA, _RANK, _SIZES, _DTYPE, _FLAGS = (_HEAD + at for at in (-8, 0, 8, 16, 40, 48))

_DESCRIPTOR = f"[{ctypes.sizeof(abi.BufferDescriptor) // 8} x i64]"
_TAGGED = f"[{ctypes.sizeof(abi.TaggedValue) // 8} x i64]"
_FRAME = f"[{ctypes.sizeof(abi.Frame) // 8} x i64]"


def _field(name: str, kind: str, base: str, offset: int) -> str:
    return (
        f"%{name}.at = getelementptr i8, ptr %{base}, i64 {offset}\n"
        f"  %{name} = load {kind}, ptr %{name}.at"
    )


def _words(base: str, *fields: str) -> str:
    """Loads consecutive words, each given as "type name"."""
    parts = (field.split() for field in fields)
    return "\n  ".join(_field(name, kind, base, 8 * n) for n, (kind, name) in enumerate(parts))


def _element(name: str, kind: str, base: str, index: str) -> str:
    return (
        f"%{name}.at = getelementptr i64, ptr %{base}, i64 %{index}\n"
        f"  %{name} = load {kind}, ptr %{name}.at"
    )


def _handler(name: str, operands: str, body: str) -> str:
    """It returns a new reference, `_DONE`, or null for an error or a check that does not hold."""
    assert name in abi.ROUTE_STEPS
    return f"""
define ptr @{abi.route_step(name)}(ptr %operands, i64 %count, ptr %data) {{
entry:
  {_words("operands", *(f"ptr {operand}" for operand in operands.split()))}{body}
}}"""


_VERDICT = f"""
  %verdict = select i1 %holds, ptr {_DONE}, ptr null
  ret ptr %verdict"""

_HANDLERS = [
    _handler("call", "function", """
  %rest = getelementptr ptr, ptr %operands, i64 1
  %given = sub i64 %count, 1
  %result = call ptr @PyObject_Vectorcall(ptr %function, ptr %rest, i64 %given, ptr null)
  ret ptr %result"""),
    _handler("item", "object key", """
  %result = call ptr @PyObject_GetItem(ptr %object, ptr %key)
  ret ptr %result"""),
    _handler("attribute", "object name", """
  %result = call ptr @PyObject_GetAttr(ptr %object, ptr %name)
  ret ptr %result"""),
    _handler("is", "a b", f"""
  %holds = icmp eq ptr %a, %b{_VERDICT}"""),
    _handler("true", "object", f"""
  %truth = call i32 @PyObject_IsTrue(ptr %object)
  %holds = icmp eq i32 %truth, 1{_VERDICT}"""),
    _handler("type", "object wanted", f"""
  {_field("type", "ptr", "object", _TYPE)}
  %holds = icmp eq ptr %type, %wanted{_VERDICT}"""),
    _handler("equal", "a b", f"""
  {_field("a.type", "ptr", "a", _TYPE)}
  {_field("b.type", "ptr", "b", _TYPE)}
  %alike = icmp eq ptr %a.type, %b.type
  br i1 %alike, label %compare, label %no
no:
  ret ptr null
compare:
  %equal = call i32 @PyObject_RichCompareBool(ptr %a, ptr %b, i32 2)
  %holds = icmp eq i32 %equal, 1{_VERDICT}"""),
    _handler("length", "object", f"""
  %wanted = load i64, ptr %data
  %length = call i64 @PyObject_Size(ptr %object)
  %holds = icmp eq i64 %length, %wanted{_VERDICT}"""),
    _handler("array", "object", f"""
  {_words("data", "ptr ndarray", "ptr dtype", "ptr alike", "i64 mask", "i64 rank", "ptr shape")}
  {_field("type", "ptr", "object", _TYPE)}
  %is.array = icmp eq ptr %type, %ndarray
  br i1 %is.array, label %form, label %no
form:
  {_field("own.rank", "i32", "object", _RANK)}
  {_field("own.sizes", "ptr", "object", _SIZES)}
  {_field("own.dtype", "ptr", "object", _DTYPE)}
  {_field("flags", "i32", "object", _FLAGS)}
  %rank.wide = sext i32 %own.rank to i64
  %flags.wide = zext i32 %flags to i64
  %set = and i64 %flags.wide, %mask
  %same.rank = icmp eq i64 %rank.wide, %rank
  %has.flags = icmp eq i64 %set, %mask
  %same.form = and i1 %same.rank, %has.flags
  br i1 %same.form, label %axes, label %no
axes:
  %axis = phi i64 [0, %form], [%axis.next, %compare]
  %more = icmp slt i64 %axis, %rank
  br i1 %more, label %compare, label %element
compare:
  {_element("size", "i64", "own.sizes", "axis")}
  {_element("wanted", "i64", "shape", "axis")}
  %axis.next = add i64 %axis, 1
  %fits = icmp eq i64 %size, %wanted
  br i1 %fits, label %axes, label %no
element:
  %same.dtype = icmp eq ptr %own.dtype, %dtype
  br i1 %same.dtype, label %yes, label %ask
yes:
  ret ptr {_DONE}
no:
  ret ptr null
ask:
  %answer = call i8 %alike(ptr %own.dtype, ptr %dtype)
  %holds = icmp ne i8 %answer, 0{_VERDICT}"""),
    _handler("apart", "a b", f"""
  {_words("data", "i64 a.bytes", "i64 b.bytes")}
  {_field("a.start", "i64", "a", _DATA)}
  {_field("b.start", "i64", "b", _DATA)}
  %a.end = add i64 %a.start, %a.bytes
  %b.end = add i64 %b.start, %b.bytes
  %before = icmp ule i64 %a.end, %b.start
  %after = icmp ule i64 %b.end, %a.start
  %holds = or i1 %before, %after{_VERDICT}"""),
    _handler("empty", "", f"""
  {_words("data", "ptr ndarray", "ptr dtype", "ptr create", "i64 rank", "ptr shape")}
  %rank.narrow = trunc i64 %rank to i32
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr %create(
    ptr %ndarray, ptr %dtype, i32 %rank.narrow, ptr %shape, ptr null, ptr null, i32 0, ptr null)
  ret ptr %array"""),
    _handler("recycled", "allocator", f"""
  {_field("set", "ptr", "data", 8 * 5)}
  %usual = call ptr %set(ptr %allocator)
  %failed = icmp eq ptr %usual, null
  br i1 %failed, label %no, label %make
no:
  ret ptr null
make:
  %array = call ptr @{abi.route_step("empty")}(ptr %operands, i64 0, ptr %data)
  %ours = call ptr %set(ptr %usual)
  call void @Py_DecRef(ptr %ours)
  call void @Py_DecRef(ptr %usual)
  ret ptr %array"""),
    _handler("scalar", "array", f"""
  %create = load ptr, ptr %data
  {_field("element", "ptr", "array", _DATA)}
  {_field("dtype", "ptr", "array", _DTYPE)}
  %result = call ptr %create(ptr %element, ptr %dtype, ptr %array)
  ret ptr %result"""),
    _handler("copy", "target source", f"""
  %bytes = load i64, ptr %data
  {_field("to", "ptr", "target", _DATA)}
  {_field("from", "ptr", "source", _DATA)}
  call void @llvm.memcpy(ptr %to, ptr %from, i64 %bytes, i1 false)
  ret ptr {_DONE}"""),
    _handler("tuple", "", f"""
  %tuple = call ptr @PyTuple_New(i64 %count)
  %failed = icmp eq ptr %tuple, null
  br i1 %failed, label %done, label %each
each:
  %n = phi i64 [0, %entry], [%n.next, %put]
  %more = icmp slt i64 %n, %count
  br i1 %more, label %put, label %done
put:
  {_element("item", "ptr", "operands", "n")}
  call void @Py_IncRef(ptr %item)
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %n, ptr %item)
  %n.next = add i64 %n, 1
  br label %each
done:
  ret ptr %tuple"""),
    # The data is the function, each parameter's tag, and each one's descriptor but for its address.
    _handler("run", "", f"""
  {_words("data", "ptr function", "ptr tags", "ptr templates")}
  %frame = alloca {_FRAME}
  %args = alloca {_TAGGED}, i64 %count
  %descriptors = alloca {_DESCRIPTOR}, i64 %count
  br label %each
each:
  %n = phi i64 [0, %entry], [%n.next, %next]
  %more = icmp slt i64 %n, %count
  br i1 %more, label %describe, label %run
describe:
  {_element("object", "ptr", "operands", "n")}
  {_element("tag", "i64", "tags", "n")}
  %tagged = getelementptr {_TAGGED}, ptr %args, i64 %n
  %payload = getelementptr i8, ptr %tagged, i64 {abi.TaggedValue.payload.offset}
  store i64 %tag, ptr %tagged
  switch i64 %tag, label %array [
    i64 {abi.TAG_FLOAT}, label %float
    i64 {abi.TAG_INTEGER}, label %integer
  ]
array:
  %template.at = getelementptr {_DESCRIPTOR}, ptr %templates, i64 %n
  %template = load {_DESCRIPTOR}, ptr %template.at
  %descriptor = getelementptr {_DESCRIPTOR}, ptr %descriptors, i64 %n
  store {_DESCRIPTOR} %template, ptr %descriptor
  {_field("elements", "ptr", "object", _DATA)}
  store ptr %elements, ptr %descriptor
  store ptr %descriptor, ptr %payload
  br label %next
float:
  %real = call double @PyFloat_AsDouble(ptr %object)
  store double %real, ptr %payload
  br label %converted
integer:
  %whole = call i64 @PyLong_AsLongLong(ptr %object)
  store i64 %whole, ptr %payload
  br label %converted
converted:
  %error = call ptr @PyErr_Occurred()
  %fine = icmp eq ptr %error, null
  br i1 %fine, label %next, label %no
next:
  %n.next = add i64 %n, 1
  br label %each
no:
  ret ptr null
run:
  store {_FRAME} zeroinitializer, ptr %frame
  %count.narrow = trunc i64 %count to i32
  %thread = call ptr @PyEval_SaveThread()
  call void %function(ptr %args, i32 %count.narrow, ptr %frame)
  call void @PyEval_RestoreThread(ptr %thread)
  %status = load i64, ptr %frame
  %holds = icmp eq i64 %status, 0{_VERDICT}"""),
]  # fmt: skip

SOURCE = f"""
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare void @PyErr_Clear()
declare i32 @PyErr_ExceptionMatches(ptr)
declare ptr @PyErr_Occurred()
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyList_GetItem(ptr, i64)
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyObject_Call(ptr, ptr, ptr)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare ptr @PyObject_GetItem(ptr, ptr)
declare i32 @PyObject_IsTrue(ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare i64 @PyObject_Size(ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare i64 @PyTuple_Size(ptr)
{"".join(_HANDLERS)}

; The result; null for an error; or {_DONE} if the route does not suit the call.
define internal ptr @route.follow(ptr %route, ptr %args, ptr %keywords) {{
entry:
  {_words("route", "i64 constants", "i64 steps", "i64 committed", "i64 answer", "ptr exception")}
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
  br label %each
each:
  %done = phi i64 [0, %entry], [%done.next, %keep]
  %step = phi ptr [%first, %entry], [%step.next, %keep]
  %more = icmp slt i64 %done, %steps
  br i1 %more, label %begin, label %finish
begin:
  {_words("step", "ptr handler", "i64 length", "i64 count")}
  %places = getelementptr i64, ptr %step, i64 3
  br label %gather
gather:
  %n = phi i64 [0, %begin], [%n.next, %fetch]
  %wants = icmp slt i64 %n, %count
  br i1 %wants, label %fetch, label %act
fetch:
  {_element("place", "i64", "places", "n")}
  {_element("operand", "ptr", "registers", "place")}
  %to = getelementptr ptr, ptr %operands, i64 %n
  store ptr %operand, ptr %to
  %n.next = add i64 %n, 1
  br label %gather
act:
  %data = getelementptr i64, ptr %places, i64 %count
  %value = call ptr %handler(ptr %operands, i64 %count, ptr %data)
  %stopped = icmp eq ptr %value, null
  br i1 %stopped, label %stop, label %keep
keep:
  %register = getelementptr ptr, ptr %results, i64 %done
  store ptr %value, ptr %register
  %done.next = add i64 %done, 1
  %step.next = getelementptr i64, ptr %step, i64 %length
  br label %each
finish:
  {_element("result", "ptr", "registers", "answer")}
  call void @Py_IncRef(ptr %result)
  br label %leave
stop:
  %raised = call ptr @PyErr_Occurred()
  %quiet = icmp eq ptr %raised, null
  br i1 %quiet, label %leave, label %examine
examine:
  ; Until the kernel has succeeded, an error is left for Python to meet and to explain.
  %matches = call i32 @PyErr_ExceptionMatches(ptr %exception)
  %ordinary = icmp ne i32 %matches, 0
  %early = icmp slt i64 %done, %committed
  %forgets = and i1 %ordinary, %early
  br i1 %forgets, label %forget, label %leave
forget:
  call void @PyErr_Clear()
  br label %leave
leave:
  %outcome = phi ptr [%result, %finish], [{_DONE}, %stop], [null, %examine], [{_DONE}, %forget]
  br label %unwind
unwind:
  %left = phi i64 [%done, %leave], [%left.next, %look], [%left.next, %release]
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %look, label %exit
look:
  %left.next = sub i64 %left, 1
  {_element("held", "ptr", "results", "left.next")}
  %is.object = icmp ne ptr %held, {_DONE}
  br i1 %is.object, label %release, label %unwind
release:
  call void @Py_DecRef(ptr %held)
  br label %unwind
exit:
  ret ptr %outcome
}}

define ptr @{abi.FOLLOW_ROUTES}(ptr %self, ptr %args, ptr %keywords) {{
entry:
  %holder = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %nothing = call ptr @PyTuple_GetItem(ptr %self, i64 2)
  %has.keywords = icmp ne ptr %keywords, null
  %named = select i1 %has.keywords, ptr %keywords, ptr %nothing
  ; Another thread may replace the routes while the kernel runs.
  %routes = call ptr @PyList_GetItem(ptr %holder, i64 0)
  call void @Py_IncRef(ptr %routes)
  %count = call i64 @PyTuple_Size(ptr %routes)
  br label %each
each:
  %n = phi i64 [0, %entry], [%n.next, %try]
  %more = icmp slt i64 %n, %count
  br i1 %more, label %try, label %otherwise
try:
  %route = call ptr @PyTuple_GetItem(ptr %routes, i64 %n)
  %words = call ptr @PyBytes_AsString(ptr %route)
  %outcome = call ptr @route.follow(ptr %words, ptr %args, ptr %named)
  %n.next = add i64 %n, 1
  %missed = icmp eq ptr %outcome, {_DONE}
  br i1 %missed, label %each, label %exit
otherwise:
  %fallback = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %slowly = call ptr @PyObject_Call(ptr %fallback, ptr %args, ptr %keywords)
  br label %exit
exit:
  %result = phi ptr [%outcome, %try], [%slowly, %otherwise]
  call void @Py_DecRef(ptr %routes)
  ret ptr %result
}}
"""
