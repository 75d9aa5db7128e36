"""Keeps the blocks that calls and results gave back, for as long as they go on being wanted.

Fresh memory costs a page fault for every 4 KB, which is more than a simple kernel spends on it.
While more than a little is kept, a thread frees the blocks that have lain unused for some seconds.
It then ends, so an idle process runs nothing.

A block starts with a header, of which the first word is its capacity.
"""

from tensmith.codegen.llvm.support.text import loop, set_words, words
from tensmith.target import CACHE_LINE

HEADER = CACHE_LINE
# Past this, blocks go at once, unless they are the working memory of the latest calls.
MOST_KEPT_BYTES = 512 << 20
_BYTES_KEPT_FOR_GOOD = 32 << 20
_SECONDS_KEPT = 2
_PLACES = 128

_ENTRY_FIELDS = ("ptr block", "i64 capacity", "i64 given.at")
_ENTRY = "[3 x i64]"

_FRESH = f"""
define internal ptr @store.fresh(i64 %bytes) {{
  %capped = call i64 @llvm.umin(i64 %bytes, i64 {1 << 62})
  %total = add i64 %capped, {HEADER}
  %block = call ptr @store.allocate(i64 %total)
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %done, label %label
label:
  store i64 %bytes, ptr %block
  br label %done
done:
  ret ptr %block
}}
"""

# For code that must leave nothing behind after a call.
UNKEPT = f"""{_FRESH}
define internal ptr @store.allocate(i64 %bytes) {{
  %memory = call ptr @os.allocate(i64 %bytes)
  ret ptr %memory
}}

define internal ptr @store.take(i64 %bytes, i64 %spare) {{
  %block = call ptr @store.fresh(i64 %bytes)
  ret ptr %block
}}

define internal void @store.give(ptr %block) {{
  call void @os.free(ptr %block)
  ret void
}}
"""

