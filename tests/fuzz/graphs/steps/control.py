"""Branches and loops, whose bodies are grown by the other steps and read what is outside."""

import numpy as np
import onnx
from onnx import helper

from fuzz.graphs.growing import least, require
from fuzz.graphs.steps.elementwise import cast
from fuzz.graphs.steps.indexing import scatter_tuples
from fuzz.graphs.steps.sizes import count_from


def _body(g, nodes, inputs, outputs):
    ends = [g.Identity(x) for x in outputs]
    inputs, ends = ([onnx.ValueInfoProto(name=x.name) for x in each] for each in (inputs, ends))
    return helper.make_graph(nodes, g.name("body"), inputs, ends)


def _like(g, y, x):
    """Something of `x`'s type and shape that depends on `y`."""
    if (y.shape, y.dtype) == (x.shape, x.dtype):
        return y
    require(all(map(least, y.shape)))
    return g.Sub(x, cast(g, g.ReduceMax(y, keepdims=0), x.dtype))


def branch(g, x):
    require(g.depth < 2)
    condition, sides = g.Equal(count_from(g, x, 2), 1), {}
    for side in ("then_branch", "else_branch"):
        with g.inside() as nodes:
            g.values.append(x)
            g.grow(g.randint(0, 2))
            y = g.values[-1]
            y = y if (y.rank, y.dtype) == (x.rank, x.dtype) else _like(g, y, x)
            sides[side] = _body(g, nodes, [], [y])
    return g.If(condition, **sides)


def loop(g, x):
    require(g.depth < 2)
    stacks = g.chance(0.4)
    limit = g.randint(1, 4) if g.chance(0.5) else g.Add(count_from(g, x, 4), int(stacks))
    firsts = [g.constant(np.array(0)), g.constant(np.array(True)), x, *[g.recent()] * g.chance(0.3)]
    with g.inside() as nodes:
        arguments = [g.define(g.name("carried"), first.calls) for first in firsts]
        step, proceeds, *carried = arguments
        g.values += [step, *carried]
        g.grow(g.randint(1, 2))
        last = g.values[-1]
        following = [_like(g, g.choice([last, *carried]), each) for each in carried[:-1]]
        kind = g.random()
        if kind < 0.3:
            following.append(scatter_tuples(g, carried[-1]))
        elif kind < 0.4 and not stacks:
            following.append(g.Concat(carried[-1], firsts[-1], axis=g.axis(carried[-1])))
        else:
            following.append(_like(g, last, carried[-1]))
        if g.chance(0.25):
            proceeds = g.Less(step, count_from(g, last, 3))
        body = _body(g, nodes, arguments, [proceeds, *following, *[last] * stacks])
    return g.Loop(limit, *firsts[1:], body=body, outputs=len(carried) + stacks)


STEPS = {branch: 1, loop: 1.3}
