"""Shows how well each model's loops would share out among many cores. Nothing is timed.

python -m benchmarks.pieces [--cores N] [--models FOLDER] [WORKLOAD ...]

A loop of n equal steps keeps the cores for ceil(n / cores) steps, and work outside a parallel loop
keeps them all waiting. Work is counted in instructions.
"""

import argparse
from pathlib import Path

import tensmith as ts
from benchmarks.workloads import groups
from tensmith.loops.bounds import upper_bound
from tensmith.loops.passes.parallel import collapse_parallel
from tensmith.loops.passes.work import instruction_count
from tensmith.loops.polynomial import as_index
from tensmith.loops.stmt import Allocate, Block, Call, For, If
from tensmith.loops.walk import substitute


def loops_in(statement, value):
    """The steps and the instructions of each outermost loop that runs."""
    match statement:
        case Block(statements):
            for part in statements:
                yield from loops_in(part, value)
        case Call():
            yield from loops_in(collapse_parallel(statement.callee.body), value)
        case If(condition, body) if not value(condition):
            pass
        case If(_, body) | Allocate(_, body):
            yield from loops_in(body, value)
        case _:
            is_shared = isinstance(statement, For) and statement.kind == "parallel"
            steps = value(upper_bound(statement.var.extent)) if is_shared else 1
            yield max(steps, 1), value(instruction_count(statement))


def pieces(workload, cores):
    module = ts.compile(workload.model, target=ts.Target(cores=cores))
    sizes = {
        name: as_index(size)
        for spec in module.inputs
        for name, size in zip(spec.shape, workload.inputs[spec.name].shape, strict=True)
    }

    def value(expr):
        return substitute(expr, {dim: sizes[dim.name] for dim in expr.variables}).value

    (staged,) = module.origin.stages()
    return list(loops_in(staged.main.body, value))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pieces", description=__doc__)
    parser.add_argument("names", nargs="*", default=[*groups(0)["models"], "matmul-1024"])
    parser.add_argument("--cores", type=int, default=64)
    parser.add_argument("--models", type=Path, default=Path(".models"), help="keeps the exports")
    options = parser.parse_args()
    options.models.mkdir(exist_ok=True)
    makers = {name: make for group in groups(0).values() for name, make in group.items()}
    cores = options.cores
    for name in options.names:
        loops = pieces(makers[name](options.models), cores)
        total = sum(work for _, work in loops)
        held = sum(work / steps * -(-steps // cores) * cores for steps, work in loops)
        ample = sum(work for steps, work in loops if steps >= cores)
        print(
            f"{name:20}{ample / total:5.0%} of the work is in loops of {cores} steps or more;"
            f" {cores} cores would be {total / held:.0%} busy"
        )


if __name__ == "__main__":
    main()
