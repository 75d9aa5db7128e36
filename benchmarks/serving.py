"""Times MiniLM as a server would use it: for many clients at once, and on a crowded machine.

python -m benchmarks.serving [clients] [crowded] [--clients N] [--seconds S]
"""

import argparse
import itertools
import multiprocessing
import os
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np

from benchmarks.worker import new_process, suspended
from benchmarks.workloads import minilm

ROUNDS, REQUESTS, SHORTEST, LONGEST = 3, 256, 8, 512
# A library and its threads for one request, where 0 is its default.
ENGINES = [("tensmith", 0), ("onnxruntime", 0), ("onnxruntime", 1)]

_session = None


def _open(engine, threads, model):
    global _session
    os.environ["TENSMITH_CACHE_MB"] = "0"
    library = __import__(engine)
    options = library.SessionOptions()
    options.intra_op_num_threads = threads
    _session = library.InferenceSession(model, options)
    return os.getpid()


def _answer(request):
    return _session.run(None, request)[0]


def _serve(requests, clients, seconds):
    """Each client waits for an answer before it asks again. Gives the rate and every latency."""
    queue, start = itertools.cycle(requests), time.perf_counter()

    def client(_):
        latencies = []
        while (asked := time.perf_counter()) < start + seconds:
            _answer(next(queue))
            latencies.append(time.perf_counter() - asked)
        return latencies

    with ThreadPoolExecutor(clients) as threads:
        latencies = [x for own in threads.map(client, range(clients)) for x in own]
    return len(latencies) / (time.perf_counter() - start), latencies


class Server:
    def __init__(self, stack, engine, threads, model):
        self.name = engine + f", {threads} thread" * bool(threads)
        self.submit = stack.enter_context(new_process()).submit
        self.pid = self.submit(_open, engine, threads, model).result()


def many_clients(servers, options):
    lengths = np.geomspace(SHORTEST, LONGEST, REQUESTS).round().astype(int)
    requests = [minilm(None, 1, n).inputs for n in np.random.default_rng(0).permutation(lengths)]
    for request in requests[:8]:
        ours, *others = (server.submit(_answer, request).result() for server in servers)
        assert all(np.linalg.norm(ours - x) < 1e-4 * np.linalg.norm(x) for x in others)
    rates, latencies = defaultdict(list), defaultdict(list)
    for _, server in itertools.product(range(ROUNDS), servers):
        with suspended([other for other in servers if other is not server]):
            rate, times = server.submit(_serve, requests, options.clients, options.seconds).result()
        rates[server].append(rate)
        latencies[server] += times
    print(f"{options.clients} clients, {SHORTEST} to {LONGEST} tokens")
    for server in servers:
        median, tail = 1e3 * np.percentile(latencies[server], [50, 99])
        rate = f"{np.mean(rates[server]):6.1f} requests/s"
        print(f"  {server.name:24}{rate}, median {median:5.1f} ms, 99th percentile {tail:5.1f} ms")


def _spin():
    while True:
        pass


@contextmanager
def _spinning(count):
    processes = [multiprocessing.Process(target=_spin, daemon=True) for _ in range(count)]
    for process in processes:
        process.start()
    yield
    for process in processes:
        process.kill()


def crowded(stack, model, options):
    """Fair shares of the cores would slow a call by the number of busy threads to each."""
    cores, requests = len(os.sched_getaffinity(0)), [minilm(None).inputs]
    for engine in ("tensmith", "onnxruntime"):
        servers = [Server(stack, engine, 0, model) for _ in range(4)]

        def seconds_per_call(busy):
            runs = [server.submit(_serve, requests, 1, options.seconds) for server in busy]
            return len(busy) / sum(run.result()[0] for run in runs)

        seconds_per_call(servers)
        alone = seconds_per_call(servers[:1])
        print(f"{engine} alone takes {1e3 * alone:.1f} ms")
        for times in (2, 4):
            with _spinning((times - 1) * cores):
                beside = seconds_per_call(servers[:1]) / alone
            copies = seconds_per_call(servers[:times]) / alone
            slower = f"{beside:.1f}x beside busy loops, {copies:.1f}x beside copies of itself"
            print(f"  {times} busy threads to a core: {slower}")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("parts", nargs="*", default=["clients", "crowded"])
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=4)
    options, model = parser.parse_args(), str(minilm(None).model)
    with ExitStack() as stack:
        if "clients" in options.parts:
            many_clients([Server(stack, *engine, model) for engine in ENGINES], options)
        if "crowded" in options.parts:
            crowded(stack, model, options)


if __name__ == "__main__":
    main()
