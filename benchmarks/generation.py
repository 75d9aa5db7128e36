"""Times greedy generation with distilgpt2 beside ONNX Runtime, after a prompt of some length.

python -m benchmarks.generation [--context 900] [--threads N] [--model distilgpt2-cached.onnx]
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import tensmith as ts
from benchmarks.engines import onnxruntime_session
from benchmarks.worker import new_process
from tensmith.driver.profiling.limits import measure_bandwidth
from tensmith.runtime.threads import thread_count

# Long enough for the last engine's threads to stop spinning.
SETTLE_SECONDS = 0.3
_rewind = _step = None


def _cache_names(path):
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    pairs = zip(graph.input[1:], graph.output[1:], strict=True)
    return {past.name: present.name for past, present in pairs}


def tensmith(path, prompt, threads):
    """Gives a function that goes back to the prompt's end, and one from a token to the logits."""
    model = ts.compile(path, state=_cache_names(path), threads=threads)
    model(prompt)
    start = model.state
    return lambda: model.reset(start, room=1024), model


def onnxruntime(path, prompt, threads):
    session, names = onnxruntime_session(path, threads), list(_cache_names(path))
    _, heads, _, width = session.get_inputs()[1].shape
    cache = dict.fromkeys(names, np.zeros((1, heads, 0, width), np.float32))

    def step(ids):
        logits, *present = session.run(None, {"input_ids": ids, **cache})
        cache.update(zip(names, present, strict=True))
        return logits

    step(prompt)
    start = dict(cache)
    return lambda: cache.update(start), step


def _prepare(engine, *arguments):
    global _rewind, _step
    _rewind, _step = engine(*arguments)


def _generate(token, count):
    """The tokens, and the seconds that each took."""
    _rewind()
    tokens, times = [], []
    for _ in range(count):
        start = time.perf_counter()
        token = int(_step(np.array([[token]])).argmax())
        times.append(time.perf_counter() - start)
        tokens.append(token)
    return tokens, times


def _bytes_per_token(path, context):
    """Each weight but the table of positions, and the whole cache, are read once."""
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    weights = sum(np.prod(x.dims) for x in graph.initializer if "wpe" not in x.name)
    shapes = (
        [size.dim_value or context for size in x.type.tensor_type.shape.dim]
        for x in graph.input[1:]
    )
    return 4 * int(weights + sum(map(np.prod, shapes)))


def _export(path):
    from examples.generate import export

    export(path)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generation", description=__doc__)
    parser.add_argument("--model", type=Path, help="an export from examples/generate.py")
    parser.add_argument("--context", type=int, default=900)
    parser.add_argument("--tokens", type=int, default=32, help="to generate in each turn")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine gets")
    parser.add_argument("--threads", type=int, default=thread_count(None))
    options = parser.parse_args()
    *prompt, last = np.random.default_rng(0).integers(0, 50257, options.context + 1)

    with ExitStack() as stack:
        path = options.model or Path(stack.enter_context(tempfile.TemporaryDirectory()), "m.onnx")
        if not options.model:
            with new_process() as process:
                process.submit(_export, path).result()
        processes = {x: stack.enter_context(new_process()) for x in (tensmith, onnxruntime)}
        for engine, process in processes.items():
            process.submit(_prepare, engine, path, np.array([prompt]), options.threads).result()
        size = _bytes_per_token(path, options.context + options.tokens // 2)
        times, texts, bandwidths = {engine: [] for engine in processes}, set(), []
        for _ in range(options.rounds):
            time.sleep(SETTLE_SECONDS)
            bandwidths.append(measure_bandwidth(size, options.threads))
            for engine, process in processes.items():
                time.sleep(SETTLE_SECONDS)
                tokens, seconds = process.submit(_generate, last, options.tokens).result()
                texts.add(tuple(tokens))
                times[engine] += seconds
    if len(texts) > 1:
        sys.exit(f"the engines disagree: {texts}")

    bandwidth, ours = statistics.median(bandwidths), statistics.median(times[tensmith])
    print(
        f"{ts.Target().llvm_cpu}, {options.threads} threads, {options.context} tokens of context."
    )
    print(f"A token reads {size / 1e6:.0f} MB, and a bare loop reads {bandwidth / 1e9:.1f} GB/s.")
    print(f"{'engine':13}{'tokens/s':>9}{'ratio':>8}{'of bandwidth':>14}")
    for engine, each in zip(times, map(statistics.median, times.values()), strict=True):
        share = size / each / bandwidth
        print(f"{engine.__name__:13}{1 / each:9.1f}{each / ours:7.2f}x{share:14.0%}")


if __name__ == "__main__":
    main()