SOURCE = f"""{_FRESH}
@store.lock = internal global [128 x i8] zeroinitializer, align 128
; The oldest comes first.
@store.entries = internal global [{_PLACES} x {_ENTRY}] zeroinitializer
@store.count = internal global i64 0
@store.bytes = internal global i64 0
; Time passes only while the sweeper runs.
@store.seconds = internal global i64 0
@store.has_sweeper = internal global i1 false

; With the lock held.
define internal ptr @store.remove(i64 %place) {{
  %entry = getelementptr {_ENTRY}, ptr @store.entries, i64 %place
  {words("entry", *_ENTRY_FIELDS)}
  %bytes = load i64, ptr @store.bytes
  %less = sub i64 %bytes, %capacity
  store atomic i64 %less, ptr @store.bytes monotonic, align 8
  %count = load i64, ptr @store.count
  %fewer = sub i64 %count, 1
  store i64 %fewer, ptr @store.count
  %later = sub i64 %fewer, %place
  %moved = mul i64 %later, {8 * len(_ENTRY_FIELDS)}
  %following = getelementptr {_ENTRY}, ptr %entry, i64 1
  call void @llvm.memmove(ptr %entry, ptr %following, i64 %moved, i1 false)
  ret ptr %block
}}

; Frees the oldest blocks until at most %most bytes are left, but none given after %latest.
define internal void @store.trim(i64 %most, i64 %latest) {{
entry:
  %oldest = getelementptr {_ENTRY}, ptr @store.entries, i64 0
  br label %weigh
weigh:
  %roughly = load atomic i64, ptr @store.bytes monotonic, align 8
  %seems.over = icmp ugt i64 %roughly, %most
  br i1 %seems.over, label %look, label %done
look:
  call void @os.lock(ptr @store.lock)
  {words("oldest", *_ENTRY_FIELDS)}
  %bytes = load i64, ptr @store.bytes
  %is.over = icmp ugt i64 %bytes, %most
  %is.old = icmp ule i64 %given.at, %latest
  %goes = and i1 %is.over, %is.old
  br i1 %goes, label %free, label %stop
free:
  call ptr @store.remove(i64 0)
  call void @os.unlock(ptr @store.lock)
  call void @os.free(ptr %block)
  br label %weigh
stop:
  call void @os.unlock(ptr @store.lock)
  br label %done
done:
  ret void
}}

; As @os.allocate, but all that is kept goes before it fails.
define internal ptr @store.allocate(i64 %bytes) {{
  %memory = call ptr @os.allocate(i64 %bytes)
  %failed = icmp eq ptr %memory, null
  br i1 %failed, label %retry, label %done
done:
  ret ptr %memory
retry:
  call void @store.trim(i64 0, i64 -1)
  %last = call ptr @os.allocate(i64 %bytes)
  ret ptr %last
}}

define internal ptr @store.sweeper(ptr %nothing) {{
  br label %sleep
sleep:
  call void @os.sleep_a_second()
  %now = atomicrmw add ptr @store.seconds, i64 1 monotonic
  %latest = sub i64 %now, {_SECONDS_KEPT}
  %is.early = icmp slt i64 %latest, 0
  br i1 %is.early, label %sleep, label %sweep
sweep:
  call void @store.trim(i64 {_BYTES_KEPT_FOR_GOOD}, i64 %latest)
  call void @os.lock(ptr @store.lock)
  %bytes = load i64, ptr @store.bytes
  %is.needed = icmp ugt i64 %bytes, {_BYTES_KEPT_FOR_GOOD}
  store i1 %is.needed, ptr @store.has_sweeper
  call void @os.unlock(ptr @store.lock)
  br i1 %is.needed, label %sleep, label %done
done:
  ret ptr null
}}

; A block of %bytes and at most %spare more, or null. The latest is the likeliest to be in cache.
define internal ptr @store.take(i64 %bytes, i64 %spare) {{
start:
  call void @os.lock(ptr @store.lock)
  %count = load i64, ptr @store.count
  %newest = sub i64 %count, 1
  {loop("age", "%count", "fresh")}
  %place = sub i64 %newest, %age
  %entry = getelementptr {_ENTRY}, ptr @store.entries, i64 %place
  {words("entry", *_ENTRY_FIELDS)}
  %over = sub i64 %capacity, %bytes
  %holds = icmp uge i64 %capacity, %bytes
  %is.snug = icmp ule i64 %over, %spare
  %fits = and i1 %holds, %is.snug
  br i1 %fits, label %found, label %age.again
found:
  call ptr @store.remove(i64 %place)
  call void @os.unlock(ptr @store.lock)
  ret ptr %block
fresh:
  call void @os.unlock(ptr @store.lock)
  %new = call ptr @store.fresh(i64 %bytes)
  ret ptr %new
}}

; The block may be null.
define internal void @store.give(ptr %block) {{
  %absent = icmp eq ptr %block, null
  br i1 %absent, label %done, label %lock
lock:
  call void @os.lock(ptr @store.lock)
  %before = load i64, ptr @store.count
  %is.full = icmp eq i64 %before, {_PLACES}
  br i1 %is.full, label %evict, label %append
evict:
  %oldest = call ptr @store.remove(i64 0)
  br label %append
append:
  %evicted = phi ptr [null, %lock], [%oldest, %evict]
  %count = load i64, ptr @store.count
  %capacity = load i64, ptr %block
  %given.at = load atomic i64, ptr @store.seconds monotonic, align 8
  %entry = getelementptr {_ENTRY}, ptr @store.entries, i64 %count
  {set_words("entry", *_ENTRY_FIELDS)}
  %more = add i64 %count, 1
  store i64 %more, ptr @store.count
  %kept = load i64, ptr @store.bytes
  %bytes = add i64 %kept, %capacity
  store atomic i64 %bytes, ptr @store.bytes monotonic, align 8
  %is.over = icmp ugt i64 %bytes, {_BYTES_KEPT_FOR_GOOD}
  %has.sweeper = load i1, ptr @store.has_sweeper
  %lacks = icmp ugt i1 %is.over, %has.sweeper
  br i1 %lacks, label %start, label %unlock
start:
  %started = call i1 @os.start_thread(ptr @store.sweeper, ptr null)
  store i1 %started, ptr @store.has_sweeper
  br label %unlock
unlock:
  call void @os.unlock(ptr @store.lock)
  call void @os.free(ptr %evicted)
  br label %done
done:
  ret void
}}

; Called before first use, and in the child of a fork. There a thread that is gone may have left
; the entries half changed, and then they can only be forgotten.
define internal void @store.reset() {{
  %is.whole = call i1 @os.try_lock(ptr @store.lock)
  call void @os.make_lock(ptr @store.lock)
  br i1 %is.whole, label %free, label %forget
free:
  call void @store.trim(i64 0, i64 -1)
  br label %forget
forget:
  store i64 0, ptr @store.count
  store i64 0, ptr @store.bytes
  store i1 false, ptr @store.has_sweeper
  ret void
}}
"""
