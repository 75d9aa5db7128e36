"""Times the IR on long chains of operations, beside xDSL: `python -m benchmarks.ir_scaling`.

Both engines declare the same three operations, build the same chain, verify it, print it in the
generic syntax, parse that text, and cancel each pair of negations. Each run has its own process.
"""

from __future__ import annotations

import argparse
import io
import json
import subprocess
import sys
import time
from pathlib import Path

# A link is: constant, add, negate, negate.
LINK = 4
STAGES = ("build", "verify", "print", "parse", "rewrite")


def tensmith_stages():
    from tensmith import dtypes, ir

    i32 = ir.ScalarType(dtypes.INT32)

    class Arithmetic(ir.Operation, ir.Pure):
        def infer_types(self):
            self.expect(all(x.type is i32 for x in self.operands), "the operands must be i32")
            return (i32,)

    class Constant(Arithmetic):
        name, operand_count = "bench.constant", 0
        value = ir.Attribute[int]()

    class Add(Arithmetic):
        name, operand_count = "bench.add", 2

    class Negate(Arithmetic):
        name, operand_count = "bench.negate", 1

    class Keep(ir.Operation):
        name, operand_count = "bench.keep", 1

    class Bench(ir.Dialect):
        name, operations = "bench", (Constant, Add, Negate, Keep)

    @ir.pattern(Negate)
    def cancel(outer, builder):
        inner = outer.operands[0].producer(Negate)
        return inner.operands[0] if inner else None

    def build(links):
        module = ir.Module.empty()
        b = ir.Builder(module.body)
        x = b.create(Constant, value=-1).result
        for number in range(links):
            x = b.create(Add, x, b.create(Constant, value=number).result).result
            x = b.create(Negate, b.create(Negate, x).result).result
        b.create(Keep, x)
        return module

    context = ir.Context(Bench)
    return {
        "build": build,
        "verify": ir.verify,
        "print": lambda module: ir.to_text(module, context),
        "parse": lambda text: ir.parse(text, context),
        "rewrite": lambda module: ir.apply_patterns(module, [cancel]),
    }


def xdsl_stages():
    from xdsl import irdl, pattern_rewriter, traits
    from xdsl.context import Context
    from xdsl.dialects.builtin import Builtin, IntegerAttr, ModuleOp, i32
    from xdsl.ir import Dialect
    from xdsl.parser import Parser
    from xdsl.printer import Printer

    pure = irdl.traits_def(traits.Pure())

    @irdl.irdl_op_definition
    class Constant(irdl.IRDLOperation):
        name, traits = "bench.constant", pure
        value, result = irdl.attr_def(IntegerAttr), irdl.result_def(i32)

    @irdl.irdl_op_definition
    class Add(irdl.IRDLOperation):
        name, traits = "bench.add", pure
        left, right, result = irdl.operand_def(i32), irdl.operand_def(i32), irdl.result_def(i32)

    @irdl.irdl_op_definition
    class Negate(irdl.IRDLOperation):
        name, traits = "bench.negate", pure
        operand, result = irdl.operand_def(i32), irdl.result_def(i32)

    @irdl.irdl_op_definition
    class Keep(irdl.IRDLOperation):
        name = "bench.keep"
        operand = irdl.operand_def()

    class Cancel(pattern_rewriter.RewritePattern):
        def match_and_rewrite(self, outer, rewriter, /):
            if isinstance(outer, Negate) and isinstance(inner := outer.operands[0].owner, Negate):
                rewriter.replace(outer, [], [inner.operands[0]])

    def build(links):
        module = ModuleOp([])
        block = module.body.block

        # `create` is xDSL's quickest way: it skips the checks of the declared constructor.
        def add(kind, *operands, **attributes):
            operation = kind.create(operands=operands, result_types=[i32], attributes=attributes)
            block.add_op(operation)
            return operation.results[0]

        x = add(Constant, value=IntegerAttr(-1, 64))
        for number in range(links):
            x = add(Add, x, add(Constant, value=IntegerAttr(number, 64)))
            x = add(Negate, add(Negate, x))
        block.add_op(Keep.create(operands=[x]))
        return module

    def to_text(module):
        stream = io.StringIO()
        Printer(stream, print_generic_format=True).print_op(module)
        return stream.getvalue()

    def rewrite(module):
        applier = pattern_rewriter.GreedyRewritePatternApplier([Cancel()])
        pattern_rewriter.PatternRewriteWalker(applier).rewrite_module(module)

    context = Context()
    context.load_dialect(Builtin)
    context.load_dialect(Dialect("bench", [Constant, Add, Negate, Keep]))
    return {
        "build": build,
        "verify": lambda module: module.verify(),
        "print": to_text,
        "parse": lambda text: Parser(context, text).parse_module(),
        "rewrite": rewrite,
    }


ENGINES = {"tensmith": tensmith_stages, "xdsl": xdsl_stages}


def measure(engine, size):
    """The seconds of each stage, once their results are known to be right."""
    stages, seconds, links = ENGINES[engine](), {}, size // LINK

    def timed(stage, argument):
        start = time.perf_counter()
        result = stages[stage](argument)
        seconds[stage] = time.perf_counter() - start
        return result

    def names(module):
        return [operation.name.removeprefix("bench.") for operation in module.walk()][2:-1]

    module = timed("build", links)
    timed("verify", module)
    parsed = timed("parse", timed("print", module))
    timed("rewrite", module)
    stages["verify"](module)
    assert names(parsed) == ["constant", "add", "negate", "negate"] * links
    assert names(module) == ["constant", "add"] * links
    return seconds


def in_new_process(engine, size):
    command = [sys.executable, str(Path(__file__)), "--engine", engine, "--sizes", str(size)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=3, help="the quickest run counts")
    parser.add_argument("--engine", choices=ENGINES, help="time one engine here, and print JSON")
    options = parser.parse_args(arguments)
    if options.engine:
        print(json.dumps(measure(options.engine, options.sizes[0])))
        return
    print("| operations | stage | Tensmith, ms | µs each | xDSL, ms | µs each | xDSL / Tensmith |")
    print("| ---: | --- | ---: | ---: | ---: | ---: | ---: |")
    for size in options.sizes:
        runs = [{x: in_new_process(x, size) for x in ENGINES} for _ in range(options.repeats)]
        for stage in STAGES:
            ours, theirs = (min(run[engine][stage] for run in runs) for engine in ENGINES)
            cells = [f"{t * 1e3:.1f} | {t * 1e6 / size:.1f}" for t in (ours, theirs)]
            print(f"| {size:,} | {stage} | {' | '.join(cells)} | {theirs / ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()
