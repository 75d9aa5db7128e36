"""The thread pool.

Each thread starts on its own share of a loop, so that it meets the same data from one loop to the
next, and then claims chunks of the other shares. A worker must join a job while it is open, and
the caller waits only for those that did: a worker that is slow to wake delays nobody.

Several callers can have jobs open, and the workers go round them. Each further caller takes the
place of a worker, so once there are as many callers as threads, each runs its own loops alone.

Two sets of threads that each spin after their own loops take the cores from one another. So a
library that calls us between loops of its own can lend its threads, and ours then stay asleep.
"""

from tensmith import abi
from tensmith.codegen.llvm.support.text import field, loop, set_words, words
from tensmith.loops.passes.work import LEAST_SHARED, LEAST_WATCHED

_LEAST_CHUNK = 4_000
# Some milliseconds. Between chunks, a loop can be stopped.
_LONGEST_CHUNK = 1 << 25
_CHUNKS_PER_THREAD = 32
# A few tenths of a millisecond, which spans the gaps between one model's loops.
_SPINS_BEFORE_SLEEP = 16_384
_DESKS = 64

# What threads write apart from one another is on a pair of cache lines of its own.
_LINES = "[128 x i8]"
# A job is on its caller's stack. It has these words, and then for each thread a share: the next
# step to claim, and the end. The frame is null unless the loop may stop early.
_JOB = ("ptr task", "ptr closure", "i64 chunk", "i64 threads", "ptr frame", "i64 mode", "ptr team")
# A desk is where workers find a job. Its first word is this bit while the job is open, plus the
# number of workers inside. The second is the job.
_OPEN = 1 << 32

_WORKERS = f"""
define internal i1 @pool.is_stopped(ptr %frame, i64 %worker) {{
  %is.caller = icmp eq i64 %worker, 0
  br i1 %is.caller, label %poll, label %read
poll:
  call void @{abi.POLL}(ptr %frame)
  br label %read
read:
  %status = load atomic i64, ptr %frame monotonic, align 8
  %stopped = icmp ne i64 %status, 0
  ret i1 %stopped
}}

define internal void @pool.work(ptr %job, i64 %worker) {{
entry:
  {words("job", *_JOB)}
  %shares = getelementptr {_LINES}, ptr %job, i64 1
  {loop("turn", "%threads", "done")}
  %sum = add i64 %worker, %turn
  %owner = urem i64 %sum, %threads
  %share = getelementptr {_LINES}, ptr %shares, i64 %owner
  {field("end", "i64", "share", 8)}
  br label %claim
claim:
  %begin = atomicrmw add ptr %share, i64 %chunk monotonic
  %claimed = icmp slt i64 %begin, %end
  br i1 %claimed, label %run, label %turn.again
run:
  %reach = add i64 %begin, %chunk
  %stop = call i64 @llvm.smin(i64 %reach, i64 %end)
  call void %task(ptr %closure, i64 %begin, i64 %stop, i64 %worker)
  %is.watched = icmp ne ptr %frame, null
  br i1 %is.watched, label %watch, label %claim
watch:
  %stopped = call i1 @pool.is_stopped(ptr %frame, i64 %worker)
  br i1 %stopped, label %done, label %claim
done:
  ret void
}}

; It rounds and flushes as the caller does, or a result would depend on who computed it.
define internal void @pool.help(ptr %job, i64 %worker) {{
  {words("job", *_JOB)}
  %wanted = icmp ult i64 %worker, %threads
  br i1 %wanted, label %work, label %done
work:
  %own = call i64 @os.float_mode()
  call void @os.change_float_mode(i64 %own, i64 %mode)
  call void @pool.work(ptr %job, i64 %worker)
  call void @os.change_float_mode(i64 %mode, i64 %own)
  br label %done
done:
  ret void
}}

define internal void @pool.go_round(i64 %worker) {{
entry:
  %desks = load atomic i64, ptr @pool.desks_used monotonic, align 8
  {loop("turn", "%desks", "done")}
  %sum = add i64 %worker, %turn
  %number = urem i64 %sum, %desks
  %desk = getelementptr {_LINES}, ptr @pool.desks, i64 %number
  %members = atomicrmw add ptr %desk, i64 1 acquire
  %open = icmp uge i64 %members, {_OPEN}
  br i1 %open, label %help, label %leave
help:
  {field("job", "ptr", "desk", 8)}
  call void @pool.help(ptr %job, i64 %worker)
  br label %leave
leave:
  atomicrmw sub ptr %desk, i64 1 release
  br label %turn.again
done:
  ret void
}}

; Returns when a later job wants this worker. Those that do not, do not keep it from sleeping.
define internal void @pool.await_job(i64 %worker, i64 %last) {{
entry:
  br label %check
check:
  %spins = phi i64 [0, %entry], [%spins.next, %spin], [%spins, %wake]
  %epoch = load atomic i64, ptr @pool.epoch acquire, align 8
  %wanted = load atomic i64, ptr @pool.wanted monotonic, align 8
  %is.new = icmp ne i64 %epoch, %last
  %is.wanted = icmp ult i64 %worker, %wanted
  %called = and i1 %is.new, %is.wanted
  br i1 %called, label %done, label %spin
spin:
  call void @os.spin(i64 %spins)
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins.next, {_SPINS_BEFORE_SLEEP}
  br i1 %patient, label %check, label %settle
settle:
  call void @os.lock(ptr @pool.lock)
  atomicrmw umin ptr @pool.first_asleep, i64 %worker seq_cst
  %now = load atomic i64, ptr @pool.epoch seq_cst, align 8
  %same = icmp eq i64 %now, %epoch
  br i1 %same, label %sleep, label %wake
sleep:
  call void @os.wait(ptr @pool.alarm, ptr @pool.lock)
  br label %wake
wake:
  call void @os.unlock(ptr @pool.lock)
  br label %check
done:
  ret void
}}

define internal ptr @pool.worker(ptr %number) {{
  %worker = ptrtoint ptr %number to i64
  br label %round
round:
  %epoch = load atomic i64, ptr @pool.epoch acquire, align 8
  call void @pool.go_round(i64 %worker)
  call void @pool.await_job(i64 %worker, i64 %epoch)
  br label %round
}}

define internal void @pool.guest(ptr %job) {{
  {words("job", *_JOB)}
  {field("thread_number", "ptr", "team", abi.Team.thread_number.offset)}
  %number = call i32 %thread_number()
  %worker = zext i32 %number to i64
  call void @pool.help(ptr %job, i64 %worker)
  ret void
}}
"""

