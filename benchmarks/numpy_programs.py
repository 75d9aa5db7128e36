"""Times `ts.jit` on three float64 programs beside NumPy, JAX and hand-written Numba loops.

    python -m benchmarks.numpy_programs [heat nbody kmeans calls] [--threads N]

Each engine runs in a process of its own on the same cores, and is checked against NumPy.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import timeit

import numpy as np

import tensmith as ts

SOFTENING = 1e-3


def heat(u, steps, rate):
    def step(_, u):
        u[1:-1, 1:-1] += rate * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        )
        return u

    return (ts.fori_loop(0, steps, step, u),)


def nbody(position, velocity, mass, dt):
    gap = position[None, :, :] - position[:, None, :]
    squared = (gap * gap).sum(-1) + SOFTENING
    pull = mass / (squared * np.sqrt(squared))
    velocity = velocity + dt * (gap * pull[:, :, None]).sum(1)
    return position + dt * velocity, velocity


def kmeans(points, centres):
    labels = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(-1).argmin(1)
    sums = np.zeros(centres.shape)
    np.add.at(sums, labels, points)
    counts = np.bincount(labels, minlength=len(centres))
    return sums / np.maximum(counts, 1)[:, None], labels


PROGRAMS = {"heat": heat, "nbody": nbody, "kmeans": kmeans}


def arguments(name):
    normal = np.random.default_rng(0).standard_normal
    if name == "heat":
        return normal((512, 512)), 100, 0.2
    if name == "nbody":
        return normal((2048, 3)), normal((2048, 3)), abs(normal(2048)), 0.01
    return normal((100_000, 8)), normal((32, 8))


def with_jax(name):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def heat(u, steps, rate):
        def step(_, u):
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
            # Padding the change is faster in XLA than u.at[1:-1, 1:-1].add.
            return u + jnp.pad(rate * (around - 4 * u[1:-1, 1:-1]), 1)

        return (jax.lax.fori_loop(0, steps, step, u),)

    def nbody(position, velocity, mass, dt):
        gap = position[None, :, :] - position[:, None, :]
        squared = (gap * gap).sum(-1) + SOFTENING
        pull = mass / (squared * jnp.sqrt(squared))
        velocity = velocity + dt * (gap * pull[:, :, None]).sum(1)
        return position + dt * velocity, velocity

    def kmeans(points, centres):
        labels = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(-1).argmin(1)
        sums = jnp.zeros(centres.shape).at[labels].add(points)
        counts = jnp.bincount(labels, length=len(centres))
        return sums / jnp.maximum(counts, 1)[:, None], labels

    compiled = jax.jit({"heat": heat, "nbody": nbody, "kmeans": kmeans}[name])
    given = jax.device_put(arguments(name))
    return lambda: jax.block_until_ready(compiled(*given))


def with_numba(name):
    import numba

    def heat(u, steps, rate):
        u, v = u.copy(), u.copy()
        for _ in range(steps):
            for i in numba.prange(1, u.shape[0] - 1):
                for j in range(1, u.shape[1] - 1):
                    around = u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1]
                    v[i, j] = u[i, j] + rate * (around - 4 * u[i, j])
            u, v = v, u
        return (u,)

    def nbody(position, velocity, mass, dt):
        x, y, z = position[:, 0].copy(), position[:, 1].copy(), position[:, 2].copy()
        velocity = velocity.copy()
        for i in numba.prange(len(mass)):
            ax = ay = az = 0.0
            for j in range(len(mass)):
                dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
                squared = dx * dx + dy * dy + dz * dz + SOFTENING
                pull = mass[j] / (squared * np.sqrt(squared))
                ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
            velocity[i, 0] += dt * ax
            velocity[i, 1] += dt * ay
            velocity[i, 2] += dt * az
        return position + dt * velocity, velocity

    def kmeans(points, centres):
        labels = np.empty(len(points), np.int64)
        for i in numba.prange(len(points)):
            best, label = 1e300, 0
            for c in range(len(centres)):
                distance = 0.0
                for d in range(points.shape[1]):
                    distance += (points[i, d] - centres[c, d]) ** 2
                if distance < best:
                    best, label = distance, c
            labels[i] = label
        sums, counts = np.zeros(centres.shape), np.zeros((len(centres), 1))
        for i in range(len(points)):
            counts[labels[i], 0] += 1
            for d in range(points.shape[1]):
                sums[labels[i], d] += points[i, d]
        return sums / np.maximum(counts, 1), labels

    function = {"heat": heat, "nbody": nbody, "kmeans": kmeans}[name]
    compiled = numba.njit(function, parallel=True, fastmath=True, error_model="numpy")
    given = arguments(name)
    return lambda: compiled(*given)


def with_tensmith(name):
    compiled, given = ts.jit(PROGRAMS[name]), arguments(name)
    return lambda: compiled(*given)


def with_numpy(name):
    given = arguments(name)
    return lambda: PROGRAMS[name](*given)


ENGINES = {"tensmith": with_tensmith, "numpy": with_numpy, "jax": with_jax, "numba": with_numba}


def measure(engine, name):
    """Seconds for the first call, and the median of the later ones."""
    run, start = ENGINES[engine](name), time.perf_counter()
    results = run()
    first, times = time.perf_counter() - start, []
    for got, want in zip(results, with_numpy(name)(), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-9)
    while len(times) < 3 or sum(times) < 0.6:
        times.append(timeit.timeit(run, number=1))
    return first, float(np.median(times))


def rms_norm(x, w):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-6) * w


def time_calls():
    """Each figure is the whole call, kernel included, so it bounds the overhead."""
    x, y, rows = np.ones(16, "f4"), np.ones(1024, "f4"), np.ones((4, 256), "f4")
    cases = {
        "x + y, 16 floats": (lambda x, y: x + y, x, x + 1),
        "x + y, 1,024 floats": (lambda x, y: x + y, y, y + 1),
        "a * x + y, 1,024 floats": (lambda a, x, y: a * x + y, 0.5, y, y + 1),
        "rms_norm, 1 x 16": (rms_norm, x, x + 1),
        "rms_norm, 4 x 256": (rms_norm, rows, rows[0]),
        "x[x > 0], 16 floats": (lambda x: x[x > 0], x),
    }

    def nanoseconds(function, *args):
        names = {f"a{number}": value for number, value in enumerate(args)}
        timer = timeit.Timer(f"f({', '.join(names)})", globals={"f": function, **names})
        return f"{min(timer.repeat(15, 5000)) / 5000 * 1e9:10.0f}"

    print(f"{'ns for a call':26}{'ts.jit':>10}{'ts.Module':>10}{'numpy':>10}")
    for title, (function, *args) in cases.items():
        compiled = ts.jit(function)
        each = (compiled, compiled.module_for(*args), function)
        print(f"{title:26}" + "".join(nanoseconds(f, *args) for f in each))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*PROGRAMS, "calls"])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--engines", nargs="+", default=list(ENGINES), choices=ENGINES)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = [name for name in options.names if name != "calls"]
    if options.worker:
        print(json.dumps([measure(options.engines[0], name) for name in names]))
        return
    # Every engine takes its number of threads from the cores that it may run on.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    os.environ["TENSMITH_CACHE_MB"] = "0"
    if names:
        print(f"{'ms (first call, s)':20}" + "".join(f"{name:>18}" for name in names))
    for engine in options.engines if names else ():
        command = [sys.executable, "-m", __spec__.name, *names, "--worker", "--engines", engine]
        times = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        print(f"{engine:20}" + "".join(f"{f'{x * 1e3:.2f} ({s:.2f})':>18}" for s, x in times))
    if "calls" in options.names:
        time_calls()


if __name__ == "__main__":
    main()
