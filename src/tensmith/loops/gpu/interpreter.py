"""Runs a kernel with all its threads in step, each statement as NumPy arrays over them.

A value has a row for each thread and a column for each lane, or just one where they all agree.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.abi import bad_index_message
from tensmith.errors import BoundsError
from tensmith.gpus import WARP
from tensmith.loops import operators as ops
from tensmith.loops.dots import joined_by_shifts
from tensmith.loops.expr import (
    Apply,
    Bitcast,
    Buffer,
    Cast,
    CheckedIndex,
    Const,
    Expr,
    Lane,
    Load,
    Poly,
    Select,
    Symbol,
    Word,
)
from tensmith.loops.gpu.launches import grid_of, is_kernel
from tensmith.loops.gpu.nodes import Collective, Deferred, FromLane, Matrices, MatrixProduct
from tensmith.loops.gpu.races import Accesses, Watched
from tensmith.loops.interpreter import Machine, unspecified
from tensmith.loops.stmt import Allocate, Bind, Block, For, Function, If, Stmt, Store, Sync, While
from tensmith.loops.walk import post_order

Array = NDArray[Any]
_Copy = tuple[Watched, Accesses, Array]


class GpuMachine(Machine):
    """The host, which runs what `with_launches` made."""

    def call(self, function: Function, arrays: Sequence[Array]) -> None:
        if not is_kernel(function):
            super().call(function, arrays)
            return
        block, thread, body = grid_of(function)
        blocks, threads = int(self.value(block.extent)), thread.extent.high
        if blocks > 0:
            grid = _Grid(blocks, threads, self.symbols)
            grid.symbols |= {block: grid.blocks[:, None], thread: grid.threads[:, None] % threads}
            for param, array in zip(function.params, arrays, strict=True):
                data = array.reshape(-1)
                grid.memory[param] = Watched(param, data) if param in function.outputs else data
            with np.errstate(all="ignore"):
                grid.run(body, np.ones(blocks * threads, bool))


class _Grid:
    def __init__(self, blocks: int, threads: int, sizes: Mapping[Symbol, int]) -> None:
        self.threads = np.arange(blocks * threads)
        self.blocks = self.threads // threads
        self.epochs = np.zeros(blocks, np.int64)
        self.symbols = {symbol: np.array([[size]]) for symbol, size in sizes.items()}
        self.memory: dict[Buffer, Watched | Array] = {}
        # Between statements, the values of pure expressions, until one of their symbols changes.
        self.known: dict[Expr, Array] = {}
        # The deferred copies, in groups. The last is still open.
        self.groups: list[list[_Copy]] = [[]]

    def run(self, statement: Stmt, active: Array) -> None:
        match statement:
            case Block(statements):
                for part in statements:
                    self.run(part, active)
            case For(var, body) | While(var, _, body):
                (extent,) = self.values([var.extent], active)
                for step in range(np.where(active, extent[:, 0], 0).max()):
                    self.define(var, np.array([[step]]))
                    active = active & (step < extent[:, 0])
                    if isinstance(statement, While):
                        active = active & self.values([statement.condition], active)[0][:, 0]
                    if not active.any():
                        break
                    self.run(body, active)
            case If(condition, body):
                if (taken := active & self.values([condition], active)[0][:, 0]).any():
                    self.run(body, taken)
            case Allocate(buffer, body):
                self.allocate(buffer)
                self.run(body, active)
            case Bind(size, value):
                self.define(size, self.values([value], active)[0].astype(np.int64))
            case Store():
                self.store(statement, active)
            case Sync():
                self.sync(statement, active)

    def allocate(self, buffer: Buffer) -> None:
        copies = len(self.epochs if buffer.scope == "shared" else self.threads)
        size = copies * math.prod(max(dim.high, 0) for dim in buffer.dims)
        if buffer.scope == "local":
            self.memory[buffer] = np.full(size, unspecified(buffer.dtype), buffer.dtype.numpy)
        elif isinstance(held := self.memory.get(buffer), Watched):
            # The memory is the same, so what is left of its last use can still race.
            held.is_set[:] = False
        else:
            self.memory[buffer] = Watched(buffer, np.zeros(size, buffer.dtype.numpy))

    def sync(self, statement: Sync, active: Array) -> None:
        by_block = active.reshape(len(self.epochs), -1)
        arrived = np.asarray(by_block.any(axis=1))
        assert by_block[arrived].all(), f"only some threads of a block reach a {statement.kind}"
        if statement.kind == "barrier":
            self.epochs += arrived
        elif statement.kind == "commit":
            self.groups.append([])
        else:
            for group in self.groups[: max(len(self.groups) - 1 - statement.pending, 0)]:
                copies, group[:] = list(group), []
                for memory, by, values in copies:
                    ends = arrived[by.blocks]
                    memory.write(self.accesses(by.places[ends], by.threads[ends]), values[ends])
                    if not ends.all():
                        rest = self.accesses(by.places[~ends], by.threads[~ends])
                        group.append((memory, rest, values[~ends]))

    def store(self, statement: Store, active: Array) -> None:
        is_deferred = isinstance(statement.value, Deferred)
        (predicate,) = self.values([statement.predicate], active)
        on = active[:, None] & predicate
        storing = np.asarray(on.any(axis=1))
        value, *indices = self.values([statement.value, *statement.indices], storing)
        places, memory = self.locate(statement.buffer, indices, on), self.memory[statement.buffer]
        places, value, on = np.broadcast_arrays(places, value, on)
        if not isinstance(memory, Watched):
            memory[_chosen(places, on)] = _chosen(value, on)
            return
        by = self.accesses(_chosen(places, on), _threads_of(on))
        if is_deferred:
            memory.start_write(by)
            self.groups[-1].append((memory, by, _chosen(value, on)))
        else:
            memory.write(by, _chosen(value, on))

    def load(self, buffer: Buffer, args: Sequence[Array], active: Array) -> Array:
        on, memory = active[:, None] & args[-1], self.memory[buffer]
        places, on = np.broadcast_arrays(self.locate(buffer, args[:-1], on), on)
        if isinstance(memory, Watched):
            found = memory.read(self.accesses(_chosen(places, on), _threads_of(on)))
        else:
            found = memory[_chosen(places, on)]
        if found.size == on.size:
            return found.reshape(on.shape)
        result = np.full(on.shape, unspecified(buffer.dtype), buffer.dtype.numpy)
        result[on] = found
        return result

    def locate(self, buffer: Buffer, indices: Sequence[Array], on: Array) -> Array:
        """The places in its memory, which mean something only where the access is `on`."""
        copies = {"local": self.threads, "shared": self.blocks, "global": self.blocks[:1]}
        places = copies[buffer.scope][:, None]
        for index, dim in zip(indices, buffer.dims, strict=True):
            size = dim.high if isinstance(dim, Const) else self.values([dim], on[:, 0])[0][0, 0]
            is_outside = (index < 0) | (index >= size)
            assert not (is_outside.any() and (is_outside & on).any()), (
                f"an index is outside {buffer}"
            )
            places = places * (size if buffer.scope == "global" else dim.high) + index
        return places

    def accesses(self, places: Array, threads: Array) -> Accesses:
        blocks = self.blocks[threads]
        return Accesses(places, threads, blocks, self.epochs[blocks])

    def values(self, roots: Sequence[Expr], active: Array) -> list[Array]:
        known, passing = self.known, []
        for root in roots:
            for node in post_order(root, lambda node: node not in known):
                known[node] = self.evaluate(node, [known[arg] for arg in node.args], active)
                if not node.is_pure:
                    passing.append(node)
        results = [known[root] for root in roots]
        for node in passing:
            del known[node]
        return results

    def define(self, symbol: Symbol, value: Array) -> None:
        self.symbols[symbol] = value
        self.known = {node: x for node, x in self.known.items() if symbol not in node.variables}

    def evaluate(self, node: Expr, args: list[Array], active: Array) -> Any:
        dtype = node.dtype.numpy
        match node:
            case Const(value):
                return np.array([[value]], dtype)
            case Lane():
                return np.arange(node.lanes)[None]
            case Symbol():
                return self.symbols[node]
            case Poly():
                atoms = dict(zip(node.args, args, strict=True))
                terms: Any = ([c, *(atoms[atom] for atom in x)] for x, c in node.terms)
                return sum(map(math.prod, terms))
            case Apply(op) if isinstance(op.reference, np.ufunc) or op is ops.MULADD:
                return op.reference(*args).astype(dtype)
            case Apply(op):
                return _each(partial(op.evaluate, node.args[0].dtype), args, dtype)
            case Load(buffer):
                return self.load(buffer, args, active)
            case Select():
                return np.where(*args)
            case Deferred():
                return np.where(args[1], args[0], np.zeros(1, dtype))
            case Cast(source) if source.dtype.is_float and node.dtype.is_integer:
                return _each(partial(ops.convert, dtype=node.dtype), args, dtype)
            case Cast():
                return args[0].astype(dtype)
            case Bitcast():
                return args[0].view(dtype)
            case Word():
                return self.values([joined_by_shifts(node)], active)[0]
            case CheckedIndex():
                return _checked(node, args[0], args[1], active[:, None] & args[2])
        assert isinstance(node, Collective), node
        warps = active.reshape(-1, WARP)
        assert warps[warps.any(axis=1)].all(), f"only some threads of a warp reach {node}"
        return _collective(node, args, len(warps)).reshape(len(active), -1)


def _chosen(values: Array, on: Array) -> Array:
    return values.flatten() if on.all() else values[on]


def _threads_of(on: Array) -> Array:
    return np.asarray(np.flatnonzero(on) // on.shape[1])


def _each(function: Any, args: Sequence[Array], dtype: np.dtype[Any]) -> Array:
    results: Array = np.frompyfunc(function, len(args), 1)(*(x.astype(object) for x in args))
    return np.array(results.tolist(), dtype)


def _checked(node: CheckedIndex, index: Array, extent: Array, on: Array) -> Array:
    index, extent, on = np.broadcast_arrays(index, extent, on)
    is_bad = on & ((index < (-extent if node.wraps else 0)) | (index >= extent))
    if is_bad.any():
        raise BoundsError(bad_index_message(node.subject, index[is_bad][0], extent[is_bad][0]))
    return np.where(on, index.astype(np.int64) % np.maximum(extent, 1), 0)


def _collective(node: Collective, args: Sequence[Array], warps: int) -> Array:
    def by_warp(value: Array, lanes: int) -> Array:
        return np.broadcast_to(value, (warps * WARP, lanes)).reshape(warps, WARP, lanes)

    if isinstance(node, FromLane):
        return np.take_along_axis(by_warp(args[0], 1), by_warp(args[1], 1) % WARP, axis=1)
    if isinstance(node, Matrices):
        matrices = by_warp(args[0], 8).reshape(warps, 4, 8, 8)[:, : node.count]
        matrices = matrices.swapaxes(2, 3) if node.transposed else matrices
        pairs = matrices.reshape(warps, node.count, 8, 4, 2)
        return pairs.transpose(0, 2, 3, 1, 4)
    # g and t number a thread; of its lanes, i picks one of a pair, h a row's half, k the terms'.
    a, b, c = (
        by_warp(x, n).astype(np.float32) for x, n in zip(args, MatrixProduct.LANES, strict=True)
    )
    a, b = a.reshape(warps, 8, 4, 2, 2, 2), b.reshape(warps, 4, 2, 4, 2, 2)
    product: Array = np.einsum("wgtkhi,wujtki->wguhj", a, b)
    return np.asarray(product.reshape(c.shape) + c)
