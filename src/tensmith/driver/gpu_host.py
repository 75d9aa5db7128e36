"""Runs the host's part of a function for a GPU: its sizes, branches and loops, and its launches."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tensmith import abi
from tensmith.concurrency import cached_property
from tensmith.loops.expr import Buffer, Dim, Expr
from tensmith.loops.interpreter import Machine
from tensmith.loops.passes.memory import Plan, place_in_sequence, plan_memory
from tensmith.loops.stmt import (
    Call,
    Function,
    Growable,
    Provide,
    Requirement,
    Stmt,
    Store,
    expressions_in,
    walk,
)
from tensmith.runtime.cuda.calls import GpuCaller
from tensmith.runtime.cuda.kernel import Code, GpuKernel, Shape
from tensmith.runtime.cuda.launches import Place, Step
from tensmith.runtime.cuda.session import RECORD, WEIGHTS, Recorder, Session

__all__ = ["GpuCaller", "gpu_kernels"]

_ARENA = "arena"


def gpu_kernels(executable: abi.Executable) -> list[GpuKernel]:
    code = Code(executable)
    parts = zip(code.code.hosts, code.code.resident, executable.weight_offsets, strict=True)
    programs = [_Program(code.code.launches, *part) for part in parts]
    return [
        GpuKernel(signature, code, program, resumes=bool(executable.states))
        for signature, program in zip(executable.signatures, programs, strict=True)
    ]


class _Program:
    def __init__(
        self,
        launches: Mapping[str, abi.Launch],
        host: Function,
        resident: Sequence[Buffer],
        start: int,
    ) -> None:
        self.launches, self.host = launches, host
        self.is_static = _is_static(host)
        self.places: dict[Buffer, Place] = {param: (n, 0) for n, param in enumerate(host.params)}
        for buffer, offset in place_in_sequence(resident).offsets.items():
            self.places[buffer] = (WEIGHTS, start + offset.high)
        self.idle: list[_Walker] = []

    @cached_property
    def plan(self) -> Plan:
        return plan_memory(self.host)

    def run(self, sizes: Mapping[str, int], queue: Session | Recorder) -> Mapping[int, Shape]:
        # A walker remembers how to evaluate each expression. Calls on two GPUs need one each.
        try:
            walker = self.idle.pop()
        except IndexError:
            walker = _Walker(self.launches, self.host, self.plan)
        try:
            return walker.start(sizes, queue, self.places)
        finally:
            del walker.queue
            self.idle.append(walker)


def _is_static(function: Function) -> bool:
    parts = list(walk(function.body))
    callees = {part.callee for part in parts if isinstance(part, Call)}
    return (
        all(expr.is_pure for expr in expressions_in(function.body))
        and not any(isinstance(part, Provide) for part in parts)
        and all(map(_is_static, callees))
    )


class _Walker(Machine):
    """The interpreter, with its buffers on the device."""

    def __init__(self, launches: Mapping[str, abi.Launch], host: Function, memory: Plan) -> None:
        super().__init__({})
        self.launches, self.host, self.memory = launches, host, memory

    def start(
        self, sizes: Mapping[str, int], queue: Session | Recorder, places: Mapping[Buffer, Place]
    ) -> dict[int, Shape]:
        self.sizes, self.queue, self.places = sizes, queue, dict(places)
        self.provided: dict[int, Shape] = {}
        self.symbols.update({Dim(name): size for name, size in sizes.items()})
        host, temporaries = self.host, self.memory.temporaries
        for requirement in host.requirements:
            self.check(requirement)
        queue.reserve(_ARENA, self.number(temporaries.size))
        self.places |= {x: (_ARENA, self.number(at)) for x, at in temporaries.offsets.items()}
        self.run(host.body)
        return self.provided

    def number(self, expr: Expr) -> int:
        return int(self.value(expr))

    def bytes_of(self, buffer: Buffer) -> int:
        return math.prod(self.shape(buffer)) * buffer.dtype.bytes

    def check(self, requirement: Requirement) -> None:
        if not self.value(requirement.condition):
            raise requirement.error(abi.with_sizes(requirement.message, self.sizes))

    def view(self, buffer: Buffer, base: Buffer, offset: int) -> None:
        offset *= base.dtype.bytes
        if isinstance(base, Growable):
            area: Hashable = ("block", self.memory.slots.get(base, base))
            self.queue.reserve(area, offset + self.bytes_of(buffer), keep=True)
            self.places[base] = (area, 0)
        self.places[buffer] = (self.places[base][0], self.places[base][1] + offset)

    def run(self, statement: Stmt) -> None:
        match statement:
            case Call(callee, arguments) if callee.name in self.launches:
                self.launch(callee.name, [self.places[argument] for argument in arguments])
            case Call(callee, arguments):
                self.places.update(
                    zip(callee.params, [self.places[x] for x in arguments], strict=True)
                )
                self.run(callee.body)
            case Provide(buffer):
                number = self.host.params.index(buffer)
                self.provided[number] = tuple(self.shape(buffer))
                self.queue.reserve(number, self.bytes_of(buffer))
            case Store(buffer, indices, value, predicate):
                if self.value(predicate):
                    session, address = self.element(buffer, list(map(self.number, indices)))
                    session.upload(address, np.array(self.value(value), buffer.dtype.numpy))
            case _:
                super().run(statement)

    def launch(self, name: str, places: list[Place]) -> None:
        launch = self.launches[name]
        if (blocks := self.number(launch.blocks)) > 0:
            sizes = [self.symbols[symbol] for symbol in launch.sizes]
            self.queue.launch(
                Step(name, launch, blocks, places + [(RECORD, 0)] * launch.can_fail, sizes)
            )

    def load(self, buffer: Buffer, *args: Any) -> Any:
        value = np.zeros((), buffer.dtype.numpy)
        if args[-1]:
            session, address = self.element(buffer, args[:-1])
            # What a kernel wrote after it failed is no size to act on.
            session.raise_failure(self.sizes)
            session.download(value, address)
        return value.item()

    def element(self, buffer: Buffer, indices: Sequence[int]) -> tuple[Session, int]:
        assert isinstance(self.queue, Session)
        position = int(np.ravel_multi_index(indices, self.shape(buffer))) if indices else 0
        return self.queue, self.queue.address(self.places[buffer]) + position * buffer.dtype.bytes
