"""The thread pool.

Each thread starts on its own share of a loop, so that it meets the same data from one loop to the
next, and then claims chunks of the other shares. A worker must join a job while it is open, and
the caller waits only for those that did: a worker that is slow to wake delays nobody.

Two sets of threads that each spin after their own loops take the cores from one another. So a
library that calls us between loops of its own can lend its threads, and ours then stay asleep.
"""

from tensmith import abi
from tensmith.loops.passes.work import LEAST_SHARED

_LEAST_CHUNK = 4_000
_CHUNKS_PER_THREAD = 32
# A few tenths of a millisecond, which spans the gaps between one model's loops.
_SPINS_BEFORE_SLEEP = 16_384

# @pool.members is this bit, plus the number of workers that are inside the job.
_OPEN = 1 << 32
# The next step to claim and the end, alone on their pair of cache lines.
_SHARE = "{ i64, i64, [112 x i8] }"

SOURCE = f"""
@pool.busy = internal global i64 0, align 128
@pool.workers = internal global i64 0
@pool.sleepers = internal global i64 0
@pool.lenders = internal global i64 0
@pool.team = internal global ptr null
@pool.members = internal global i64 0, align 128
@pool.epoch = internal global i64 0, align 128
@job.task = internal global ptr null, align 128
@job.closure = internal global ptr null
@job.chunk = internal global i64 0
@job.threads = internal global i64 0
@job.shares = internal global [{abi.MAX_THREADS} x {_SHARE}] zeroinitializer, align 128

; Called before first use, and in the child of a fork, where no worker survives.
define void @{abi.RESET_POOL}() {{
  store i64 0, ptr @pool.busy
  store i64 0, ptr @pool.workers
  store i64 0, ptr @pool.sleepers
  store i64 0, ptr @pool.members
  store i64 0, ptr @pool.lenders
  call void @os.reset()
  ret void
}}

define internal void @pool.work(i64 %worker) {{
entry:
  %task = load ptr, ptr @job.task
  %closure = load ptr, ptr @job.closure
  %chunk = load i64, ptr @job.chunk
  %threads = load i64, ptr @job.threads
  %wanted = icmp ult i64 %worker, %threads
  br i1 %wanted, label %visit, label %done
visit:
  %turn = phi i64 [0, %entry], [%turn.next, %exhausted]
  %sum = add i64 %worker, %turn
  %owner = urem i64 %sum, %threads
  %next = getelementptr {_SHARE}, ptr @job.shares, i64 %owner
  %end.slot = getelementptr i64, ptr %next, i64 1
  %end = load i64, ptr %end.slot
  br label %claim
claim:
  %begin = atomicrmw add ptr %next, i64 %chunk monotonic
  %claimed = icmp slt i64 %begin, %end
  br i1 %claimed, label %run, label %exhausted
run:
  %reach = add i64 %begin, %chunk
  %stop = call i64 @llvm.smin(i64 %reach, i64 %end)
  call void %task(ptr %closure, i64 %begin, i64 %stop, i64 %worker)
  br label %claim
exhausted:
  %turn.next = add i64 %turn, 1
  %more = icmp ult i64 %turn.next, %threads
  br i1 %more, label %visit, label %done
done:
  ret void
}}

define internal void @pool.await_job(i64 %seen) {{
entry:
  br label %check
check:
  %spins = phi i64 [0, %entry], [%spins.next, %spin]
  %epoch = load atomic i64, ptr @pool.epoch acquire, align 8
  %same = icmp eq i64 %epoch, %seen
  br i1 %same, label %spin, label %done
spin:
  call void @os.spin(i64 %spins)
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins.next, {_SPINS_BEFORE_SLEEP}
  br i1 %patient, label %check, label %sleep
sleep:
  atomicrmw add ptr @pool.sleepers, i64 1 seq_cst
  call void @os.sleep_while(ptr @pool.epoch, i64 %seen)
  atomicrmw sub ptr @pool.sleepers, i64 1 seq_cst
  br label %done
done:
  ret void
}}

define internal ptr @pool.worker(ptr %number) {{
  %worker = ptrtoint ptr %number to i64
  br label %join
join:
  %epoch = load atomic i64, ptr @pool.epoch acquire, align 8
  %members = atomicrmw add ptr @pool.members, i64 1 acquire
  %open = icmp uge i64 %members, {_OPEN}
  br i1 %open, label %work, label %leave
work:
  call void @pool.work(i64 %worker)
  br label %leave
leave:
  atomicrmw sub ptr @pool.members, i64 1 release
  call void @pool.await_job(i64 %epoch)
  br label %join
}}

; If a thread cannot be started, the others take its share.
define internal void @pool.grow(i64 %threads) {{
  br label %check
check:
  %workers = load i64, ptr @pool.workers
  %number = add i64 %workers, 1
  %short = icmp ult i64 %number, %threads
  br i1 %short, label %start, label %done
start:
  %argument = inttoptr i64 %number to ptr
  %started = call i1 @os.start_thread(ptr @pool.worker, ptr %argument)
  br i1 %started, label %count, label %done
count:
  store i64 %number, ptr @pool.workers
  br label %check
done:
  ret void
}}

define internal void @pool.divide(i64 %count, i64 %cost, i64 %threads) {{
entry:
  %pieces = mul i64 %threads, {_CHUNKS_PER_THREAD}
  %even = udiv i64 %count, %pieces
  %fewer = udiv i64 {_LEAST_CHUNK}, %cost
  %worthwhile = add i64 %fewer, 1
  %chunk = call i64 @llvm.umax(i64 %even, i64 %worthwhile)
  store i64 %chunk, ptr @job.chunk
  store i64 %threads, ptr @job.threads
  br label %share
share:
  %owner = phi i64 [0, %entry], [%owner.next, %share]
  %begin = phi i64 [0, %entry], [%end, %share]
  %owner.next = add i64 %owner, 1
  %scaled = mul i64 %count, %owner.next
  %end = udiv i64 %scaled, %threads
  %next = getelementptr {_SHARE}, ptr @job.shares, i64 %owner
  %end.slot = getelementptr i64, ptr %next, i64 1
  store i64 %begin, ptr %next
  store i64 %end, ptr %end.slot
  %more = icmp ult i64 %owner.next, %threads
  br i1 %more, label %share, label %done
done:
  ret void
}}

define internal void @pool.guest(ptr %team) {{
  %from = getelementptr i8, ptr %team, i64 {abi.Team.thread_number.offset}
  %thread_number = load ptr, ptr %from
  %number = call i32 %thread_number()
  %worker = zext i32 %number to i64
  call void @pool.work(i64 %worker)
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

; Calls task(closure, begin, end, worker) over 0..count. One step takes about %cost instructions.
define void @{abi.PARALLEL_FOR}(ptr %task, ptr %closure, i64 %count, i64 %cost, i64 %limit) {{
  %threads = call i64 @llvm.smin(i64 %limit, i64 %count)
  %several = icmp sgt i64 %threads, 1
  %total = mul i64 %count, %cost
  %large = icmp ugt i64 %total, {LEAST_SHARED}
  %worthwhile = and i1 %several, %large
  br i1 %worthwhile, label %reserve, label %inline
reserve:
  %taken = atomicrmw xchg ptr @pool.busy, i64 1 acquire
  %idle = icmp eq i64 %taken, 0
  br i1 %idle, label %publish, label %inline
inline:
  call void %task(ptr %closure, i64 0, i64 %count, i64 0)
  ret void
publish:
  store ptr %task, ptr @job.task
  store ptr %closure, ptr @job.closure
  call void @pool.divide(i64 %count, i64 %cost, i64 %threads)
  %lenders = load atomic i64, ptr @pool.lenders acquire, align 8
  %lent = icmp ne i64 %lenders, 0
  br i1 %lent, label %borrow, label %open
borrow:
  %team = load atomic ptr, ptr @pool.team monotonic, align 8
  %run_on_each = load ptr, ptr %team
  ; All of them even for a short loop, because OpenMP ends the threads that a team leaves out.
  %size = trunc i64 %limit to i32
  call void %run_on_each(ptr @pool.guest, ptr %team, i32 %size, i32 0)
  br label %done
open:
  atomicrmw add ptr @pool.members, i64 {_OPEN} release
  atomicrmw add ptr @pool.epoch, i64 1 seq_cst
  call void @pool.grow(i64 %threads)
  %sleepers = load atomic i64, ptr @pool.sleepers seq_cst, align 8
  %asleep = icmp ne i64 %sleepers, 0
  br i1 %asleep, label %wake, label %work
wake:
  call void @os.wake_all()
  br label %work
work:
  call void @pool.work(i64 0)
  atomicrmw sub ptr @pool.members, i64 {_OPEN} acq_rel
  br label %check
check:
  %spins = phi i64 [0, %work], [%spins.next, %spin]
  %members = load atomic i64, ptr @pool.members acquire, align 8
  %finished = icmp eq i64 %members, 0
  br i1 %finished, label %done, label %spin
spin:
  call void @os.spin(i64 %spins)
  %spins.next = add i64 %spins, 1
  br label %check
done:
  store atomic i64 0, ptr @pool.busy release, align 8
  ret void
}}
"""
