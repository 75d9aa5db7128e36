"""Times `torch.compile` on Hugging Face models: each back end in its own process, in turn, once
its result agrees with eager mode's. "cold" runs from `torch.compile` to the first result.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import wait
from contextlib import ExitStack
from functools import cache

from benchmarks.worker import Worker, new_process, relative_error

MODELS = {
    "bert": ("AutoModel", "google-bert/bert-base-uncased"),
    "vit": ("AutoModelForImageClassification", "google/vit-base-patch16-224"),
    "gpt2": ("AutoModelForCausalLM", "openai-community/gpt2"),
    "resnet50": ("AutoModelForImageClassification", "microsoft/resnet-50"),
}
TOLERANCE = 1e-4
# Long enough for the last engine's threads to stop spinning.
SETTLE_SECONDS = 0.2
ROW = "{:10}{:17}{:>9}{:>8}{:>9}{:>9}"


@cache
def load(name):
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kind, repository = MODELS[name]
    model = getattr(transformers, kind).from_pretrained(repository).eval()
    # Some weights would otherwise stay mapped from their file, wherever they happen to lie in it.
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.clone()
    return model


def inputs(name, batch=1, length=128):
    import torch

    generator = torch.Generator().manual_seed(0)
    if name in ("vit", "resnet50"):
        return {"pixel_values": torch.randn(batch, 3, 224, 224, generator=generator)}
    tokens = torch.randint(30000, (batch, length), generator=generator)
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}


def _preload(name):
    load(name)


def _engine(name, threads, **how):
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    model, given = torch.compile(load(name), **how) if how else load(name), inputs(name)
    return lambda: model(**given)[0].numpy()


def eager(name, threads):
    return _engine(name, threads)


def tensmith(name, threads):
    return _engine(name, threads, backend="tensmith")


def inductor(name, threads):
    return _engine(name, threads, backend="inductor")


def tensmith_frozen(name, threads):
    return _engine(name, threads, backend="tensmith", options={"freeze": True})


def inductor_frozen(name, threads):
    # Dynamo reads this too, so it cannot be one of the options.
    from torch._inductor import config

    config.freezing = True
    return inductor(name, threads)


ENGINES = {f.__name__: f for f in (tensmith, eager, inductor, tensmith_frozen, inductor_frozen)}


def race(name, options):
    """Each engine's time for a call, over the first one's."""
    with ExitStack() as stack:
        engines = dict.fromkeys([*options.engines, "eager"])
        processes = {engine: stack.enter_context(new_process()) for engine in engines}
        wait([process.submit(_preload, name) for process in processes.values()])
        workers = {
            engine: Worker(process, ENGINES[engine], name, options.threads)
            for engine, process in processes.items()
        }
        expected, errors = workers["eager"].result, {}
        for engine, worker in workers.items():
            errors[engine] = relative_error(worker.result, expected)
            if not (worker.result.shape == expected.shape and errors[engine] <= TOLERANCE):
                sys.exit(f"{name}: {engine} has a relative error of {errors[engine]:.1e}")
        for _ in range(options.rounds):
            for worker in workers.values():
                time.sleep(SETTLE_SECONDS)
                worker.time(options.seconds)

    times = {engine: statistics.median(worker.times) for engine, worker in workers.items()}
    ratios = {engine: each / times[options.engines[0]] for engine, each in times.items()}
    for engine, worker in workers.items():
        figures = f"{1e3 * times[engine]:.1f}", f"{ratios[engine]:.2f}x", f"{worker.cold:.1f}"
        print(ROW.format(name, engine, *figures, f"{errors[engine]:.0e}"), flush=True)
    return ratios


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.torch_models", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine gets")
    parser.add_argument("--seconds", type=float, default=0.6, help="the length of a turn")
    parser.add_argument("--warm", action="store_true", help="let Inductor use its usual cache")
    options = parser.parse_args()

    print(f"{options.threads} threads. A ratio over 1 favours {options.engines[0]}.")
    print(ROW.format("model", "engine", "ms", "ratio", "cold s", "error"))
    races = []
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            if not options.warm:
                os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
            races.append(race(name, options))
    for engine in races[0]:
        mean = statistics.geometric_mean(ratios[engine] for ratios in races)
        print(ROW.format("geomean", engine, "", f"{mean:.2f}x", "", ""))


if __name__ == "__main__":
    main()
