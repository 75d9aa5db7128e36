"""Memory whose size a call finds out as it runs. A failure is left in the frame."""

from tensmith import abi
from tensmith.codegen.llvm.support.store import HEADER

SOURCE = f"""
define internal ptr @memory.checked(ptr %frame, ptr %memory, i64 %bytes) {{
  %failed = icmp eq ptr %memory, null
  br i1 %failed, label %fail, label %done
fail:
  store i64 {abi.STATUS_OUT_OF_MEMORY}, ptr %frame
  %capped = call i64 @llvm.umin(i64 %bytes, i64 {1 << 62})
  %value.to = getelementptr i8, ptr %frame, i64 {abi.Frame.value.offset}
  store i64 %capped, ptr %value.to
  br label %done
done:
  ret ptr %memory
}}

; For an output, which its owner frees.
define ptr @{abi.ALLOCATE}(ptr %frame, i64 %bytes) {{
  %capped = call i64 @llvm.umin(i64 %bytes, i64 {1 << 62})
  %some = call i64 @llvm.umax(i64 %capped, i64 1)
  %new = call ptr @store.allocate(i64 %some)
  %memory = call ptr @memory.checked(ptr %frame, ptr %new, i64 %bytes)
  ret ptr %memory
}}

define void @{abi.FREE}(ptr %memory) {{
  call void @os.free(ptr %memory)
  ret void
}}

; A block for the length of a call. One of over twice the size is left to grow old in the store.
define internal ptr @memory.working(ptr %frame, i64 %bytes) {{
  %taken = call ptr @store.take(i64 %bytes, i64 %bytes)
  %block = call ptr @memory.checked(ptr %frame, ptr %taken, i64 %bytes)
  ret ptr %block
}}

; The contents of the block in %slot, which may be null at first, after making room for %bytes.
define ptr @{abi.GROW}(ptr %frame, ptr %slot, i64 %bytes) {{
entry:
  %old = load ptr, ptr %slot
  %old.contents = getelementptr i8, ptr %old, i64 {HEADER}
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
  %new = call ptr @memory.working(ptr %frame, i64 %wanted)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %done, label %move
move:
  store ptr %new, ptr %slot
  %contents = getelementptr i8, ptr %new, i64 {HEADER}
  call void @llvm.memcpy(ptr %contents, ptr %old.contents, i64 %held, i1 false)
  call void @store.give(ptr %old)
  ret ptr %contents
done:
  ret ptr %old.contents
}}
"""
