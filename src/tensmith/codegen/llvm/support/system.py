"""Everything that the support library asks of the operating system."""

import time

from tensmith.codegen.llvm.support.text import words
from tensmith.target import CACHE_LINE, Target

HUGE_PAGE = 2 << 20
_LINUX_MADV_HUGEPAGE = 14

_PAUSE = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.hint(i32 1)",
}

# How the processor rounds, and whether it flushes subnormals. On x86 the low six bits only record
# what has happened.
_FLOAT_MODE = {
    "x86_64": """
define internal i64 @os.float_mode() {
  %word = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %word)
  %all = load i32, ptr %word
  %controls = and i32 %all, -64
  %mode = zext i32 %controls to i64
  ret i64 %mode
}

define internal void @os.set_float_mode(i64 %mode) {
  %word = alloca i64
  store i64 %mode, ptr %word
  call void @llvm.x86.sse.ldmxcsr(ptr %word)
  ret void
}
""",
    "aarch64": """
define internal i64 @os.float_mode() {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}

define internal void @os.set_float_mode(i64 %mode) {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
""",
}

# Each system has one call for each of these, and its own way to start a thread and to allocate.
_OPERATIONS = (
    "make_lock(ptr %lock)",
    "make_condition(ptr %condition)",
    "lock(ptr %lock)",
    "unlock(ptr %lock)",
    "wait(ptr %condition, ptr %lock)",
    "wake_all(ptr %condition)",
    "yield()",
    "free(ptr %memory)",
)

_POSIX = """
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(ptr)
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
  br i1 %started, label %detach, label %done
detach:
  %thread = load ptr, ptr %handle
  call i32 @pthread_detach(ptr %thread)
  br label %done
done:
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
_POSIX_CALLS = (
    "i32 @pthread_mutex_init(ptr %lock, ptr null)",
    "i32 @pthread_cond_init(ptr %condition, ptr null)",
    "i32 @pthread_mutex_lock(ptr %lock)",
    "i32 @pthread_mutex_unlock(ptr %lock)",
    "i32 @pthread_cond_wait(ptr %condition, ptr %lock)",
    "i32 @pthread_cond_broadcast(ptr %condition)",
    "i32 @sched_yield()",
    "void @free(ptr %memory)",
)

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
_WINDOWS_CALLS = (
    "void @InitializeSRWLock(ptr %lock)",
    "void @InitializeConditionVariable(ptr %condition)",
    "void @AcquireSRWLockExclusive(ptr %lock)",
    "void @ReleaseSRWLockExclusive(ptr %lock)",
    "i32 @SleepConditionVariableSRW(ptr %condition, ptr %lock, i32 -1, i32 0)",
    "void @WakeAllConditionVariable(ptr %condition)",
    "i32 @SwitchToThread()",
    "void @_aligned_free(ptr %memory)",
)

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
    wrappers = "".join(
        f"define internal void @os.{name} {{\n  call {call}\n  ret void\n}}\n\n"
        for name, call in zip(_OPERATIONS, calls, strict=True)
    )
    return f"""
{_WINDOWS if on_windows else _POSIX}

; @os.allocate gives memory aligned to a cache line, on huge pages if it can; or null.
{_ALLOCATE_HUGE if target.system == "linux" else _ALLOCATE}

{wrappers}
{_FLOAT_MODE[target.architecture]}
; One step of a busy wait. Now and then it gives up the core, in case another thread needs it.
define internal void @os.spin(i64 %step) {{
  {_PAUSE[target.architecture]}
  %phase = and i64 %step, 255
  %due = icmp eq i64 %phase, 255
  br i1 %due, label %yield, label %done
yield:
  call void @os.yield()
  br label %done
done:
  ret void
}}

; Writing the mode is slow, and seldom needed.
define internal void @os.change_float_mode(i64 %old, i64 %new) {{
  %same = icmp eq i64 %old, %new
  br i1 %same, label %done, label %change
change:
  call void @os.set_float_mode(i64 %new)
  br label %done
done:
  ret void
}}
"""


def extras() -> str:
    """What only the library of a Python process needs, and so only on POSIX."""
    return f"""
declare i32 @clock_gettime(i32, ptr)
declare i32 @pthread_mutex_trylock(ptr)
declare i32 @sleep(i32)

define internal i1 @os.try_lock(ptr %lock) {{
  %error = call i32 @pthread_mutex_trylock(ptr %lock)
  %taken = icmp eq i32 %error, 0
  ret i1 %taken
}}

define internal i64 @os.nanoseconds() {{
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 {time.CLOCK_MONOTONIC}, ptr %time)
  {words("time", "i64 seconds", "i64 rest")}
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %rest
  ret i64 %total
}}

define internal void @os.sleep_a_second() {{
  call i32 @sleep(i32 1)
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
