"""The search for one kernel's schedule: what has been tried, what is best, and what to try next."""

from __future__ import annotations

import contextlib
import hashlib
import json
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from random import Random

from tensmith.autoschedule.mutation import mutated
from tensmith.autoschedule.replanning import replanned
from tensmith.autoschedule.wins import Choice
from tensmith.concurrency import cached_property
from tensmith.driver import records, wins
from tensmith.errors import Error
from tensmith.loops.expr import Dim, Expr
from tensmith.loops.passes.unroll import most_copies
from tensmith.loops.passes.work import instruction_count
from tensmith.loops.polynomial import as_index
from tensmith.loops.sizes import size_at
from tensmith.loops.stmt import Function, free_symbols
from tensmith.runtime import archive
from tensmith.schedule import Schedule
from tensmith.schedule.replay import replay
from tensmith.te.tensor import Weight
from tensmith.tuning.elsewhere import other_sizes, shares_as_well
from tensmith.tuning.jobs import LEAST_GAIN, Job, Outcome, Trial

# A win shows in so many processes. The first does not count for its size, because it was picked.
_PROCESSES = 3
_MOST_KEPT = 8
_MOST_IN_A_JOB = 32
_MOST_COPIES = 256
_MOST_WORK = 2
# The part of the proposals that start again from the scheduler. Most of those are not new.
_REPLANNED = 0.3
# So many mutations in a row that give nothing new mean that there is little left.
_MOST_MISSES = 200


@dataclass(eq=False)
class Candidate:
    schedule: Schedule
    function: Function
    # Each is from another process.
    trials: list[Trial] = field(default_factory=list)

    @property
    def speedup(self) -> float:
        return statistics.fmean(
            x.speedup for x in self.trials[1:] or self.trials or [Trial("timed", 1)]
        )

    @property
    def may_win(self) -> bool:
        return all(x.gains for x in self.trials)

    @property
    def has_won(self) -> bool:
        return self.may_win and len(self.trials) >= _PROCESSES

    @cached_property
    def digest(self) -> str:
        """Schedules that make the same loops are the same."""
        return hashlib.sha256(str(self.function).encode()).hexdigest()[:16]


