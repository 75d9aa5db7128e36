"""An allocator for NumPy (NEP 49) that keeps the last few blocks which large results gave back.

Fresh memory costs a page fault for every 4 KB, which is more than a simple kernel spends on it. A
block comes back only when NumPy frees its array, so a result is its caller's for as long as it
lives. NumPy calls these with the interpreter's lock held.
"""

from tensmith import abi
from tensmith.codegen.llvm.support.text import loop
from tensmith.target import CACHE_LINE

_SLOTS = 16
_MOST_KEPT_BYTES = 512 << 20
_NAME = "tensmith" + r"\00" * (127 - len("tensmith"))

# A block starts with its capacity, on a cache line of its own.
SOURCE = f"""
@recycler.slots = internal global [{_SLOTS} x ptr] zeroinitializer
@recycler.turn = internal global i64 0
@recycler.bytes = internal global i64 0

define internal ptr @recycler.slot(i64 %turn) {{
  %index = and i64 %turn, {_SLOTS - 1}
  %slot = getelementptr ptr, ptr @recycler.slots, i64 %index
  ret ptr %slot
}}

define internal void @recycler.put(ptr %slot, ptr %block, i64 %change) {{
  store ptr %block, ptr %slot
  %kept = load i64, ptr @recycler.bytes
  %now = add i64 %kept, %change
  store i64 %now, ptr @recycler.bytes
  ret void
}}

; The latest block that fits with little to spare, since it is the likeliest to be in cache.
define internal ptr @recycler.allocate(ptr %context, i64 %bytes) {{
entry:
  %turn = load i64, ptr @recycler.turn
  %spare = lshr i64 %bytes, 2
  {loop("age", _SLOTS, "fresh")}
  %when = sub i64 %turn, %age
  %slot = call ptr @recycler.slot(i64 %when)
  %kept = load ptr, ptr %slot
  %absent = icmp eq ptr %kept, null
  br i1 %absent, label %age.again, label %measure
measure:
  %capacity = load i64, ptr %kept
  %over = sub i64 %capacity, %bytes
  %fits = icmp ule i64 %over, %spare
  br i1 %fits, label %take, label %age.again
take:
  %less = sub i64 0, %capacity
  call void @recycler.put(ptr %slot, ptr null, i64 %less)
  br label %ready
fresh:
  %capped = call i64 @llvm.umin(i64 %bytes, i64 {1 << 62})
  %total = add i64 %capped, {CACHE_LINE}
  %new = call ptr @os.allocate(i64 %total)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %none, label %label
none:
  ret ptr null
label:
  store i64 %bytes, ptr %new
  br label %ready
ready:
  %block = phi ptr [%kept, %take], [%new, %label]
  %memory = getelementptr i8, ptr %block, i64 {CACHE_LINE}
  ret ptr %memory
}}

; The oldest block goes, whether or not this one can stay.
define internal void @recycler.free(ptr %context, ptr %memory, i64 %bytes) {{
entry:
  %nothing = icmp eq ptr %memory, null
  br i1 %nothing, label %done, label %advance
advance:
  %block = getelementptr i8, ptr %memory, i64 -{CACHE_LINE}
  %capacity = load i64, ptr %block
  %turn = load i64, ptr @recycler.turn
  %turn.next = add i64 %turn, 1
  store i64 %turn.next, ptr @recycler.turn
  %slot = call ptr @recycler.slot(i64 %turn.next)
  %oldest = load ptr, ptr %slot
  %absent = icmp eq ptr %oldest, null
  br i1 %absent, label %weigh, label %evict
evict:
  %size = load i64, ptr %oldest
  %less = sub i64 0, %size
  call void @recycler.put(ptr %slot, ptr null, i64 %less)
  call void @os.free(ptr %oldest)
  br label %weigh
weigh:
  %kept = load i64, ptr @recycler.bytes
  %total = add i64 %kept, %capacity
  %has.room = icmp ule i64 %total, {_MOST_KEPT_BYTES}
  br i1 %has.room, label %keep, label %drop
keep:
  call void @recycler.put(ptr %slot, ptr %block, i64 %capacity)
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
  %block = getelementptr i8, ptr %old, i64 -{CACHE_LINE}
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
