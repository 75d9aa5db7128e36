"""From a seed to a whole model, with the calls to make and what each must give."""

from dataclasses import dataclass

import onnx
from onnx import helper

from fuzz.graphs.growing import Grower
from fuzz.graphs.steps import (
    control,
    elementwise,
    images,
    indexing,
    products,
    reductions,
    sizes,
    views,
)
from fuzz.graphs.walking import OPSET

FAMILIES = {
    elementwise: 5, views: 5, products: 3, reductions: 2.5, images: 2, indexing: 1.5, sizes: 1.2,
    control: 0.5,
}  # fmt: skip
_ATTEMPTS = 12


@dataclass(frozen=True)
class Drawn:
    """For each call, `feeds` has the inputs and `worlds` what is known of every value."""

    model: onnx.ModelProto
    feeds: list
    worlds: list
    steps: list


class _Mixer(Grower):
    """Each graph has its own mix of steps, so that rare neighbours meet often in some."""

    def __init__(self, seed):
        super().__init__(seed)
        self.is_image = self.dtype.kind == "f" and self.chance(0.3)
        self.mix, self.taken = {}, []
        for family, share in FAMILIES.items():
            share *= 6 if family is images and self.is_image else self.expovariate(1)
            total = sum(family.STEPS.values())
            self.mix |= {step: share * weight / total for step, weight in family.STEPS.items()}

    def grow(self, count):
        for _ in range(count):
            # Models repeat their layers, and equal kernels are compiled once.
            again = self.taken[-self.randint(1, 2) :][:1] if self.chance(0.15) else []
            fresh = [(self.weighted(self.mix), self.random()) for _ in range(_ATTEMPTS)]
            for step, seed in again + fresh:
                if self.attempt(step, seed):
                    self.taken.append((step, seed))
                    break

    def first_shape(self):
        if self.is_image:
            shape = [self.size(3), self.width(65)]
            rank = self.choice([1, 2, 2, 2, 2, 2, 3])
            side = (self.spare(shape) / 2) ** (1 / rank)
            return shape + [self.size(side) for _ in range(rank)]
        shape = []
        for _ in range(self.choice([1, 2, 2, 2, 3, 3, 3, 4, 4, 5])):
            shape.insert(0, self.size(self.spare(shape) // 2))
        return shape if self.chance(0.7) else self.sample(shape, len(shape))


def draw(seed):
    g = _Mixer(seed)
    shape = g.first_shape()
    if g.chance(0.15):
        # Work on constants alone is done while compiling.
        g.values.append(g.constant(g.numbers([g.width(17), g.width(33)], g.dtype)))
        g.grow(g.randint(1, 2))
    g.values.append(g.input(shape, lambda shape, _: g.numbers(shape, g.dtype)))
    g.grow(g.randint(3, 9) if g.chance(0.985) else 30)
    outputs = [onnx.ValueInfoProto(name=x.name) for x in _outputs(g)]
    graph = helper.make_graph(g.nodes, "random", [x for x, _ in g.inputs], outputs, g.constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])
    feeds = [{x.name: arrays[n] for x, arrays in g.inputs} for n in range(len(g.worlds))]
    return Drawn(model, feeds, g.worlds, [step for step, _ in g.taken])


def _outputs(g):
    """Nearly all that nothing reads; and now and then an input, a constant, or one value twice."""
    read = {name for node in g.nodes for name in node.input}
    outputs = [x for x in g.values[:-1] if x.name not in read and g.chance(0.9)] + g.values[-1:]
    for _ in range(g.choice([0, 0, 0, 1, 1, 2])):
        x = g.choice([*g.values, *outputs, g.weights([g.width(40)], g.dtype)])
        outputs.append(g.Identity(x) if x in outputs or g.chance(0.2) else x)
    return g.sample(outputs, len(outputs))
