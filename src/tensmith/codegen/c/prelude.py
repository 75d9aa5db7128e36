"""The C that every module starts with, and the fixed helpers that some go on to need."""

from __future__ import annotations

from tensmith import abi
from tensmith.loops.passes.work import LEAST_SHARED
from tensmith.target import CACHE_LINE

PRELUDE = f"""#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Vector loops use the extensions of gcc and clang. Define TENSMITH_PLAIN for standard C alone. */
#if (defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 9)) && !defined(TENSMITH_PLAIN)
#define TS_VECTORS 1
#else
#define TS_VECTORS 0
#endif

#if defined(__GNUC__)
#define TS_HELPER static inline __attribute__((unused))
#define TS_KERNEL static __attribute__((noinline))
#define TS_PREFETCH(address, locality) __builtin_prefetch(address, 0, locality)
#else
#define TS_HELPER static inline
#define TS_KERNEL static
#define TS_PREFETCH(address, locality) ((void)(address))
#endif

/* A multiply is fused with an add only where the code asks for it. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
/* Scheduling before registers are allotted makes it spill a tile's sums. */
#pragma GCC optimize("no-schedule-insns")
/* It cannot see that a mask keeps a load from the elements that were never set. */
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#elif defined(__clang__)
#pragma STDC FP_CONTRACT OFF
/* A kernel is free to test what always holds. */
#pragma clang diagnostic ignored "-Wtautological-overlap-compare"
#endif
#if defined(FP_FAST_FMAF) || defined(__FMA__) || defined(__aarch64__)
#define TS_FUSES 1
#else
#define TS_FUSES 0
#endif

#if defined(_OPENMP)
#include <omp.h>
#define TS_PRAGMA(text) _Pragma(#text)
#define TS_PARALLEL(threads) \\
  TS_PRAGMA(omp parallel for schedule(static) num_threads(threads) if(threads > 1))
#define TS_ONE_AT_A_TIME TS_PRAGMA(omp critical(tensmith))
#define TS_WORKER omp_get_thread_num()
#else
#define TS_PARALLEL(threads) (void)threads;
#define TS_ONE_AT_A_TIME
#define TS_WORKER 0
#endif

/* An address that may lie outside its array, which pointer arithmetic must not make. */
#define TS_NEAR(array, index) ((void *)((uintptr_t)(array) + (uintptr_t)(index) * sizeof *(array)))

/* One call's state. Each thread has its own area of scratch memory. */
typedef struct {{
  int64_t status, bad_index, extent, threads, scratch_stride;
  char *scratch;
}} ts_frame;

/* Of several threads that fail, the first one's account is kept. */
TS_HELPER void ts_fail(ts_frame *frame, int64_t status, int64_t bad_index, int64_t extent) {{
  TS_ONE_AT_A_TIME
  if (!frame->status) {{
    frame->status = status;
    frame->bad_index = bad_index;
    frame->extent = extent;
  }}
}}

TS_HELPER int64_t ts_thread_limit(int64_t threads) {{
  return threads < 1 ? 1 : threads > {abi.MAX_THREADS} ? {abi.MAX_THREADS} : threads;
}}

/* The threads for a loop in which each step takes about `cost` instructions. */
TS_HELPER int ts_threads(const ts_frame *frame, int64_t steps, int64_t cost) {{
  return steps > 1 && (double)steps * (double)cost > {LEAST_SHARED} ? (int)frame->threads : 1;
}}"""

INTRINSICS = """#if defined(__AVX__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif"""

ALLOCATE = f"""TS_HELPER void *ts_allocate(ts_frame *frame, int64_t bytes) {{
  void *memory = aligned_alloc({CACHE_LINE}, ((size_t)bytes / {CACHE_LINE} + 1) * {CACHE_LINE});
  if (!memory) ts_fail(frame, {abi.STATUS_OUT_OF_MEMORY}, bytes, 0);
  return memory;
}}"""

GROW = f"""/* The contents of the block in `slot`, once it has room. It starts with its capacity. */
TS_HELPER char *ts_grow(ts_frame *frame, char **slot, int64_t bytes) {{
  int64_t held = 0;
  if (*slot) memcpy(&held, *slot, sizeof held);
  if (!*slot || bytes > held) {{
    const int64_t capacity = bytes > held + held / 2 ? bytes : held + held / 2;
    char *const block = ts_allocate(frame, {CACHE_LINE} + capacity);
    if (!block) return NULL;
    if (*slot) memcpy(block, *slot, (size_t)({CACHE_LINE} + held));
    memcpy(block, &capacity, sizeof capacity);
    free(*slot);
    *slot = block;
  }}
  return *slot + {CACHE_LINE};
}}"""
