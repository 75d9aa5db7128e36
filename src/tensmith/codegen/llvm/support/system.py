"""Everything that the support library asks of the operating system."""

from tensmith.target import CACHE_LINE, Target

HUGE_PAGE = 2 << 20
_LINUX_MADV_HUGEPAGE = 14

_PAUSE = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.hint(i32 1)",
}

# What each system provides: a lock, a condition, threads and aligned memory.
_POSIX = """
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare i32 @posix_memalign(ptr, i64, i64)
declare void @free(ptr)

define internal i1 @os.start_thread(ptr %function, ptr %argument) {
  %handle = alloca ptr
  %error = call i32 @pthread_create(ptr %handle, ptr null, ptr %function, ptr %argument)
  %started = icmp eq i32 %error, 0
  ret i1 %started
}

define internal ptr @os.aligned(i64 %alignment, i64 %bytes) {
  %slot = alloca ptr
  %error = call i32 @posix_memalign(ptr %slot, i64 %alignment, i64 %bytes)
  %failed = icmp ne i32 %error, 0
  %memory = load ptr, ptr %slot
  %result = select i1 %failed, ptr null, ptr %memory
  ret ptr %result
}
"""
_POSIX_CALLS = {
    "make_lock": "i32 @pthread_mutex_init(ptr @os.mutex, ptr null)",
    "make_condition": "i32 @pthread_cond_init(ptr @os.condition, ptr null)",
    "lock": "i32 @pthread_mutex_lock(ptr @os.mutex)",
    "unlock": "i32 @pthread_mutex_unlock(ptr @os.mutex)",
    "wait": "i32 @pthread_cond_wait(ptr @os.condition, ptr @os.mutex)",
    "wake": "i32 @pthread_cond_broadcast(ptr @os.condition)",
    "yield": "i32 @sched_yield()",
    "free": "void @free(ptr %memory)",
}

_WINDOWS = """
declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @CloseHandle(ptr)
declare void @InitializeSRWLock(ptr)
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare void @InitializeConditionVariable(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeAllConditionVariable(ptr)
declare i32 @SwitchToThread()
declare ptr @_aligned_malloc(i64, i64)
declare void @_aligned_free(ptr)

define internal i1 @os.start_thread(ptr %function, ptr %argument) {
  %handle = call ptr @CreateThread(ptr null, i64 0, ptr %function, ptr %argument, i32 0, ptr null)
  %started = icmp ne ptr %handle, null
  br i1 %started, label %detach, label %done
detach:
  call i32 @CloseHandle(ptr %handle)
  br label %done
done:
  ret i1 %started
}

define internal ptr @os.aligned(i64 %alignment, i64 %bytes) {
  %memory = call ptr @_aligned_malloc(i64 %bytes, i64 %alignment)
  ret ptr %memory
}
"""
_WINDOWS_CALLS = {
    "make_lock": "void @InitializeSRWLock(ptr @os.mutex)",
    "make_condition": "void @InitializeConditionVariable(ptr @os.condition)",
    "lock": "void @AcquireSRWLockExclusive(ptr @os.mutex)",
    "unlock": "void @ReleaseSRWLockExclusive(ptr @os.mutex)",
    "wait": "i32 @SleepConditionVariableSRW(ptr @os.condition, ptr @os.mutex, i32 -1, i32 0)",
    "wake": "void @WakeAllConditionVariable(ptr @os.condition)",
    "yield": "i32 @SwitchToThread()",
    "free": "void @_aligned_free(ptr %memory)",
}

_ALLOCATE = f"""
define internal ptr @os.allocate(i64 %bytes) {{
  %memory = call ptr @os.aligned(i64 {CACHE_LINE}, i64 %bytes)
  ret ptr %memory
}}
"""

_ALLOCATE_HUGE = f"""
declare i32 @madvise(ptr, i64, i32)

define internal ptr @os.allocate(i64 %bytes) {{
  %large = icmp uge i64 %bytes, {HUGE_PAGE}
  %alignment = select i1 %large, i64 {HUGE_PAGE}, i64 {CACHE_LINE}
  %mask = sub i64 0, %alignment
  %below = sub i64 0, %bytes
  %floor = and i64 %below, %mask
  %rounded = sub i64 0, %floor
  %memory = call ptr @os.aligned(i64 %alignment, i64 %rounded)
  %given = icmp ne ptr %memory, null
  %worthwhile = and i1 %large, %given
  br i1 %worthwhile, label %advise, label %done
advise:
  call i32 @madvise(ptr %memory, i64 %rounded, i32 {_LINUX_MADV_HUGEPAGE})
  br label %done
done:
  ret ptr %memory
}}
"""


def source(target: Target) -> str:
    on_windows = target.system == "windows"
    calls = _WINDOWS_CALLS if on_windows else _POSIX_CALLS
    return f"""
{_WINDOWS if on_windows else _POSIX}

; @os.allocate gives memory aligned to a cache line, on huge pages if it can; or null.
{_ALLOCATE_HUGE if target.system == "linux" else _ALLOCATE}

define internal void @os.free(ptr %memory) {{
  call {calls["free"]}
  ret void
}}

@os.mutex = internal global [128 x i8] zeroinitializer, align 64
@os.condition = internal global [128 x i8] zeroinitializer, align 64

define internal void @os.reset() {{
  call {calls["make_lock"]}
  call {calls["make_condition"]}
  ret void
}}

; One step of a busy wait. Now and then it gives up the core, in case another thread needs it.
define internal void @os.spin(i64 %step) {{
  {_PAUSE[target.architecture]}
  %phase = and i64 %step, 255
  %due = icmp eq i64 %phase, 255
  br i1 %due, label %yield, label %done
yield:
  call {calls["yield"]}
  br label %done
done:
  ret void
}}

; Returns once the word differs from %old. Whoever changes it must then call os.wake_all.
define internal void @os.sleep_while(ptr %word, i64 %old) {{
  call {calls["lock"]}
  br label %check
check:
  %now = load atomic i64, ptr %word seq_cst, align 8
  %same = icmp eq i64 %now, %old
  br i1 %same, label %sleep, label %done
sleep:
  call {calls["wait"]}
  br label %check
done:
  call {calls["unlock"]}
  ret void
}}

define internal void @os.wake_all() {{
  call {calls["lock"]}
  call {calls["unlock"]}
  call {calls["wake"]}
  ret void
}}
"""


def on_load(target: Target, function: str) -> str:
    """Has `function` run when the program starts, and again in the child of each fork."""
    forks = target.system != "windows"
    return f"""
{"declare i32 @pthread_atfork(ptr, ptr, ptr)" * forks}

define internal void @os.start() {{
  call void {function}()
  {f"call i32 @pthread_atfork(ptr null, ptr null, ptr {function})" * forks}
  ret void
}}

%constructor = type {{ i32, ptr, ptr }}
@llvm.global_ctors = appending global [1 x %constructor] [
  %constructor {{ i32 101, ptr @os.start, ptr null }}
]
"""
