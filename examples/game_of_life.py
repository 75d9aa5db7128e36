"""Plays Conway's Life in plain NumPy under `ts.jit`, until the board stops changing."""

import time

import numpy as np

import tensmith as ts

# How many neighbours let a dead cell (first row) or a live one be alive in the next generation.
RULE = np.zeros((2, 9), np.uint8)
RULE[0, 3] = RULE[1, [2, 3]] = 1


def generation(board):
    rows = board + np.roll(board, 1, 0) + np.roll(board, -1, 0)
    neighbours = rows + np.roll(rows, 1, 1) + np.roll(rows, -1, 1) - board
    return RULE[board, neighbours]


@ts.jit
def play(board, limit):
    """Changes the board in place, and returns the number of generations and of live cells."""

    def step(state):
        following = generation(board)
        has_changed = (following != board).any()
        board[:] = following
        return state[0] + 1, has_changed

    count, _ = ts.while_loop(lambda state: state[1] & (state[0] < limit), step, (0, True))
    return count, board.sum()


def main():
    start = (np.random.default_rng(0).random((256, 256)) < 0.3).astype(np.uint8)
    play(start.copy(), 200)
    boards = []
    for name, function in (("NumPy", play.function), ("ts.jit", play)):
        boards.append(start.copy())
        began = time.perf_counter()
        count, alive = function(boards[-1], 200)
        took = 1e3 * (time.perf_counter() - began)
        print(f"{name:7} {alive} cells alive after {count} generations, in {took:.0f} ms")
    assert np.array_equal(*boards)

    # The compiled function sees the new rule, under which nothing is born.
    RULE[0] = 0
    count, alive = play(start, 200)
    print(f"With no births, {alive} cells are left after {count} generations")


if __name__ == "__main__":
    main()
