"""Runs compiled code without Python's lock, and lets Python's signal handlers stop it.

Python handles a signal only on its main thread, and only when asked. So while that thread is in a
call, long loops poll, and ten times a second the poll takes the lock and asks. If a handler raises,
as Ctrl-C's does, the call fails with that exception pending. If one forks, the child's call fails
with none, since it has lost its workers' steps, and Python makes the call again.
"""

from tensmith import abi
from tensmith.codegen.llvm.support.text import FRAME

_NANOSECONDS_BETWEEN_CHECKS = 100_000_000

# For code that runs with no Python.
DEAF = f"""
define void @{abi.POLL}(ptr %frame) {{
  ret void
}}
"""

SOURCE = f"""
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i64 @PyThread_get_thread_ident()

@signals.main_thread = internal global i64 0, align 128
; These two are the main thread's alone. The time is 0 until a call's first poll.
@signals.listens = internal global i64 0, align 128
@signals.checked_at = internal global i64 0

define internal i1 @signals.is_main_thread() {{
  %thread = call i64 @PyThread_get_thread_ident()
  %main = load i64, ptr @signals.main_thread
  %is.main = icmp eq i64 %thread, %main
  ret i1 %is.main
}}

; Calls a function that takes a frame, which is cleared first.
define internal void @python.enter(ptr %function, ptr %args, i64 %count, ptr %frame) {{
  store {FRAME} zeroinitializer, ptr %frame
  %count.narrow = trunc i64 %count to i32
  %is.main = call i1 @signals.is_main_thread()
  %thread = call ptr @PyEval_SaveThread()
  br i1 %is.main, label %listening, label %deaf
listening:
  %outer = load i64, ptr @signals.listens
  store i64 1, ptr @signals.listens
  store i64 0, ptr @signals.checked_at
  call void %function(ptr %args, i32 %count.narrow, ptr %frame)
  store i64 %outer, ptr @signals.listens
  br label %done
deaf:
  call void %function(ptr %args, i32 %count.narrow, ptr %frame)
  br label %done
done:
  call void @PyEval_RestoreThread(ptr %thread)
  ret void
}}

define void @{abi.POLL}(ptr %frame) {{
  %is.main = call i1 @signals.is_main_thread()
  br i1 %is.main, label %main, label %done
main:
  %listens = load i64, ptr @signals.listens
  %is.from.python = icmp ne i64 %listens, 0
  br i1 %is.from.python, label %time, label %done
time:
  %now = call i64 @os.nanoseconds()
  %last = load i64, ptr @signals.checked_at
  %is.first = icmp eq i64 %last, 0
  br i1 %is.first, label %note, label %compare
compare:
  %passed = sub i64 %now, %last
  %is.due = icmp ugt i64 %passed, {_NANOSECONDS_BETWEEN_CHECKS}
  br i1 %is.due, label %check, label %done
check:
  ; A handler may call a function by its address, which could not raise.
  store i64 0, ptr @signals.listens
  %era = load i64, ptr @pool.era
  %state = call i32 @PyGILState_Ensure()
  %outcome = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %state)
  store i64 1, ptr @signals.listens
  %raised = icmp ne i32 %outcome, 0
  %forked = call i1 @pool.has_forked(i64 %era)
  %stops = or i1 %raised, %forked
  br i1 %stops, label %fail, label %note
fail:
  store atomic i64 {abi.STATUS_INTERRUPTED}, ptr %frame monotonic, align 8
  br label %done
note:
  %later = call i64 @os.nanoseconds()
  store i64 %later, ptr @signals.checked_at
  br label %done
done:
  ret void
}}
"""
