import numpy as np

from support import assert_close, normal
from support.graphs import run_graph
from tensmith.graph.decompose import attention, norms, products
from tensmith.graph.types import shape_of
from tensmith.loops.polynomial import as_index


def test_grouped_causal_attention_with_a_row_that_sees_nothing():
    query, key, value = normal(2, 6, 4, 8), normal(2, 3, 7, 8), normal(2, 3, 7, 5)
    mask = normal(4, 7) > -1
    mask[2] = False

    def attend(b, query, key, value, mask):
        key, value = (attention.repeat_heads(b, x, shape_of(query)[1]) for x in (key, value))
        scores = attention.scores(b, query, key, 0.3, mask, as_index(3))
        return products.matmul(b, norms.masked_softmax(b, scores, [3]), value)

    weights = np.exp(0.3 * query @ key.repeat(2, 1).mT) * mask * np.tri(4, 7, 3)
    want = weights / np.maximum(weights.sum(-1, keepdims=True), 1e-30) @ value.repeat(2, 1)
    assert_close(run_graph(attend, query, key, value, mask), want)
