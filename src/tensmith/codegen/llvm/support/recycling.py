"""An allocator for NumPy (NEP 49) that takes large results' memory from the store.

A block goes back only when NumPy frees its array, so a result is its caller's for as long as it
lives.
"""

from tensmith import abi
from tensmith.codegen.llvm.support.store import HEADER, MOST_KEPT_BYTES

_NAME = "tensmith" + r"\00" * (127 - len("tensmith"))

SOURCE = f"""
; A result may live long, so it gets a block with little to spare.
define internal ptr @recycler.allocate(ptr %context, i64 %bytes) {{
  %spare = lshr i64 %bytes, 2
  %block = call ptr @store.take(i64 %bytes, i64 %spare)
  %failed = icmp eq ptr %block, null
  %contents = getelementptr i8, ptr %block, i64 {HEADER}
  %memory = select i1 %failed, ptr null, ptr %contents
  ret ptr %memory
}}

define internal void @recycler.free(ptr %context, ptr %memory, i64 %bytes) {{
  %nothing = icmp eq ptr %memory, null
  br i1 %nothing, label %done, label %weigh
weigh:
  %block = getelementptr i8, ptr %memory, i64 -{HEADER}
  %capacity = load i64, ptr %block
  %kept = load atomic i64, ptr @store.bytes monotonic, align 8
  %total = add i64 %kept, %capacity
  %has.room = icmp ule i64 %total, {MOST_KEPT_BYTES}
  br i1 %has.room, label %keep, label %drop
keep:
  call void @store.give(ptr %block)
  br label %done
drop:
  call void @os.free(ptr %block)
  br label %done
done:
  ret void
}}

define internal ptr @recycler.zeroed(ptr %context, i64 %count, i64 %size) {{
  %bytes = call i64 @llvm.umul.fix.sat(i64 %count, i64 %size, i32 0)
  %memory = call ptr @recycler.allocate(ptr %context, i64 %bytes)
  %failed = icmp eq ptr %memory, null
  %cleared = select i1 %failed, i64 0, i64 %bytes
  call void @llvm.memset(ptr %memory, i8 0, i64 %cleared, i1 false)
  ret ptr %memory
}}

define internal ptr @recycler.resize(ptr %context, ptr %old, i64 %bytes) {{
entry:
  %memory = call ptr @recycler.allocate(ptr %context, i64 %bytes)
  %has.new = icmp ne ptr %memory, null
  %has.old = icmp ne ptr %old, null
  %moves = and i1 %has.new, %has.old
  br i1 %moves, label %move, label %done
move:
  %block = getelementptr i8, ptr %old, i64 -{HEADER}
  %capacity = load i64, ptr %block
  %shared = call i64 @llvm.umin(i64 %capacity, i64 %bytes)
  call void @llvm.memcpy(ptr %memory, ptr %old, i64 %shared, i1 false)
  call void @recycler.free(ptr %context, ptr %old, i64 %capacity)
  br label %done
done:
  ret ptr %memory
}}

; A PyDataMem_Handler: a name, a version, a context, and the four functions.
@{abi.RECYCLER} = global {{ [127 x i8], i8, ptr, ptr, ptr, ptr, ptr }} {{
  [127 x i8] c"{_NAME}", i8 1, ptr null,
  ptr @recycler.allocate, ptr @recycler.zeroed, ptr @recycler.resize, ptr @recycler.free
}}
"""