class Search:
    """`blank` is a job with no candidates. With a `folder`, it goes on from where it last ended."""

    def __init__(self, choice: Choice, blank: Job, folder: Path | None) -> None:
        self.choice, self.key = choice, choice.key()
        self.automatic = Candidate(choice.schedule, choice.lower(choice.schedule))
        params = self.automatic.function.params
        weights = tuple(number for number, x in enumerate(params) if isinstance(x, Weight))
        function = self.automatic.function
        exprs = [*free_symbols(function.body), *(size for x in params for size in x.dims)]
        exprs += [requirement.condition for requirement in function.requirements]
        used = {size.name for expr in exprs for size in expr.variables}
        sizes = {name: size for name, size in blank.sizes.items() if name in used}
        others = other_sizes(choice, function, sizes)
        self.blank = replace(blank, weights=weights, sizes=sizes, other_sizes=others)
        self.kept: list[Candidate] = []
        self.verdicts = Counter[str]()
        self.problem: str | None = None
        self.is_exhausted = False
        # In this run: the seconds of its jobs, and how many candidates they took.
        self.spent, self._taken = 0.0, 0
        self._tried = {self.automatic.digest}
        self._seen: set[str] = set()
        self._running: set[Candidate] = set()
        self._stored: Candidate | None = None
        self._path = folder and folder / self.key
        self._conditions = [sorted(sizes.values()), blank.threads]
        self._resume()
        self._random = Random(f"{self.key} {len(self._tried)}")

    @property
    def best(self) -> Candidate | None:
        return max((x for x in self.kept if x.has_won), key=lambda x: x.speedup, default=None)

    def unconfirmed(self) -> list[Candidate]:
        """The few that may beat the best, and need more trials to show it."""
        bar = self.best.speedup * 1.005 if self.best else 0
        hopeful = [x for x in self.kept if x.may_win and not x.has_won]
        hopeful = [x for x in hopeful if x.speedup > bar or not x.trials]
        # Lucky newcomers must not keep one that is nearly through from its last trial.
        worthy = dict.fromkeys([*sorted(hopeful, key=lambda x: -len(x.trials))[:1], *hopeful[:2]])
        return [x for x in worthy if x not in self._running]

    def next_job(self, seconds: float, *, explores: bool) -> tuple[Job, list[Candidate]] | None:
        batch = self.unconfirmed()
        if explores:
            each = self.spent / self._taken if self._taken else 0.3
            room = min(max(round(seconds / each), 2), _MOST_IN_A_JOB) - len(batch)
            batch += [x for _, x in zip(range(room), self._novelties(), strict=False)]
        if not batch:
            return None
        writer = records.Writer()
        try:
            functions = [replace(x.function, notes=None) for x in (self.automatic, *batch)]
            document = writer.document(functions)
        except Error as error:
            self.problem = str(error)
            return None
        self._running.update(batch)
        data = b"".join(piece.data for piece in archive.pack([*writer.sections, document]))
        return replace(self.blank, functions=data, count=len(batch), seconds=seconds), batch

    def take(self, batch: Sequence[Candidate], outcome: Outcome) -> None:
        self._running.difference_update(batch)
        self._tried -= {x.digest for x in batch[len(outcome.trials) :] if x not in self.kept}
        self.spent += outcome.seconds
        self._taken += len(outcome.trials)
        self.problem = self.problem or outcome.problem
        for candidate, trial in zip(batch, outcome.trials, strict=False):
            self.verdicts[trial.verdict] += not candidate.trials
            candidate.trials.append(trial)
        known = dict.fromkeys([*self.kept, *batch[: len(outcome.trials)]])
        sound = [x for x in known if all(trial.verdict == "timed" for trial in x.trials)]
        sound.sort(key=lambda x: -x.speedup)
        leaders = [x for x in sound if x.speedup > 1][:_MOST_KEPT]
        leaders += [x for x in sound if x.may_win and len(x.trials) != 1][:_MOST_KEPT]
        self.kept = [x for x in sound if x in leaders or x.has_won or x is self._stored]
        self._save()

    def _novelties(self) -> Iterator[Candidate]:
        sizes: dict[Expr, Expr] = {Dim(name): as_index(n) for name, n in self.blank.sizes.items()}
        parents = [*(x for x in self.kept[:4] if x.speedup >= LEAST_GAIN), self.automatic]
        weights = [*(0.5**rank for rank in range(len(parents) - 1)), 0.3]
        misses, target = 0, self.blank.machine.target(self.blank.backend)
        while (misses := misses + 1) < _MOST_MISSES:
            (parent,) = self._random.choices(parents, weights)
            make = partial(mutated, parent.schedule, target, sizes, self._random)
            if self._random.random() < _REPLANNED:
                make = partial(replanned, self.choice, target, self._random)
            if (child := self._candidate(make)) and child.digest not in self._tried:
                self._tried.add(child.digest)
                if self._is_plausible(child.function):
                    misses = 0
                    yield child
        self.is_exhausted = True

    def _is_plausible(self, function: Function) -> bool:
        """Not if it is far longer to compile, repeats much of its work, or would idle cores."""
        if not shares_as_well(function, self.automatic.function, self.blank):
            return False
        ours, theirs = (
            (most_copies(body), size_at(instruction_count(body), self.blank.sizes).high)
            for body in (function.body, self.automatic.function.body)
        )
        return ours[0] <= max(2 * theirs[0], _MOST_COPIES) and ours[1] <= _MOST_WORK * theirs[1]

    def _candidate(self, make: Callable[[], Schedule]) -> Candidate | None:
        """None if it is refused, or if these very steps have been seen in this run."""
        try:
            schedule = make()
            if (text := json.dumps(schedule.trace.steps)) in self._seen:
                return None
            self._seen.add(text)
            return Candidate(schedule, self.choice.lower(schedule))
        except Exception as error:
            # A refusal is no crash, but a fault in the compiler is, and must not end the search.
            self.verdicts["crashed"] += not isinstance(error, Error)
            return None

    def _resume(self) -> None:
        """Trials under other sizes or threads do not count, but their leaders are tried again."""
        if self._path is None:
            return
        # What another version wrote may fail in any way, and then the search starts afresh.
        state = wins.read(self._path.with_suffix(".search"))
        stored = wins.read(self._path.with_suffix(wins.WIN_SUFFIX))
        with contextlib.suppress(Exception):
            conditions, tried, kept = state
            is_same = conditions == self._conditions
            for steps, trials in kept:
                self._keep(steps, [Trial(*trial) for trial in trials if is_same])
            self._tried.update(tried if is_same else ())
        with contextlib.suppress(Exception):
            self._stored = self._keep(stored, [])

    def _keep(self, steps: Sequence[Sequence[object]], trials: list[Trial]) -> Candidate | None:
        schedule = replay(steps, self.choice.schedule.outputs)
        candidate = Candidate(schedule, self.choice.lower(schedule), trials)
        if candidate.digest not in self._tried:
            self._tried.add(candidate.digest)
            self.kept.append(candidate)
        return next((x for x in self.kept if x.digest == candidate.digest), None)

    def _save(self) -> None:
        if self._path is None:
            return
        path = self._path.with_suffix(wins.WIN_SUFFIX)
        if best := self.best:
            wins.write(path, best.schedule.trace.steps)
        elif self._stored and not self._stored.may_win:
            path.unlink(missing_ok=True)
        kept = [(x.schedule.trace.steps, x.trials) for x in self.kept]
        tried = self._tried - {x.digest for x in self._running}
        wins.write(self._path.with_suffix(".search"), (self._conditions, sorted(tried), kept))

    def win(self) -> str | None:
        """The steps that a compile should use now, in JSON."""
        stands = self._stored if self._stored and self._stored.may_win else None
        return json.dumps(x.schedule.trace.steps) if (x := self.best or stands) else None
