"""Copies a graph, or a function of loops, into a graph that is being built."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tensmith import ir
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.dialect import Fusion, Graph, Require, TensorOp
from tensmith.graph.scoping import defined_sizes
from tensmith.graph.stages import ContractingStage, ReducingStage, Stage
from tensmith.graph.types import TensorType, buffers_like
from tensmith.loops import stmt
from tensmith.loops.expr import FALSE, Buffer, Dim, Expr
from tensmith.loops.sizes import naming_sources
from tensmith.loops.stmt import Allocate, Function, Requirement, Stmt
from tensmith.loops.walk import substitute

Sizes = Mapping[Dim, Expr]


def inline(
    b: GraphBuilder, graph: Graph, operands: Sequence[ir.Value], sizes: Sizes
) -> list[ir.Value]:
    """`sizes` gives the graph's own, and with them the operands have its inputs' types."""
    values = dict(zip(graph.body.arguments, operands, strict=True))
    inputs = buffers_like(zip(graph.input_names, graph.body.arguments, strict=True))
    renamed = {**sizes, **{size: b.new_size() for size in defined_sizes(graph)}}

    def moved(attribute: Any) -> Any:
        match attribute:
            case Expr():
                return substitute(attribute, renamed)
            case TensorType():
                return TensorType(moved(attribute.shape), attribute.dtype)
            case Requirement():
                named = naming_sources(attribute, inputs)
                return replace(named, condition=moved(attribute.condition))
        return tuple(map(moved, attribute)) if type(attribute) is tuple else attribute

    def copy_block(old: ir.Block) -> ir.Block:
        new = ir.Block([moved(argument.type) for argument in old.arguments])
        values.update(zip(old.arguments, new.arguments, strict=True))
        for operation in old:
            new.insert(copy(operation))
        return new

    def copy(old: ir.Operation) -> ir.Operation:
        regions = [ir.Region(list(map(copy_block, region.blocks))) for region in old.regions]
        types = [moved(result.type) for result in old.results] if regions else None
        attributes = {name: moved(attribute) for name, attribute in old.attributes.items()}
        new = type(old)([values[x] for x in old.operands], types, attributes, regions, old.location)
        values.update(zip(old.results, new.results, strict=True))
        return new

    for operation in list(graph.body)[:-1]:
        if isinstance(new := b.insert(copy(operation)), Require):
            _refuse_if_broken(b, new.requirement)
    return [values[output] for output in graph.outputs]


def _refuse_if_broken(b: GraphBuilder, requirement: Requirement) -> None:
    if requirement.condition is FALSE:
        raise requirement.error(f"{b.where()}: {requirement.message}")


class Invoke(TensorOp):
    """One output of a function that is already scheduled. The operands are for `read`."""

    name = "kernel.invoke"
    fusion = Fusion.OPAQUE
    function = ir.Attribute[Function]()
    read = ir.Attribute[tuple[Buffer, ...]]()
    output = ir.Attribute[Buffer]()
    sizes = ir.Attribute[tuple[tuple[Dim, Expr], ...]]()

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self._dims(self.output), self.output.dtype)

    def statement(self, result: Buffer, *operands: Buffer) -> Stmt:
        body = self.function.body
        given = {**dict(zip(self.read, operands, strict=True)), self.output: result}
        own = [buffer for buffer in stmt.free_buffers(body) if buffer not in given]
        inner = [part.buffer for part in stmt.walk(body) if isinstance(part, Allocate)]
        given |= {x: Buffer(x.name, self._dims(x), x.dtype, x.scope) for x in own + inner}
        body = stmt.substitute_in(stmt.replace_buffers(body, given), dict(self.sizes))
        for buffer in own:
            body = Allocate(given[buffer], body)
        return body

    def _dims(self, buffer: Buffer) -> tuple[Expr, ...]:
        return tuple(substitute(size, dict(self.sizes)) for size in buffer.dims)


class KernelDialect(ir.Dialect):
    name = "kernel"
    operations = (Invoke, Stage, ReducingStage, ContractingStage)


def invoke(
    b: GraphBuilder, function: Function, given: Mapping[Buffer, ir.Value], sizes: Sizes
) -> list[ir.Value]:
    """`given` has the function's inputs and constants."""
    for requirement in function.requirements:
        moved = replace(requirement, condition=substitute(requirement.condition, sizes))
        _refuse_if_broken(b, moved)
        b.create(Require, requirement=moved)
    shared = {"function": function, "read": tuple(given), "sizes": tuple(sizes.items())}
    outputs = [param for param in function.params if param in function.outputs]
    return [b.create(Invoke, *given.values(), output=x, **shared).result for x in outputs]
