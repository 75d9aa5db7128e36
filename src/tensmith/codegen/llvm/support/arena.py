"""Gives each call an arena. A function keeps one small one; all others pass through the store."""

from tensmith import abi
from tensmith.codegen.llvm.support.store import HEADER, MOST_KEPT_BYTES
from tensmith.codegen.llvm.support.text import element, field, loop

# For a call that needs more than this, the store's lock is no cost.
_MOST_OWN_BYTES = 1 << 20

# The second word of an arena's header is its number of slots, and they follow the header.
_EACH_SLOT = f"""{field("slots", "i64", "block", 8)}
  %table = getelementptr i8, ptr %block, i64 {HEADER}
  {loop("number", "%slots", "done")}
  {element("grown", "ptr", "table", "number")}"""

SOURCE = f"""
define internal void @arena.give_back(ptr %block) {{
  %absent = icmp eq ptr %block, null
  br i1 %absent, label %done, label %each
each:
  {_EACH_SLOT}
  call void @store.give(ptr %grown)
  br label %number.again
done:
  call void @store.give(ptr %block)
  ret void
}}

; With its growable blocks.
define internal i64 @arena.bytes(ptr %block) {{
  %total = alloca i64
  %own = load i64, ptr %block
  store i64 %own, ptr %total
  {_EACH_SLOT}
  %absent = icmp eq ptr %grown, null
  br i1 %absent, label %number.again, label %add
add:
  %capacity = load i64, ptr %grown
  %before = load i64, ptr %total
  %after = add i64 %before, %capacity
  store i64 %after, ptr %total
  br label %number.again
done:
  %bytes = load i64, ptr %total
  ret i64 %bytes
}}

; Sets the frame's threads, its arena of %shared bytes, and %scratch bytes for each thread. The
; arena starts with %slots pointers to growable blocks.
define void @{abi.ACQUIRE_ARENA}(ptr %state, ptr %frame, i64 %shared, i64 %scratch, i64 %slots) {{
  %threads.from = getelementptr i8, ptr %state, i64 {abi.FunctionState.threads.offset}
  %threads = load atomic i64, ptr %threads.from monotonic, align 8
  %threads.to = getelementptr i8, ptr %frame, i64 {abi.Frame.threads.offset}
  store i64 %threads, ptr %threads.to
  %private = call i64 @llvm.umul.fix.sat(i64 %threads, i64 %scratch, i32 0)
  %bytes = call i64 @llvm.uadd.sat(i64 %shared, i64 %private)
  %needless = icmp eq i64 %bytes, 0
  br i1 %needless, label %done, label %take
take:
  %slot = getelementptr i8, ptr %state, i64 {abi.FunctionState.arena.offset}
  %kept = atomicrmw xchg ptr %slot, ptr null acquire
  %absent = icmp eq ptr %kept, null
  br i1 %absent, label %allocate, label %measure
measure:
  %capacity = load i64, ptr %kept
  %fits = icmp ule i64 %bytes, %capacity
  br i1 %fits, label %ready, label %allocate
allocate:
  call void @arena.give_back(ptr %kept)
  %new = call ptr @memory.working(ptr %frame, i64 %bytes)
  call void @store.trim(i64 {MOST_KEPT_BYTES}, i64 -1)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %done, label %label
label:
  %slots.to = getelementptr i64, ptr %new, i64 1
  store i64 %slots, ptr %slots.to
  %table = getelementptr i8, ptr %new, i64 {HEADER}
  %table.bytes = mul i64 %slots, 8
  call void @llvm.memset(ptr %table, i8 0, i64 %table.bytes, i1 false)
  br label %ready
ready:
  %block = phi ptr [%kept, %measure], [%new, %label]
  %arena = getelementptr i8, ptr %block, i64 {HEADER}
  %areas = getelementptr i8, ptr %arena, i64 %shared
  %arena.to = getelementptr i8, ptr %frame, i64 {abi.Frame.arena.offset}
  store ptr %arena, ptr %arena.to
  %areas.to = getelementptr i8, ptr %frame, i64 {abi.Frame.scratch.offset}
  store ptr %areas, ptr %areas.to
  %stride.to = getelementptr i8, ptr %frame, i64 {abi.Frame.scratch_stride.offset}
  store i64 %scratch, ptr %stride.to
  br label %done
done:
  ret void
}}

define void @{abi.RELEASE_ARENA}(ptr %state, ptr %frame) {{
  {field("arena", "ptr", "frame", abi.Frame.arena.offset)}
  %absent = icmp eq ptr %arena, null
  br i1 %absent, label %done, label %weigh
weigh:
  %block = getelementptr i8, ptr %arena, i64 -{HEADER}
  %bytes = call i64 @arena.bytes(ptr %block)
  %is.small = icmp ule i64 %bytes, {_MOST_OWN_BYTES}
  br i1 %is.small, label %keep, label %give
keep:
  call void @{abi.REPLACE_ARENA}(ptr %state, ptr %block)
  br label %done
give:
  call void @arena.give_back(ptr %block)
  br label %done
done:
  ret void
}}

; The loader passes null when it drops the function.
define void @{abi.REPLACE_ARENA}(ptr %state, ptr %block) {{
  %slot = getelementptr i8, ptr %state, i64 {abi.FunctionState.arena.offset}
  %displaced = atomicrmw xchg ptr %slot, ptr %block acq_rel
  %absent = icmp eq ptr %displaced, null
  br i1 %absent, label %done, label %give
give:
  call void @arena.give_back(ptr %displaced)
  br label %done
done:
  ret void
}}
"""
