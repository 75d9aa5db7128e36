"""A table that is both looked up in and multiplied by is stored once."""

import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal
from support.models import Model, check_model

IDS = {"ids": np.array([[0, 1, 63, 64, 65], [-1, 499, 300, 128, 7]])}


def language_model(table, head):
    m = Model()
    words = m.Identity(table)
    hidden = m.Tanh(m.Gather(words, m.input("ids", ["batch", "length"], "int64")))
    return m.finish(m.MatMul(hidden, head(m, words)))


def stored_bytes(module):
    return module.origin.executable.weights.nbytes


@pytest.mark.parametrize("shape", [(501, 72), (512, 768)])
@pytest.mark.parametrize("written_twice", [False, True])
def test_embeddings_that_are_tied_to_the_last_product(tmp_path, shape, written_twice):
    table = normal(*shape)
    model = language_model(table, lambda m, words: table.T if written_twice else m.Transpose(words))
    module = check_model(model, IDS)
    assert stored_bytes(module) < 1.2 * table.nbytes
    with pytest.raises(ts.BoundsError, match=f"index {shape[0]} is outside"):
        module(np.array([[shape[0]]]))

    module.save(tmp_path / "m.tsm")
    assert (tmp_path / "m.tsm").stat().st_size < 1.2 * table.nbytes + 200_000
    recovered = ts.compile(ts.load(tmp_path / "m.tsm").graph(), target="cpu")
    assert_close(recovered(**IDS), module(**IDS), 1e-6)


def test_tables_that_differ_in_one_bit_are_not_tied():
    table = normal(500, 72)
    table[499, 3], other = 0.0, table.copy()
    other[499, 3] = -0.0
    assert (
        stored_bytes(check_model(language_model(table, lambda *_: other.T), IDS)) > 2 * table.nbytes
    )


@pytest.mark.parametrize(("start", "stop"), [(0, 490), (5, 500)])
def test_a_packed_part_of_a_table_does_not_stand_for_the_whole(start, stop):
    model = language_model(
        normal(500, 72), lambda m, words: m.Transpose(m.Slice(words, [start], [stop]))
    )
    check_model(model, IDS)
