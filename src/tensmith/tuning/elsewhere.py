"""A win serves every size and thread count, so it must hold up beyond those that it is timed at."""

from __future__ import annotations

import os
from collections.abc import Mapping

from tensmith.autoschedule.wins import Choice
from tensmith.loops.passes.work import instruction_count
from tensmith.loops.sizes import size_at
from tensmith.loops.stmt import For, Function, Stmt, map_children
from tensmith.tuning.jobs import Job

Sizes = Mapping[str, int]

# A size grows by the most of these that keeps a call short, or within a few times its work.
_GROWTHS = (2, 4, 16, 64)
_FEW_INSTRUCTIONS, _MOST_WORK = 30_000_000, 5
_LEAST_SHARING = 0.8


def other_sizes(choice: Choice, function: Function, sizes: Sizes) -> tuple[Sizes, ...]:
    """Each size in turn is much smaller, and much larger; and odd, so that loops have tails."""
    most = max(_MOST_WORK * _work(function.body, sizes), _FEW_INSTRUCTIONS)
    found = []
    for name, size in sizes.items():
        least, *larger = ({**sizes, name: growth * max(size, 1) + 1} for growth in _GROWTHS)
        found.append([least, *(x for x in larger if _work(function.body, x) <= most)][-1])
        # A size of 1 may have loops of its own.
        found += [{**sizes, name: max(size // 8 | 1, 3)}] * (size > 3)
    return tuple(x for x in found if choice.single is None or size_at(choice.single, x).high == 1)


def shares_as_well(function: Function, automatic: Function, job: Job) -> bool:
    """Whether it could keep about as many cores busy. Timing on fewer threads does not tell."""
    cores = os.cpu_count() or 1

    def busy(body: Stmt, sizes: Sizes) -> float:
        return min(_work(body, sizes) / _work(_one_task(body), sizes), cores)

    return job.threads >= cores or all(
        busy(function.body, sizes) >= _LEAST_SHARING * busy(automatic.body, sizes)
        for sizes in (job.sizes, *job.other_sizes)
    )


def _work(body: Stmt, sizes: Sizes) -> float:
    return max(size_at(instruction_count(body), sizes).high, 1)


def _one_task(part: Stmt) -> Stmt:
    """With only one step of each parallel loop."""
    if isinstance(part, For) and part.kind == "parallel":
        return _one_task(part.body)
    return map_children(part, _one_task)
