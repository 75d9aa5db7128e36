"""Gives each call an arena. A function keeps one between calls; concurrent calls get their own."""

from tensmith import abi

# An arena starts with its capacity, on a cache line of its own.
_HEADER = 64

SOURCE = f"""
; Sets the frame's threads, its arena of %shared bytes, and %scratch bytes for each thread.
define void @{abi.ACQUIRE_ARENA}(ptr %state, ptr %frame, i64 %shared, i64 %scratch) {{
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
  call void @os.free(ptr %kept)
  %capped = call i64 @llvm.umin(i64 %bytes, i64 {1 << 62})
  %total = add i64 %capped, {_HEADER}
  %new = call ptr @os.allocate(i64 %total)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %fail, label %label
fail:
  store i64 {abi.STATUS_OUT_OF_MEMORY}, ptr %frame
  %value.to = getelementptr i8, ptr %frame, i64 {abi.Frame.value.offset}
  store i64 %total, ptr %value.to
  br label %done
label:
  store i64 %bytes, ptr %new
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
  call void @os.free(ptr %displaced)
  ret void
}}
"""
