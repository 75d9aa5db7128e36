"""Runs the stencils of `formulas` in Halide, under one of its automatic schedulers."""

from pathlib import Path

import halide as hl
import numpy as np

from benchmarks import formulas

X, Y = hl.Var("x"), hl.Var("y")


class Image:
    """Takes NumPy's slices and arithmetic. What is sliced becomes a stage for the scheduler."""

    def __init__(self, value, shape):
        self.value, self.shape, self.stage = value, shape, None

    def __getitem__(self, slices):
        slices = slices if isinstance(slices, tuple) else (slices, slice(None))
        rows, columns = (range(size)[cut] for size, cut in zip(self.shape, slices, strict=True))
        if self.stage is None:
            self.stage = hl.Func()
            self.stage[X, Y] = self.value
        return Image(self.stage[X + columns.start, Y + rows.start], (len(rows), len(columns)))

    def _operand(self, other):
        if isinstance(other, Image):
            return other.value
        return hl.cast((self.value + 0).type(), hl.f64(other))

    def __add__(self, other):
        return Image(self.value + self._operand(other), self.shape)

    def __sub__(self, other):
        return Image(self.value - self._operand(other), self.shape)

    def __mul__(self, other):
        return Image(self.value * self._operand(other), self.shape)

    def __truediv__(self, other):
        return Image(self.value / self._operand(other), self.shape)

    __rmul__ = __mul__


def prepare(formula, array, threads, scheduler):
    (plugin,) = Path(hl.__file__).parent.glob(f"lib*/libautoschedule_{scheduler.lower()}.so")
    hl.load_plugin(str(plugin))
    source = hl.ImageParam(hl.Buffer(array).type(), 2)
    source.set_estimates([(0, size) for size in reversed(array.shape)])
    image = getattr(formulas, formula)(Image(source[X, Y], array.shape))
    output = hl.Func()
    output[X, Y] = image.value
    output.set_estimates([(0, size) for size in reversed(image.shape)])
    pipeline, target = hl.Pipeline(output), hl.get_host_target()
    settings = hl.AutoschedulerParams(scheduler, {"parallelism": str(threads)})
    pipeline.apply_autoscheduler(target, settings)
    compiled = pipeline.compile_to_callable([source], target)
    result = np.empty(image.shape, array.dtype)
    buffers = hl.Buffer(array), hl.Buffer(result)

    def call():
        compiled(*buffers)
        return result

    return call
