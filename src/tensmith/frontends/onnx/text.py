"""Counts n-grams of integer tokens."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensmith.dtypes import FLOAT32, INT64
from tensmith.errors import UnsupportedError, VerifyError
from tensmith.frontends.onnx.node import Node, of_rank, translates
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.sorting import count_at_most
from tensmith.graph.decompose.terms import Term, counting, number, size_term
from tensmith.ir import Value
from tensmith.limits import MOST_UNROLLED_STEPS
from tensmith.loops.expr import Expr
from tensmith.loops.index import maximum
from tensmith.loops.polynomial import product, sub
from tensmith.te.reduction import SUM

# Up to this range of values, a table of every one takes the place of a binary search.
_LARGEST_TABLE = 1 << 18


@translates("TfIdfVectorizer")
def _count_grams(b: GraphBuilder, node: Node) -> Value:
    given = node.attributes
    if "pool_int64s" not in given:
        raise UnsupportedError("type string")
    *outer, length = (tokens := Term(b, of_rank(node[0], 1, 2))).shape
    tokens, rows = tokens.astype(INT64).reshape(product(outer), length), product(outer)
    pool, columns = np.array(given["pool_int64s"], np.int64), np.array(given["ngram_indexes"])
    parts = np.split(pool, given["ngram_counts"][1:])
    sizes = [len(part) / order for order, part in enumerate(parts, 1)]
    if any(size % 1 for size in sizes) or not 0 < len(columns) == sum(sizes) or min(columns) < 0:
        raise VerifyError("ngram_counts and ngram_indexes must fit the pool")
    width = int(columns.max()) + 1
    counts = number(b, 0, FLOAT32).broadcast(rows, width).value
    for order, places in enumerate(np.split(columns, np.cumsum(sizes).astype(int)[:-1]), 1):
        is_counted = len(places) and given["min_gram_length"] <= order <= given["max_gram_length"]
        for gap in _gaps(given["max_skip_count"] * (order > 1), length) if is_counted else ():
            starts = maximum(sub(length, gap * (order - 1)), 0)
            steps = counting(b, starts)
            grams = [tokens.take(steps + gap * n, 1) for n in range(order)]
            entry, is_known = _look_up(grams, parts[order - 1].reshape(-1, order))
            column = Term(b, b.constant(places)).take(entry)
            indices = [counting(b, rows).along(0, 2).value, column.value]
            counts = b.scatter(
                counts, indices, is_known.astype(FLOAT32).value, 0, SUM, "the counts"
            )
    result, mode = Term(b, counts), node.choice("mode", "TF", "IDF", "TFIDF")
    result = result.at_most(1) if mode == "IDF" else result
    if mode != "TF" and "weights" in given:
        result = result * b.reshape(b.constant(np.array(given["weights"], np.float32)), [width])
    return result.reshape(*outer, width).value


def _gaps(most_skipped: int, length: Expr) -> range:
    if most_skipped < 0:
        raise VerifyError(f"max_skip_count must not be negative, got {most_skipped}")
    if (count := min(most_skipped, length.high) + 1) > MOST_UNROLLED_STEPS:
        raise UnsupportedError(f"n-grams with over {MOST_UNROLLED_STEPS} lengths of skip")
    return range(1, count + 1)


def _look_up(grams: Sequence[Term], pool: np.ndarray) -> tuple[Term, Term]:
    """Each n-gram's row in the pool, and whether it has one, found one token at a time."""
    b, shape = grams[0].b, grams[0].shape
    # The rank of each prefix among the pool's prefixes, for the n-grams and for the pool's rows.
    found, known, is_known = size_term(b, 0), np.zeros(len(pool), np.int64), size_term(b, 1) > 0
    for tokens, column in zip(grams, pool.T, strict=True):
        vocabulary, numbers = np.unique(column, return_inverse=True)
        word, is_word = _rank(tokens.reshape(1, product(shape)), vocabulary)
        prefixes, known = np.unique(known * len(vocabulary) + numbers, return_inverse=True)
        found, is_prefix = _rank(found * len(vocabulary) + word, prefixes)
        is_known = is_known & is_word & is_prefix
    rows = Term(b, b.constant(np.unique(known, return_index=True)[1].astype(np.int64)))
    return rows.take(found).reshape(*shape), is_known.reshape(*shape)


def _rank(values: Term, ascending: np.ndarray) -> tuple[Term, Term]:
    """Where each value would stand in `ascending`, and whether it is there."""
    b, low, high = values.b, int(ascending[0]), int(ascending[-1])
    table = Term(b, b.constant(ascending))
    if high - low < _LARGEST_TABLE:
        places = np.searchsorted(ascending, np.arange(low, high + 1))
        place = Term(b, b.constant(places)).take(values.clip(low, high) - low)
    else:
        place = (count_at_most(table.along(1, 2), values) - 1).at_least(0)
    return place, table.take(place).equals(values)
