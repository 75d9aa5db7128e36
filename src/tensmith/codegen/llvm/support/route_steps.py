"""What each step of a route does, through the documented C interfaces of CPython and NumPy."""

from tensmith import abi
from tensmith.codegen.llvm.support.text import (
    DESCRIPTOR,
    FRAME,
    TAGGED,
    element,
    field,
    loop,
    words,
)

# What a handler returns in place of an object when it has only checked something.
DONE = "inttoptr (i64 1 to ptr)"

# An object's type is the last field of its head. An array's fields follow, as in NumPy's headers,
# whose inline functions compile these offsets into every extension.
_HEAD = object.__basicsize__
TYPE, DATA, RANK, SIZES, DTYPE, FLAGS = (_HEAD + at for at in (-8, 0, 8, 16, 40, 48))
_WRITEABLE = 0x400
_LANES = 8


def _handler(name: str, operands: str, body: str) -> str:
    """It returns a new reference, `DONE`, or null for an error or a check that does not hold."""
    assert name in abi.ROUTE_STEPS
    return f"""
define ptr @{abi.route_step(name)}(ptr %operands, i64 %count, ptr %data) {{
entry:
  {words("operands", *(f"ptr {operand}" for operand in operands.split()))}{body}
}}"""


def _store_changes(width: int) -> str:
    """For elements of `width` bytes. The lanes past the end are 0 on both sides."""
    w, kind, mask = f"w{width}", f"<{_LANES} x i{8 * width}>", f"<{_LANES} x i1>"
    places = (
        f"%{w}.{side}.at = getelementptr i{8 * width}, ptr %{side}.data, i64 %{w}.n"
        for side in ("target", "old", "new")
    )
    loads = (
        f"%{w}.{side} = call {kind} @llvm.masked.load(ptr align 1 %{w}.{side}.at, "
        f"{mask} %{w}.inside, {kind} zeroinitializer)"
        for side in ("old", "new")
    )
    return "\n  ".join([
        f"\n{w}:",
        loop(f"{w}.n", "%elements", "done", step=_LANES),
        f"%{w}.inside = call {mask} @llvm.get.active.lane.mask(i64 %{w}.n, i64 %elements)",
        *places,
        *loads,
        f"%{w}.differs = icmp ne {kind} %{w}.old, %{w}.new",
        f"call void @llvm.masked.store({kind} %{w}.new, ptr align 1 %{w}.target.at, "
        f"{mask} %{w}.differs)",
        f"br label %{w}.n.again",
    ])  # fmt: skip


_VERDICT = f"""
  %verdict = select i1 %holds, ptr {DONE}, ptr null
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
  {field("type", "ptr", "object", TYPE)}
  %holds = icmp eq ptr %type, %wanted{_VERDICT}"""),
    _handler("equal", "a b", f"""
  {field("a.type", "ptr", "a", TYPE)}
  {field("b.type", "ptr", "b", TYPE)}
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
  {words("data", "ptr ndarray", "ptr dtype", "ptr alike", "i64 mask", "i64 bits", "i64 rank",
          "ptr shape")}
  {field("type", "ptr", "object", TYPE)}
  %is.array = icmp eq ptr %type, %ndarray
  br i1 %is.array, label %form, label %no
form:
  {field("own.rank", "i32", "object", RANK)}
  {field("own.sizes", "ptr", "object", SIZES)}
  {field("own.dtype", "ptr", "object", DTYPE)}
  {field("flags", "i32", "object", FLAGS)}
  %rank.wide = sext i32 %own.rank to i64
  %flags.wide = zext i32 %flags to i64
  %set = and i64 %flags.wide, %mask
  %same.rank = icmp eq i64 %rank.wide, %rank
  %has.flags = icmp eq i64 %set, %bits
  %same.form = and i1 %same.rank, %has.flags
  br i1 %same.form, label %axes, label %no
axes:
  {loop("axis", "%rank", "element")}
  {element("size", "i64", "own.sizes", "axis")}
  {element("wanted", "i64", "shape", "axis")}
  %fits = icmp eq i64 %size, %wanted
  br i1 %fits, label %axis.again, label %no
element:
  %same.dtype = icmp eq ptr %own.dtype, %dtype
  br i1 %same.dtype, label %yes, label %ask
yes:
  ret ptr {DONE}
no:
  ret ptr null
ask:
  %answer = call i8 %alike(ptr %own.dtype, ptr %dtype)
  %holds = icmp ne i8 %answer, 0{_VERDICT}"""),
    _handler("apart", "a b", f"""
  {words("data", "i64 a.bytes", "i64 b.bytes")}
  {field("a.start", "i64", "a", DATA)}
  {field("b.start", "i64", "b", DATA)}
  %a.end = add i64 %a.start, %a.bytes
  %b.end = add i64 %b.start, %b.bytes
  %before = icmp ule i64 %a.end, %b.start
  %after = icmp ule i64 %b.end, %a.start
  %holds = or i1 %before, %after{_VERDICT}"""),
    _handler("empty", "", f"""
  {words("data", "ptr ndarray", "ptr dtype", "ptr create", "i64 rank", "ptr shape")}
  %rank.narrow = trunc i64 %rank to i32
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr %create(
    ptr %ndarray, ptr %dtype, i32 %rank.narrow, ptr %shape, ptr null, ptr null, i32 0, ptr null)
  ret ptr %array"""),
    _handler("recycled", "allocator", f"""
  {field("set", "ptr", "data", 8 * 5)}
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
    # It frees what the kernel puts in the receipt, even if the call then fails.
    _handler("owner", "receipt", f"""
  {field("slot", "ptr", "receipt", DATA)}
  store ptr null, ptr %slot
  %owner = call ptr @PyCapsule_New(ptr %receipt, ptr null, ptr @route.disown)
  %failed = icmp eq ptr %owner, null
  br i1 %failed, label %done, label %keep
keep:
  call void @Py_IncRef(ptr %receipt)
  br label %done
done:
  ret ptr %owner"""),
    _handler("adopt", "receipt owner", f"""
  {words("data", "ptr ndarray", "ptr dtype", "ptr create", "i64 rank", "ptr set.base")}
  %rank.narrow = trunc i64 %rank to i32
  {field("slot", "ptr", "receipt", DATA)}
  %memory = load ptr, ptr %slot
  %shape = getelementptr i64, ptr %slot, i64 1
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr %create(
    ptr %ndarray, ptr %dtype, i32 %rank.narrow, ptr %shape, ptr null, ptr %memory,
    i32 {_WRITEABLE}, ptr null)
  %failed = icmp eq ptr %array, null
  br i1 %failed, label %done, label %attach
attach:
  call void @Py_IncRef(ptr %owner)
  call i32 %set.base(ptr %array, ptr %owner)
  br label %done
done:
  ret ptr %array"""),
    _handler("scalar", "array", f"""
  %create = load ptr, ptr %data
  {field("element", "ptr", "array", DATA)}
  {field("dtype", "ptr", "array", DTYPE)}
  %result = call ptr %create(ptr %element, ptr %dtype, ptr %array)
  ret ptr %result"""),
    _handler("copy", "target source", f"""
  %bytes = load i64, ptr %data
  {field("to", "ptr", "target", DATA)}
  {field("from", "ptr", "source", DATA)}
  call void @llvm.memcpy(ptr %to, ptr %from, i64 %bytes, i1 false)
  ret ptr {DONE}"""),
    _handler("changes", "target old new", f"""
  {words("data", "i64 elements", "i64 width")}
  {field("target.data", "ptr", "target", DATA)}
  {field("old.data", "ptr", "old", DATA)}
  {field("new.data", "ptr", "new", DATA)}
  switch i64 %width, label %w8 [i64 1, label %w1 i64 2, label %w2 i64 4, label %w4]
{"".join(map(_store_changes, (1, 2, 4, 8)))}
done:
  ret ptr {DONE}"""),
    _handler("tuple", "", f"""
  %tuple = call ptr @PyTuple_New(i64 %count)
  %failed = icmp eq ptr %tuple, null
  br i1 %failed, label %done, label %each
each:
  {loop("n", "%count", "done")}
  {element("item", "ptr", "operands", "n")}
  call void @Py_IncRef(ptr %item)
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %n, ptr %item)
  br label %n.again
