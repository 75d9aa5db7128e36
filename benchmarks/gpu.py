"""Times Tensmith on an NVIDIA GPU beside PyTorch's eager mode and Inductor, and says which of its
goals it meets. Weights are seeded, and nothing is downloaded. A result is timed only once it agrees
with eager mode's.
"""

import argparse
import statistics
import sys
import time
import traceback
import warnings
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from tensmith.driver.torch_backend import FallbackWarning

ENGINES = ("eager", "inductor", "tensmith")
ROUNDS, ROUND_SECONDS = 7, 0.05
TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 2e-2}
ROW = "{:28}{:>10}{:>10}{:>10}  {}"


class Layer(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.first, self.second = nn.LayerNorm(width, 1e-12), nn.LayerNorm(width, 1e-12)

    def forward(self, x):
        parts = (f(x).unflatten(-1, (self.heads, -1)) for f in (self.query, self.key, self.value))
        attended = F.scaled_dot_product_attention(*(part.transpose(1, 2) for part in parts))
        x = self.first(x + self.out(attended.transpose(1, 2).flatten(2)))
        return self.second(x + self.down(F.gelu(self.up(x))))


class Bert(nn.Module):
    """The encoder of BERT base."""

    def __init__(self, layers=12, width=768, heads=12, vocabulary=30522):
        super().__init__()
        self.words, self.places = nn.Embedding(vocabulary, width), nn.Embedding(512, width)
        self.norm = nn.LayerNorm(width, 1e-12)
        self.layers = nn.Sequential(*(Layer(width, heads) for _ in range(layers)))

    def forward(self, tokens):
        return self.layers(self.norm(self.words(tokens) + self.places.weight[: tokens.shape[1]]))


@dataclass(frozen=True)
class Case:
    name: str
    goal: str
    function: object
    inputs: list


def cases(device, shrink=1):
    """Rows are far larger than any cache. `shrink` divides the sizes, to try the command out."""

    def random(*shape, dtype=torch.float32):
        return torch.randn([size // shrink for size in shape], device=device, dtype=dtype)

    def layer_norm(x, weight, bias):
        return F.layer_norm(x, weight.shape, weight, bias)

    def rms_norm(x, weight):
        return F.rms_norm(x, weight.shape, weight, 1e-6)

    x, row = random(16384, 4096), random(4096)
    yield Case("x * y + x, relu", "bandwidth", lambda x, y: (x * y + x).relu(), [x, x.flip(0)])
    yield Case("bias and GELU", "bandwidth", lambda x, bias: F.gelu(x + bias), [x, row])
    yield Case("softmax", "bandwidth", lambda x: x.softmax(-1), [x])
    yield Case("layer norm", "bandwidth", layer_norm, [x, row, row.flip(0)])
    yield Case("RMS norm, bfloat16", "bandwidth", rms_norm, [x.bfloat16(), row.bfloat16()])
    for size in (4096, 8192):
        pair = [random(size, size, dtype=torch.bfloat16) for _ in "ab"]
        yield Case(f"matmul {size}, bfloat16", "cublas", lambda a, b: a @ b, pair)
    model = Bert() if shrink == 1 else Bert(1, 32, 2, 128)
    tokens = torch.randint(128, (1, max(128 // shrink, 8)), device=device)
    yield Case("BERT, 1 x 128 tokens", "eager", model.to(device).eval(), [tokens])


def seconds_of(runs, wait):
    """For each, the median of its rounds, which take turns. The GPU is waited for once a round."""

    def timed(run, count):
        wait()
        start = time.perf_counter()
        for _ in range(count):
            run()
        wait()
        return (time.perf_counter() - start) / count

    counts = [max(int(ROUND_SECONDS / timed(run, 3)), 1) for run in runs]
    rounds = [list(map(timed, runs, counts)) for _ in range(ROUNDS)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def verdict(case, seconds, result, bandwidth):
    """Whether the goal is met, and the figures that say so."""
    ours = seconds["tensmith"]
    if case.goal == "bandwidth":
        share = sum(x.nbytes for x in (*case.inputs, result)) / ours / bandwidth
        ratio = seconds["inductor"] / ours
        return (
            share >= 0.85 and ratio >= 1,
            f"{share:.0%} of a copy (85%), {ratio:.2f}x Inductor (1x)",
        )
    ratio = seconds["eager"] / ours
    if case.goal == "cublas":
        return ratio >= 0.6, f"{ratio:.0%} of cuBLAS (60%)"
    return ratio >= 2, f"{ratio:.2f}x eager (2x)"


def checked(case, backend, expected):
    function = torch.compile(case.function, backend=backend, dynamic=False)
    error = (function(*case.inputs) - expected).float().norm() / expected.float().norm()
    if not error <= TOLERANCES[expected.dtype]:
        raise AssertionError(f"{case.name}: {backend} is off by {error:.1e}")
    return function


@torch.no_grad()
def measure(device, wait, shrink=1, backends=ENGINES[1:]):
    """Prints the table. Returns how many goals were missed, and the cases that failed."""
    torch.manual_seed(0)
    source = torch.randn((1 << 26) // shrink**2, device=device)
    target = torch.empty_like(source)
    bandwidth = 2 * source.nbytes / seconds_of([lambda: target.copy_(source)], wait)[0]
    print(f"A copy moves {bandwidth / 1e9:.0f} GB/s. Times are in microseconds, goals in brackets.")
    print(ROW.format("", *ENGINES, ""))
    missed, failed = 0, []
    for case in cases(device, shrink):
        torch.compiler.reset()
        expected = case.function(*case.inputs)
        try:
            compiled = [checked(case, backend, expected) for backend in backends]
        except Exception:
            traceback.print_exc()
            failed.append(case.name)
            continue
        runs = [lambda f=f, case=case: f(*case.inputs) for f in (case.function, *compiled)]
        seconds = dict(zip(ENGINES, seconds_of(runs, wait), strict=True))
        is_met, figures = verdict(case, seconds, expected, bandwidth)
        missed += not is_met
        times = (f"{1e6 * each:.1f}" for each in seconds.values())
        print(
            ROW.format(case.name, *times, f"{'met' if is_met else 'MISSED'}: {figures}"), flush=True
        )
    return missed, failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only check that there is a GPU")
    is_check = parser.parse_args().check
    if not torch.cuda.is_available():
        return "This benchmark needs an NVIDIA GPU, and a build of PyTorch for CUDA."
    if is_check:
        return 0
    # An operator that ran in PyTorch would be timed as ours.
    warnings.simplefilter("error", FallbackWarning)
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}. The goals are for an H100."
    )
    missed, failed = measure("cuda", torch.cuda.synchronize)
    print(f"Goals missed: {missed}")
    return f"Not timed, for the errors above: {'; '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
