"""Picks the shape of a register tile from the register file and the problem's sizes."""

from __future__ import annotations

from dataclasses import dataclass

from tensmith.loops.estimates import estimate, modest_estimate
from tensmith.loops.expr import Expr
from tensmith.target import Target

# What current cores have in common.
_MULTIPLY_ADDS_PER_CYCLE = 2
_MULTIPLY_ADD_LATENCY = 4
# Loads of 64 bytes, and broadcasts to as many, do not keep up with narrower ones.
_LOADS_PER_CYCLE = {16: 2, 32: 1.5, 64: 1}
_PANEL_BYTES_PER_CYCLE = 24
# Rows that are unevenly spaced need an address register each.
_MOST_ROW_POINTERS = 8
_MOST_VECTORS = 8
# However often a size was halved, it may be long enough for a full tile.
_SHORTEST_TYPICAL = 32


@dataclass(frozen=True)
class Tile:
    """`cycles` is the time for all the tiles of the result to take one step of the reduction."""

    rows: int
    vectors: int
    cycles: float


@dataclass(frozen=True)
class Needs:
    """The registers that a step takes beside the accumulators, and the limits that follow.

    A plain step holds a row of the panel, and one broadcast value.
    """

    per_vector: int = 1
    spare: int = 1
    most_vectors: int = _MOST_VECTORS
    most_row_pointers: int = _MOST_ROW_POINTERS


def choose_tile(
    rows: Expr, columns: Expr, evenly_spaced: int, lanes: int, target: Target, needs: Needs
) -> Tile:
    """Each run of `evenly_spaced` rows has one constant stride."""
    tiles = []
    for vectors in range(1, needs.most_vectors + 1):
        free = target.vector_registers - vectors * needs.per_vector - needs.spare
        # LLVM spills a wide tile that has no registers left over.
        free -= 2 * (vectors > 4)
        for count in range(1, max(free // vectors, vectors == 1) + 1):
            if count <= needs.most_row_pointers or evenly_spaced % count == 0:
                covering = _pieces(rows, count) * _pieces(columns, vectors * lanes)
                tiles.append(Tile(count, vectors, covering * _step_cycles(count, vectors, target)))
    return min(tiles, key=lambda tile: tile.cycles)


def choose_inner_tile(rows: Expr, columns: Expr, target: Target) -> Tile:
    """For a tile with a whole register to each result; its `vectors` count the columns."""
    tiles = []
    for across in range(1, _MOST_VECTORS + 1):
        most = min((target.vector_registers - across - 2) // across, _MOST_ROW_POINTERS)
        for count in range(1, most + 1):
            covering = _pieces(rows, count) * _pieces(columns, across)
            tiles.append(Tile(count, across, covering * _step_cycles(count, across, target)))
    return min(tiles, key=lambda tile: tile.cycles)


def _pieces(length: Expr, size: int) -> float:
    """A length that only the call knows is as often a round number as any other."""
    whole = max(estimate(length), 1)
    if length.high <= whole:
        return -(-whole // size)
    typical = max(modest_estimate(length), min(length.high, _SHORTEST_TYPICAL))
    return whole / typical * (-(-typical // size) + (typical + (size - 1) / 2) / size) / 2


def _step_cycles(rows: int, vectors: int, target: Target) -> float:
    loading = (rows + vectors) / _LOADS_PER_CYCLE[target.vector_bytes]
    streaming = vectors * target.vector_bytes / _PANEL_BYTES_PER_CYCLE
    bound = max(
        rows * vectors / _MULTIPLY_ADDS_PER_CYCLE, _MULTIPLY_ADD_LATENCY, loading, streaming
    )
    # Loads never overlap the arithmetic perfectly.
    return bound + loading / 10
