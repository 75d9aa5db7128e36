"""Shares the time between the kernels' searches, and their jobs between the workers."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import replace
from typing import NamedTuple

from tensmith.tuning.jobs import Children, Job, Outcome, run_job
from tensmith.tuning.search import Candidate, Search

# Long enough to repay starting a process, and short enough for many generations.
_JOB_SECONDS = 4.0
# About what it takes to try a kernel's leaders in two more processes.
_CONFIRMING_SECONDS = 2.5


class _Sent(NamedTuple):
    search: Search
    batch: list[Candidate]
    at: float


def run_searches(
    room: Mapping[Search, float],
    deadline: float,
    executor: Executor | None,
    after_each: Callable[[], object],
) -> None:
    """Each search gets time in proportion to its `room` for gain."""
    sent: dict[Future[Outcome], _Sent] = {}
    # An executor does not tell how many workers it has, so this grows until jobs have to queue.
    width = 2 if executor else 1
    children = Children()
    try:
        while True:
            while len(sent) < width and (chosen := _next_job(room, sent, deadline, width)):
                search, job, batch = chosen
                job = replace(job, children=children)
                record = _Sent(search, batch, time.monotonic())
                sent[executor.submit(run_job, job) if executor else _now(job)] = record
            if not sent:
                return
            done, _ = wait(sent, max(deadline - time.monotonic(), 1), FIRST_COMPLETED)
            for future in done:
                (search, batch, at), outcome = sent.pop(future), future.result()
                has_queued = time.monotonic() - at > 1.5 * outcome.seconds
                width = max(width + (-1 if has_queued else 1), 2) if executor else 1
                search.take(batch, outcome)
                after_each()
            if time.monotonic() > deadline + 2 * _JOB_SECONDS and not done:
                return
    finally:
        for future in sent:
            future.cancel()
        children.end()


def _now(job: Job) -> Future[Outcome]:
    future = Future[Outcome]()
    future.set_result(run_job(job))
    return future


def _next_job(
    room: Mapping[Search, float], sent: Mapping[Future[Outcome], _Sent], deadline: float, width: int
) -> tuple[Search, Job, list[Candidate]] | None:
    def priority(search: Search) -> float:
        waiting = sum(_JOB_SECONDS for each in sent.values() if each.search is search)
        return room[search] / (search.spent + waiting + _JOB_SECONDS)

    # A late find is worth a little overtime.
    while (left := deadline - time.monotonic()) > -_CONFIRMING_SECONDS:
        searches = [search for search in room if not search.problem]
        hopeful = [search for search in searches if search.unconfirmed()]
        # The last seconds go to confirming what has been found.
        spare = left - _CONFIRMING_SECONDS * max(len(hopeful) / width, 1) * bool(_has_begun(room))
        open_ = [search for search in searches if not search.is_exhausted and spare > 0]
        if not (open_ or hopeful):
            break
        search = max(open_ or hopeful, key=priority)
        seconds = min(_JOB_SECONDS, max(spare, 1)) if open_ else _JOB_SECONDS
        if planned := search.next_job(seconds, explores=bool(open_)):
            return search, *planned
    return None


def _has_begun(room: Mapping[Search, float]) -> bool:
    return any(search.spent for search in room)
