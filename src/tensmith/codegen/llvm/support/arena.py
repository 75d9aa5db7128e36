"""Gives each call an arena. A function keeps one between calls; concurrent calls get their own."""

from tensmith import abi
from tensmith.codegen.llvm.support.text import loop

# An arena starts with its capacity and its number of slots, on a cache line of their own. A
# growable block starts with its capacity.
_HEADER = 64

SOURCE = f"""
; On failure it records that in the frame, and returns null.
define ptr @{abi.ALLOCATE}(ptr %frame, i64 %bytes) {{
  %capped = call i64 @llvm.umin(i64 %bytes, i64 {1 << 62})
  %some = call i64 @llvm.umax(i64 %capped, i64 1)
  %new = call ptr @os.allocate(i64 %some)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %fail, label %done
fail:
  store i64 {abi.STATUS_OUT_OF_MEMORY}, ptr %frame
  %value.to = getelementptr i8, ptr %frame, i64 {abi.Frame.value.offset}
  store i64 %capped, ptr %value.to
  br label %done
done:
  ret ptr %new
}}

define void @{abi.FREE}(ptr %memory) {{
  call void @os.free(ptr %memory)
  ret void
}}

; The contents of the block in %slot, which may be null at first, after making room for %bytes.
define ptr @{abi.GROW}(ptr %frame, ptr %slot, i64 %bytes) {{
entry:
  %old = load ptr, ptr %slot
  %old.contents = getelementptr i8, ptr %old, i64 {_HEADER}
  %absent = icmp eq ptr %old, null
  br i1 %absent, label %allocate, label %measure
measure:
  %capacity = load i64, ptr %old
  %fits = icmp ule i64 %bytes, %capacity
  br i1 %fits, label %done, label %allocate
allocate:
  %held = phi i64 [0, %entry], [%capacity, %measure]
  %spare = lshr i64 %held, 1
  %ample = add i64 %held, %spare
  %wanted = call i64 @llvm.umax(i64 %bytes, i64 %ample)
  %total = call i64 @llvm.uadd.sat(i64 %wanted, i64 {_HEADER})
  %new = call ptr @{abi.ALLOCATE}(ptr %frame, i64 %total)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %done, label %move
move:
  store i64 %wanted, ptr %new
  store ptr %new, ptr %slot
  %contents = getelementptr i8, ptr %new, i64 {_HEADER}
  call void @llvm.memcpy(ptr %contents, ptr %old.contents, i64 %held, i1 false)
  call void @os.free(ptr %old)
  ret ptr %contents
done:
  ret ptr %old.contents
}}

define internal void @arena.free(ptr %block) {{
  %absent = icmp eq ptr %block, null
  br i1 %absent, label %done, label %count
count:
  %slots.from = getelementptr i64, ptr %block, i64 1
  %slots = load i64, ptr %slots.from
  %table = getelementptr i8, ptr %block, i64 {_HEADER}
  {loop("number", "%slots", "done")}
  %slot = getelementptr ptr, ptr %table, i64 %number
  %grown = load ptr, ptr %slot
  call void @os.free(ptr %grown)
  br label %number.again
done:
  call void @os.free(ptr %block)
  ret void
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
  call void @arena.free(ptr %kept)
  %total = call i64 @llvm.uadd.sat(i64 %bytes, i64 {_HEADER})
  %new = call ptr @{abi.ALLOCATE}(ptr %frame, i64 %total)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %done, label %label
label:
  store i64 %bytes, ptr %new
  %slots.to = getelementptr i64, ptr %new, i64 1
  store i64 %slots, ptr %slots.to
  %table = getelementptr i8, ptr %new, i64 {_HEADER}
  %table.bytes = mul i64 %slots, 8
  call void @llvm.memset(ptr %table, i8 0, i64 %table.bytes, i1 false)
  br label %ready
ready:
  %block = phi ptr [%kept, %measure], [%new, %label]
  %arena = getelementptr i8, ptr %block, i64 {_HEADER}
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
  %arena.from = getelementptr i8, ptr %frame, i64 {abi.Frame.arena.offset}
  %arena = load ptr, ptr %arena.from
  %absent = icmp eq ptr %arena, null
  br i1 %absent, label %done, label %keep
keep:
  %block = getelementptr i8, ptr %arena, i64 -{_HEADER}
  call void @{abi.REPLACE_ARENA}(ptr %state, ptr %block)
  br label %done
done:
  ret void
}}

; Frees the arena that was kept. The loader passes null when it drops the function.
define void @{abi.REPLACE_ARENA}(ptr %state, ptr %block) {{
  %slot = getelementptr i8, ptr %state, i64 {abi.FunctionState.arena.offset}
  %displaced = atomicrmw xchg ptr %slot, ptr %block acq_rel
  call void @arena.free(ptr %displaced)
  ret void
}}
"""
