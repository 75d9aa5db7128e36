"""Everything that the support library asks of the operating system, for POSIX."""

import mmap
import platform

HUGE_PAGE = 2 << 20

_PAUSE = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.hint(i32 1)",
}.get(platform.machine(), "")

SOURCE = f"""
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @madvise(ptr, i64, i32)
declare void @free(ptr)

@os.mutex = internal global [128 x i8] zeroinitializer, align 64
@os.condition = internal global [128 x i8] zeroinitializer, align 64

define internal void @os.reset() {{
  call i32 @pthread_mutex_init(ptr @os.mutex, ptr null)
  call i32 @pthread_cond_init(ptr @os.condition, ptr null)
  ret void
}}

define internal i1 @os.start_thread(ptr %function, ptr %argument) {{
  %handle = alloca ptr
  %error = call i32 @pthread_create(ptr %handle, ptr null, ptr %function, ptr %argument)
  %started = icmp eq i32 %error, 0
  ret i1 %started
}}

; One step of a busy wait. Now and then it gives up the core, in case another thread needs it.
define internal void @os.spin(i64 %step) {{
  {_PAUSE}
  %phase = and i64 %step, 255
  %due = icmp eq i64 %phase, 255
  br i1 %due, label %yield, label %done
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret void
}}

; Returns once the word differs from %old. Whoever changes it must then call os.wake_all.
define internal void @os.sleep_while(ptr %word, i64 %old) {{
  call i32 @pthread_mutex_lock(ptr @os.mutex)
  br label %check
check:
  %now = load atomic i64, ptr %word seq_cst, align 8
  %same = icmp eq i64 %now, %old
  br i1 %same, label %sleep, label %done
sleep:
  call i32 @pthread_cond_wait(ptr @os.condition, ptr @os.mutex)
  br label %check
done:
  call i32 @pthread_mutex_unlock(ptr @os.mutex)
  ret void
}}

define internal void @os.wake_all() {{
  call i32 @pthread_mutex_lock(ptr @os.mutex)
  call i32 @pthread_mutex_unlock(ptr @os.mutex)
  call i32 @pthread_cond_broadcast(ptr @os.condition)
  ret void
}}

; Memory aligned to a cache line, on huge pages if it is large; or null.
define internal ptr @os.allocate(i64 %bytes) {{
  %slot = alloca ptr
  %large = icmp uge i64 %bytes, {HUGE_PAGE}
  %alignment = select i1 %large, i64 {HUGE_PAGE}, i64 64
  %mask = sub i64 0, %alignment
  %below = sub i64 0, %bytes
  %floor = and i64 %below, %mask
  %rounded = sub i64 0, %floor
  %error = call i32 @posix_memalign(ptr %slot, i64 %alignment, i64 %rounded)
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %none, label %some
some:
  %memory = load ptr, ptr %slot
  br i1 %large, label %advise, label %done
advise:
  call i32 @madvise(ptr %memory, i64 %rounded, i32 {getattr(mmap, "MADV_HUGEPAGE", 0)})
  br label %done
done:
  ret ptr %memory
none:
  ret ptr null
}}

define internal void @os.free(ptr %memory) {{
  call void @free(ptr %memory)
  ret void
}}
"""
