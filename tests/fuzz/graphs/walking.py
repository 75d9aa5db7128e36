"""Runs a graph one node at a time, with its branches and loops in Python."""

import numpy as np
from onnx import helper

from support.models import Model

OPSET = 23


def attributes_of(node):
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def signature_of(node):
    """Equal for nodes that do the same to their operands."""
    attributes = tuple(each.SerializeToString() for each in node.attribute)
    return node.op_type, len(node.output), attributes


def model_of(node, operands):
    """Just that node. An operand is None, a constant, or an input's `(shape, dtype)`."""
    m = Model(OPSET)
    names = [
        m.input(f"x{n}", *x) if isinstance(x, tuple) else "" if x is None else x
        for n, x in enumerate(operands)
    ]
    made = getattr(m, node.op_type)(*names, outputs=len(node.output), **attributes_of(node))
    return m.finish(*(made if len(node.output) > 1 else [made]))


def run_node(engine, node, values):
    """An engine has `apply(node, operands)`, and `wrap` and `unwrap` for its kind of value."""
    operands = [values[name] if name else None for name in node.input]
    if node.op_type == "If":
        side = "then_branch" if engine.unwrap(operands[0]) else "else_branch"
        return _run_body(engine, attributes_of(node)[side], [], values)
    if node.op_type == "Loop":
        return _run_loop(engine, attributes_of(node)["body"], values, *operands)
    return engine.apply(node, operands)


def run_nodes(engine, nodes, values):
    values = dict(values)
    for node in nodes:
        values.update(zip(node.output, run_node(engine, node, values), strict=True))
    return values


def _run_body(engine, body, arguments, outer):
    given = {x.name: argument for x, argument in zip(body.input, arguments, strict=True)}
    values = run_nodes(engine, body.node, outer | given)
    return [values[x.name] for x in body.output]


def _run_loop(engine, body, values, limit, proceeds, *carried):
    rows = []
    for step in range(engine.unwrap(limit)):
        if not engine.unwrap(proceeds):
            break
        arguments = [engine.wrap(np.array(step)), proceeds, *carried]
        proceeds, *results = _run_body(engine, body, arguments, values)
        carried, row = results[: len(carried)], results[len(carried) :]
        rows.append(row)
    return [*carried, *(engine.stack(each) for each in zip(*rows, strict=True))]
