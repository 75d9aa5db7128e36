"""Times a model whose layers alternate between our code and PyTorch's, with our loops on
PyTorch's OpenMP threads (as `torch.compile` runs them) and on our own pool.
"""

import statistics
import time

import numpy as np

from benchmarks.worker import Worker, new_process
from tensmith.runtime.threads import thread_count


def _model(threads):
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    ours, theirs = ([torch.nn.Linear(512, 512) for _ in range(8)] for _ in range(2))
    uncompiled = torch.compiler.disable(lambda layer, x: layer(x))

    def block(first, second, x):
        return x + uncompiled(second, first(x).relu())

    def run(block, x):
        for pair in zip(ours, theirs, strict=True):
            x = block(*pair, x)
        return x.numpy()

    return run, block, torch.randn(128, 512)


def eager(_, threads):
    run, block, x = _model(threads)
    return lambda: run(block, x)


def shared_threads(_, threads):
    import torch

    run, block, x = _model(threads)
    fast = torch.compile(block, backend="tensmith")
    return lambda: run(fast, x)


def separate_threads(_, threads):
    from tensmith.driver import torch_call

    torch_call.openmp_team = lambda: None
    return shared_threads(_, threads)


def main():
    threads = thread_count(None)
    with new_process() as first, new_process() as second, new_process() as third:
        engines = {first: eager, second: shared_threads, third: separate_threads}
        workers = [Worker(process, engine, None, threads) for process, engine in engines.items()]
        for worker in workers:
            np.testing.assert_allclose(worker.result, workers[0].result, atol=1e-4)
        for worker in workers * 3:
            time.sleep(0.2)
            worker.time(0.3)
    for worker in workers:
        print(f"{worker.name:18}{1e3 * statistics.median(worker.times):6.1f} ms")


if __name__ == "__main__":
    main()
