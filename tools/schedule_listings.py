"""Runs the code in docs/schedules.md, and rewrites the listing under each example.

The page's first Python block defines the tensors. Every later one makes a schedule `s`, and after
its last blank line applies the primitive. The loops before and after must give the same result.
"""

import re
from pathlib import Path

import numpy as np

import tensmith as ts
from tensmith.te.tensor import Placeholder

PAGE = Path(__file__).parents[1] / "docs" / "schedules.md"
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n.*?```\n)?", re.DOTALL)
# The value of any symbolic size when an example runs.
SIZE = 11


def run(schedule):
    """The loops without their braces, and what they compute."""
    inputs = [tensor for tensor in schedule.tensors if isinstance(tensor, Placeholder)]
    function = ts.lower(schedule, [*inputs, *schedule.outputs])
    random = np.random.default_rng(0)
    shapes = [[size if isinstance(size, int) else SIZE for size in x.shape] for x in inputs]
    arrays = [random.integers(9, size=shape) for shape in shapes]
    results = ts.build(function)(*map(np.asarray, arrays, (x.dtype.numpy for x in inputs)))
    lines = [line for line in str(function).splitlines()[1:] if line.strip() not in "{}"]
    return "\n".join(lines), results


def with_listings(page):
    tensors = {}

    def example(match):
        code = match[1]
        if not tensors:
            exec(code, tensors)
            return match[0]
        names, (setup, _, primitive) = dict(tensors), code.rpartition("\n\n")
        exec(setup, names)
        before, expected = run(names["s"])
        exec(primitive, names)
        after, results = run(names["s"])
        np.testing.assert_equal(results, expected)
        assert before != after, f"this changes nothing:\n{primitive}"
        return f"```python\n{code}```\n\n```text\nbefore:\n{before}\nafter:\n{after}\n```\n"

    return EXAMPLE.sub(example, page)


if __name__ == "__main__":
    PAGE.write_text(with_listings(PAGE.read_text()))