_CALLERS = f"""
; A signal's handler may fork in the middle of a loop. The child's pool knows nothing of that loop.
define internal i1 @pool.has_forked(i64 %era) {{
  %now = load i64, ptr @pool.era
  %forked = icmp ne i64 %now, %era
  ret i1 %forked
}}

; Wakes or starts the workers below %threads. If one cannot be started, the others take its share.
define internal void @pool.rouse(i64 %threads) {{
entry:
  %first = load atomic i64, ptr @pool.first_asleep seq_cst, align 8
  %some.asleep = icmp ult i64 %first, %threads
  br i1 %some.asleep, label %lock, label %done
lock:
  call void @os.lock(ptr @pool.lock)
  br label %check
check:
  %number = load i64, ptr @pool.first_unborn
  %short = icmp ult i64 %number, %threads
  br i1 %short, label %start, label %wake
start:
  %argument = inttoptr i64 %number to ptr
  %started = call i1 @os.start_thread(ptr @pool.worker, ptr %argument)
  br i1 %started, label %count, label %wake
count:
  %following = add i64 %number, 1
  store i64 %following, ptr @pool.first_unborn
  br label %check
wake:
  store atomic i64 %number, ptr @pool.first_asleep monotonic, align 8
  call void @os.unlock(ptr @pool.lock)
  call void @os.wake_all(ptr @pool.alarm)
  br label %done
done:
  ret void
}}

; Runs the job with whichever workers come, or alone if every desk is taken.
define internal void @pool.share(ptr %job, i64 %threads, i64 %era) {{
entry:
  {loop("number", _DESKS, "alone")}
  %desk = getelementptr {_LINES}, ptr @pool.desks, i64 %number
  %owned = getelementptr i64, ptr @pool.desks_taken, i64 %number
  %taken = atomicrmw xchg ptr %owned, i64 1 acquire
  %vacant = icmp eq i64 %taken, 0
  br i1 %vacant, label %sit, label %number.again
alone:
  call void @pool.work(ptr %job, i64 0)
  ret void
sit:
  %used = load atomic i64, ptr @pool.desks_used monotonic, align 8
  %is.known = icmp ult i64 %number, %used
  br i1 %is.known, label %open, label %extend
extend:
  %more = add i64 %number, 1
  atomicrmw umax ptr @pool.desks_used, i64 %more monotonic
  br label %open
open:
  %job.to = getelementptr i64, ptr %desk, i64 1
  store ptr %job, ptr %job.to
  atomicrmw add ptr %desk, i64 {_OPEN} release
  ; Workers spin on this line, so each write to it is slow.
  %wanted = load atomic i64, ptr @pool.wanted monotonic, align 8
  %same = icmp eq i64 %wanted, %threads
  br i1 %same, label %announce, label %want
want:
  store atomic i64 %threads, ptr @pool.wanted monotonic, align 8
  br label %announce
announce:
  atomicrmw add ptr @pool.epoch, i64 1 seq_cst
  call void @pool.rouse(i64 %threads)
  call void @pool.work(ptr %job, i64 0)
  %forked = call i1 @pool.has_forked(i64 %era)
  br i1 %forked, label %forgotten, label %close
forgotten:
  ret void
close:
  atomicrmw sub ptr %desk, i64 {_OPEN} acq_rel
  br label %check
check:
  %spins = phi i64 [0, %close], [%spins.next, %spin]
  %members = load atomic i64, ptr %desk acquire, align 8
  %finished = icmp eq i64 %members, 0
  br i1 %finished, label %done, label %spin
spin:
  call void @os.spin(i64 %spins)
  %spins.next = add i64 %spins, 1
  br label %check
done:
  store atomic i64 0, ptr %owned release, align 8
  ret void
}}

; The steps that a thread claims at once.
define internal i64 @pool.chunk(i64 %count, i64 %cost, i64 %threads) {{
  %pieces = mul i64 %threads, {_CHUNKS_PER_THREAD}
  %part = udiv i64 %count, %pieces
  %is.alone = icmp eq i64 %threads, 1
  %even = select i1 %is.alone, i64 %count, i64 %part
  %longest = udiv i64 {_LONGEST_CHUNK}, %cost
  %bounded = call i64 @llvm.umin(i64 %even, i64 %longest)
  %fewer = udiv i64 {_LEAST_CHUNK}, %cost
  %worthwhile = add i64 %fewer, 1
  %chunk = call i64 @llvm.umax(i64 %bounded, i64 %worthwhile)
  ret i64 %chunk
}}

define internal void @pool.divide(ptr %job, i64 %count, i64 %threads) {{
entry:
  %shares = getelementptr {_LINES}, ptr %job, i64 1
  %each = udiv i64 %count, %threads
  %rest = urem i64 %count, %threads
  {loop("owner", "%threads", "done")}
  %before = mul i64 %each, %owner
  %longer = call i64 @llvm.umin(i64 %owner, i64 %rest)
  %begin = add i64 %before, %longer
  %is.longer = icmp ult i64 %owner, %rest
  %extra = zext i1 %is.longer to i64
  %length = add i64 %each, %extra
  %end = add i64 %begin, %length
  %share = getelementptr {_LINES}, ptr %shares, i64 %owner
  {set_words("share", "i64 begin", "i64 end")}
  br label %owner.again
done:
  ret void
}}

; Calls task(closure, begin, end, worker) over 0..count. One step takes about %cost instructions.
; Once the status in %given is set, by a step or by a signal, it may leave the other steps out.
define void @{abi.PARALLEL_UNTIL_FAILURE}(
    ptr %task, ptr %closure, i64 %count, i64 %cost, i64 %limit, ptr %given) {{
  %total = call i64 @llvm.umul.fix.sat(i64 %count, i64 %cost, i32 0)
  %is.long = icmp ugt i64 %total, {LEAST_WATCHED}
  %frame = select i1 %is.long, ptr %given, ptr null
  %is.large = icmp ugt i64 %total, {LEAST_SHARED}
  %several = icmp sgt i64 %count, 1
  %worthwhile = and i1 %several, %is.large
  br i1 %worthwhile, label %plan, label %inline
inline:
  call void %task(ptr %closure, i64 0, i64 %count, i64 0)
  ret void
plan:
  %era = load i64, ptr @pool.era
  %others = atomicrmw add ptr @pool.callers, i64 1 monotonic
  %spare = sub i64 %limit, %others
  %some = call i64 @llvm.smax(i64 %spare, i64 1)
  %threads = call i64 @llvm.smin(i64 %some, i64 %count)
  %chunk = call i64 @pool.chunk(i64 %count, i64 %cost, i64 %threads)
  %mode = call i64 @os.float_mode()
  %lenders = load atomic i64, ptr @pool.lenders acquire, align 8
  %team = load atomic ptr, ptr @pool.team monotonic, align 8
  %size = add i64 %threads, 1
  %job = alloca {_LINES}, i64 %size, align 128
  {set_words("job", *_JOB)}
  call void @pool.divide(ptr %job, i64 %count, i64 %threads)
  %is.alone = icmp eq i64 %threads, 1
  br i1 %is.alone, label %alone, label %together
alone:
  call void @pool.work(ptr %job, i64 0)
  br label %done
together:
  %lent = icmp ne i64 %lenders, 0
  br i1 %lent, label %borrow, label %share
borrow:
  %run_on_each = load ptr, ptr %team
  ; All of them even for a short loop, because OpenMP ends the threads that a team leaves out.
  %everyone = trunc i64 %limit to i32
  call void %run_on_each(ptr @pool.guest, ptr %job, i32 %everyone, i32 0)
  br label %done
share:
  call void @pool.share(ptr %job, i64 %threads, i64 %era)
  br label %done
done:
  %forked = call i1 @pool.has_forked(i64 %era)
  %counted = select i1 %forked, i64 0, i64 1
  atomicrmw sub ptr @pool.callers, i64 %counted monotonic
  ret void
}}

; It runs every step, so the code that follows need not look at the status.
define void @{abi.PARALLEL_FOR}(ptr %task, ptr %closure, i64 %count, i64 %cost, i64 %limit) {{
  call void @{abi.PARALLEL_UNTIL_FAILURE}(
    ptr %task, ptr %closure, i64 %count, i64 %cost, i64 %limit, ptr null)
  ret void
}}

; Calls a compiled function. Meanwhile loops run on %team, unless it is null. It is never freed.
define i32 @{abi.CALL_ON_TEAM}(ptr %team, ptr %function, ptr %args, i32 %count) {{
  %given = icmp ne ptr %team, null
  %lends = zext i1 %given to i64
  br i1 %given, label %lend, label %run
lend:
  store atomic ptr %team, ptr @pool.team monotonic, align 8
  br label %run
run:
  atomicrmw add ptr @pool.lenders, i64 %lends release
  %status = call i32 %function(ptr %args, i32 %count)
  atomicrmw sub ptr @pool.lenders, i64 %lends release
  ret i32 %status
}}
"""