done:
  ret ptr %tuple"""),
    _handler("dict", "", f"""
  %dict = call ptr @PyDict_New()
  %failed = icmp eq ptr %dict, null
  br i1 %failed, label %done, label %each
each:
  {loop("n", "%count", "done", step=2)}
  %pair = getelementptr ptr, ptr %operands, i64 %n
  {words("pair", "ptr key", "ptr value")}
  %error = call i32 @PyDict_SetItem(ptr %dict, ptr %key, ptr %value)
  %fine = icmp eq i32 %error, 0
  br i1 %fine, label %n.again, label %no
no:
  call void @Py_DecRef(ptr %dict)
  ret ptr null
done:
  ret ptr %dict"""),
    # The data is the function, each parameter's tag, and each one's descriptor but for its address.
    _handler("run", "", f"""
  {words("data", "ptr function", "ptr tags", "ptr templates")}
  %frame = alloca {FRAME}
  %args = alloca {TAGGED}, i64 %count
  %descriptors = alloca {DESCRIPTOR}, i64 %count
  {loop("n", "%count", "run")}
  {element("object", "ptr", "operands", "n")}
  {element("tag", "i64", "tags", "n")}
  %tagged = getelementptr {TAGGED}, ptr %args, i64 %n
  %payload = getelementptr i8, ptr %tagged, i64 {abi.TaggedValue.payload.offset}
  store i64 %tag, ptr %tagged
  switch i64 %tag, label %array [
    i64 {abi.TAG_FLOAT}, label %float
    i64 {abi.TAG_INTEGER}, label %integer
  ]
array:
  %template.at = getelementptr {DESCRIPTOR}, ptr %templates, i64 %n
  %template = load {DESCRIPTOR}, ptr %template.at
  %descriptor = getelementptr {DESCRIPTOR}, ptr %descriptors, i64 %n
  store {DESCRIPTOR} %template, ptr %descriptor
  {field("elements", "ptr", "object", DATA)}
  store ptr %elements, ptr %descriptor
  store ptr %descriptor, ptr %payload
  br label %n.again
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
  br i1 %fine, label %n.again, label %no
no:
  call void @PyErr_Clear()
  ret ptr null
run:
  call void @python.enter(ptr %function, ptr %args, i64 %count, ptr %frame)
  %status = load i64, ptr %frame
  %holds = icmp eq i64 %status, 0{_VERDICT}"""),
]  # fmt: skip

_DISOWN = f"""
define internal void @route.disown(ptr %owner) {{
  %receipt = call ptr @PyCapsule_GetPointer(ptr %owner, ptr null)
  {field("slot", "ptr", "receipt", DATA)}
  %memory = load ptr, ptr %slot
  call void @os.free(ptr %memory)
  call void @Py_DecRef(ptr %receipt)
  ret void
}}"""

SOURCE = """
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyCapsule_GetPointer(ptr, ptr)
declare ptr @PyCapsule_New(ptr, ptr, ptr)
declare ptr @PyDict_New()
declare i32 @PyDict_SetItem(ptr, ptr, ptr)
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
""" + "".join([_DISOWN, *_HANDLERS])
