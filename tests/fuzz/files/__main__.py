"""Runs the trials of one kind in a child process, under a memory cap and a time limit.

    PYTHONPATH=tests python -m fuzz.files models|texts|saved START:STOP [SEED ...]

It prints each fault, then how often each outcome came up. The exit status is 1 if there is a fault.
A kind is a module with `trial(random, folder, enter)`, which returns a few words on the outcome.
It calls `enter(stage)` to say what it is doing, and whatever it raises is a fault.
"""

import importlib
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path
from random import Random

MEMORY = 3 << 30
# Processor time for each stage. The clock on the wall is only for a process that waits for ever.
SECONDS, RUNNING_SECONDS, WAITING_SECONDS = 20, 2, 900
FAULT = "FAULT"


def work(trial, seeds, folder, pipe):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def enter(stage, if_it_dies=None):
        """`if_it_dies` is the outcome where a death is no fault of ours, as in an oracle."""
        signal.setitimer(signal.ITIMER_PROF, RUNNING_SECONDS if if_it_dies else SECONDS)
        signal.alarm(WAITING_SECONDS)
        pipe.send((stage, if_it_dies))

    for seed in seeds:
        enter("starting")
        try:
            outcome = trial(Random(seed), folder, enter)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [x for x in frames if "tensmith" in Path(x.filename).parts] or frames
            places = " < ".join(f"{Path(x.filename).name}:{x.lineno}" for x in ours[:-4:-1])
            outcome = f"{FAULT} {type(error).__name__} at {places}: {str(error)[:400]!r}"
        pipe.send(outcome)


def outcomes(trial, seeds, folder):
    """One for each seed. A child that dies is replaced."""
    done = 0
    while done < len(seeds):
        ours, theirs = multiprocessing.Pipe(duplex=False)
        arguments = (trial, seeds[done:], folder, theirs)
        child = multiprocessing.get_context("fork").Process(target=work, args=arguments)
        child.start()
        theirs.close()
        stage, if_it_dies = "starting", None
        while done < len(seeds):
            try:
                message = ours.recv()
            except EOFError:
                child.join()
                end = {-signal.SIGPROF: "out of time"}.get(child.exitcode, f"exit {child.exitcode}")
                message = if_it_dies or f"{FAULT} {end} while {stage}"
            if isinstance(message, tuple):
                stage, if_it_dies = message
                continue
            done += 1
            yield message
            if child.exitcode:
                break
        child.join()


def main(kind, *wanted):
    os.environ.update(OPENBLAS_NUM_THREADS="1", TENSMITH_NUM_THREADS="1", TENSMITH_CACHE_MB="0")
    warnings.simplefilter("ignore")
    trial = importlib.import_module(kind if "." in kind else f"fuzz.files.{kind}").trial
    ends = [[int(number) for number in each.split(":")] for each in wanted]
    seeds = [seed for each in ends for seed in (range(*each) if len(each) > 1 else each)]
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed, outcome in zip(seeds, outcomes(trial, seeds, Path(folder)), strict=True):
            if outcome.startswith(FAULT):
                print(f"{seed}: {outcome}", flush=True)
            counts[FAULT if outcome.startswith(FAULT) else outcome] += 1
    for outcome, count in counts.most_common():
        print(f"{count:6} {outcome}")
    return FAULT in counts


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