SOURCE = f"""
@pool.callers = internal global i64 0, align 128
; Counts the resets.
@pool.era = internal global i64 0
@pool.lenders = internal global i64 0
@pool.team = internal global ptr null
@pool.desks_taken = internal global [{_DESKS} x i64] zeroinitializer
; Counts the jobs. The latest wants the workers whose numbers are below @pool.wanted.
@pool.epoch = internal global i64 0, align 128
@pool.wanted = internal global i64 0
; Workers are numbered from 1. One that is yet to be started counts as asleep.
@pool.first_asleep = internal global i64 0, align 128
@pool.first_unborn = internal global i64 0
@pool.desks_used = internal global i64 0
@pool.lock = internal global {_LINES} zeroinitializer, align 128
@pool.alarm = internal global {_LINES} zeroinitializer, align 128
@pool.desks = internal global [{_DESKS} x {_LINES}] zeroinitializer, align 128

; Called before first use, and in the child of a fork, where no other thread survives.
define internal void @pool.reset() {{
  atomicrmw add ptr @pool.era, i64 1 monotonic
  store i64 0, ptr @pool.callers
  store i64 0, ptr @pool.lenders
  store i64 1, ptr @pool.first_asleep
  store i64 1, ptr @pool.first_unborn
  store i64 0, ptr @pool.desks_used
  call void @llvm.memset(ptr @pool.desks, i8 0, i64 {128 * _DESKS}, i1 false)
  call void @llvm.memset(ptr @pool.desks_taken, i8 0, i64 {8 * _DESKS}, i1 false)
  call void @os.make_lock(ptr @pool.lock)
  call void @os.make_condition(ptr @pool.alarm)
  ret void
}}
{_WORKERS}{_CALLERS}"""
