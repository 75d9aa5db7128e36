"""Schedules that the scheduler would have chosen if its estimates were a little wrong.

They differ as no small edit does: in which axis runs along the lanes, or in every block at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from random import Random

from tensmith.autoschedule import choose_primitives, with_layouts_of
from tensmith.autoschedule.plan import Plan
from tensmith.autoschedule.wins import Choice
from tensmith.schedule import Schedule
from tensmith.target import Target

# The standard deviation of the logarithm of an estimate's error.
_DOUBT = 0.6
_CACHE_FACTORS = (1 / 4, 1 / 2, 1, 1, 1, 2, 4)


@dataclass(frozen=True)
class _Misjudged(Target):
    cache_factors: tuple[float, ...] = ()

    def cache_bytes(self, level: int) -> int:
        return int(super().cache_bytes(level) * self.cache_factors[level - 1])


def replanned(choice: Choice, target: Target, random: Random) -> Schedule:
    def pick(plans: Sequence[Plan]) -> Plan:
        return min(plans, key=lambda plan: plan.cycles * random.lognormvariate(0, _DOUBT))

    settings = {field.name: getattr(target, field.name) for field in fields(target)}
    misjudged = _Misjudged(**settings, cache_factors=tuple(random.choices(_CACHE_FACTORS, k=2)))
    schedule = with_layouts_of(choice.schedule)
    choose_primitives(schedule, misjudged, single=choice.single, pick=pick)
    return schedule
