"""Changed IR text is read, written again, compiled, and compared with the interpreter."""

import re
from functools import cache

import numpy as np
import onnx

import tensmith as ts
from fuzz.files import seeds
from fuzz.files.changes import damaged, edit_list, integer
from fuzz.files.comparing import agree, compile_and_call
from support import normal
from support.graphs import build_graph
from tensmith import ir
from tensmith.dtypes import STORABLE, DType
from tensmith.frontends.onnx import import_model
from tensmith.graph import TensorDialect, ops, syntax
from tensmith.graph.types import dtype_of, shape_of
from tensmith.loops.expr import ONE, Dim, Expr
from tensmith.loops.operators import DIV, Operator
from tensmith.loops.polynomial import add, as_index
from tensmith.te.reduction import Reducer

CONTEXT = ir.Context(TensorDialect)
LONGEST_SEED = 12_000
PIECES = re.compile(r'"(?:[^"\\]|\\.)*"|[#!%^]?[A-Za-z_%][\w.]*|-?\d[\w.]*|\s+|.')
FOREIGN = ["[]", "unit", "true", "0.5", '""', "f32", "[[1]]", "9" * 5000, "0x" + "F" * 5000, "{"]
NAMES = [
    [f'"{x.name}"' for x in (*TensorDialect.operations, ir.Module)],
    [f"#{x.name}" for x in TensorDialect.attributes],
    *([f'"{x}"' for x in table] for table in (syntax._OPERATORS, syntax._REDUCERS, syntax._ERRORS)),
    [f'"{x.name}"' for x in STORABLE],
]


def _rare_operators(b, x):
    """Those that no small ONNX model gives."""
    unset = b.create(ops.Existing, subject="s", shape=shape_of(x), dtype=dtype_of(x)).result
    rows, each = b.iota(2), b.constant(normal(2, 1))
    factors = [b.constant(np.ones(*kind)) for kind in [((2, 1, 8), "int8"), ((2, 1, 1), "int32")]]
    return [
        b.scatter(unset, [rows], x, 0, None, "s"),
        b.emit(ops.Quotient, x, b.emit(ops.Bitcast, x, dtype=dtype_of(x)), operator=DIV),
        b.insert_slice(b.pad(x, (ONE, ONE), (ONE, ONE), 0), x, shape_of(x), [-1, -1]),
        b.create(ops.BlockProduct, factors[0], each, each, factors[1], each, each).result,
    ]  # fmt: skip


@cache
def _text_of(content):
    """None if the model has no one graph, or a long one."""
    try:
        text = ir.to_text(import_model(onnx.ModelProto.FromString(content)), CONTEXT)
    except ts.UnsupportedError:
        return None
    return text if len(text) <= LONGEST_SEED else None


def seed_text(random):
    if random.random() < 0.04:
        number = random.randrange(4)
        graph = build_graph(lambda b, x: _rare_operators(b, x)[number], x=([2, 3], "float32"))
        ir.remove_dead_code(graph)
        return ir.to_text(graph, CONTEXT), {"x": normal(2, 3)}
    while True:
        model, feeds = seeds.pick(random)
        if text := _text_of(model.SerializeToString()):
            return text, feeds


def _like(random, piece, pieces):
    """Another token of the same sort."""
    if piece.lstrip("-")[:1].isdigit():
        return str(integer(random))
    if names := next((each for each in NAMES if piece in each), None):
        return random.choice(names)
    return random.choice([x for x in pieces if x[0] == piece[0]])


def one_token(random, text):
    pieces = PIECES.findall(text)
    words = [place for place, x in enumerate(pieces) if len(x.strip()) > 1 or x.isdigit()]
    place = random.choice(words or [0])
    new = [_like(random, pieces[place], pieces)] * 4 + [random.choice(x) for x in (FOREIGN, pieces)]
    pieces[place] = random.choice(new)
    return "".join(pieces)


def equal_tokens(random, text):
    """Changing them all keeps types in step."""
    pieces = PIECES.findall(text)
    old = random.choice([x for x in pieces if x[0] == '"' or x.isdigit()] or pieces)
    new = _like(random, old, pieces)
    return "".join(new if x == old else x for x in pieces)


def token_order(random, text):
    pieces = PIECES.findall(text)
    edit_list(random, pieces, lambda: random.choice(pieces))
    return "".join(pieces) or " "


def lines(random, text):
    found = text.splitlines(keepends=True)
    edit_list(random, found, lambda: random.choice(seed_text(random)[0].splitlines(keepends=True)))
    return "".join(found) or " "


def characters(random, text):
    return damaged(random, text.encode(errors="replace")).decode(errors="surrogateescape") or " "


def _other(random, value):
    match value:
        case bool():
            return not value
        case int():
            return integer(random)
        case tuple():
            items = list(value)
            edit_list(random, items, lambda: _other(random, random.choice(value)) if value else 1)
            return tuple(items)
        case Expr() if value.dtype is ONE.dtype:
            number = as_index(integer(random))
            return random.choice([number, number, add(value, number), Dim("n")])
    for kind, choices in {
        DType: STORABLE, Operator: syntax._OPERATORS.values(), Reducer: syntax._REDUCERS.values(),
    }.items():  # fmt: skip
        if isinstance(value, kind):
            return random.choice(list(choices))
    return value


def structure(random, text):
    """Changes an attribute or an operand, and then the types that follow from it."""
    try:
        graph = ir.parse(text, CONTEXT)
    except ts.FormatError:
        return text
    operations = list(graph.walk())
    target = random.choice(operations[1:] or operations)
    values = [x for each in operations for x in (*each.results, *each.operands)]
    if target.operands and (not target.attributes or random.random() < 0.2):
        target.set_operand(random.randrange(len(target.operands)), random.choice(values))
    elif target.attributes:
        name = random.choice(list(target.attributes))
        target.attributes[name] = _other(random, target.attributes[name])
    for each in operations:
        try:
            for result, type in zip(each.results, each.infer_types() or (), strict=False):
                result.type = type
        except Exception:
            # The parser is about to meet the same operation.
            break
    return ir.to_text(graph, CONTEXT)


CHANGES = {
    one_token: 30,
    equal_tokens: 12,
    token_order: 10,
    lines: 12,
    characters: 10,
    structure: 26,
}


def changed(random):
    text, feeds = seed_text(random)
    while True:
        new = text
        for change in random.choices(
            list(CHANGES), CHANGES.values(), k=random.choice([1, 1, 1, 2])
        ):
            new = change(random, new)
        if new != text:
            return new, feeds


def trial(random, folder, enter):
    text, feeds = changed(random)
    try:
        enter("parsing")
        graph = ir.parse(text, CONTEXT)
    except ts.FormatError:
        return "FormatError when parsed"
    ir.verify(graph)
    written = ir.to_text(graph, CONTEXT)
    assert ir.to_text(ir.parse(written, CONTEXT), CONTEXT) == written
    if isinstance(outcome := compile_and_call(graph, feeds, enter), str):
        return outcome
    feeds, results = outcome
    if any(isinstance(x, ops.Existing | ops.Entropy) for x in graph.walk()):
        return "a result that the graph leaves open"
    enter("interpreting", "a result, too long to interpret")
    assert agree(results, ts.compile(graph, target="interpreter")(**feeds)), "the results differ"
    return "the interpreter's result"
