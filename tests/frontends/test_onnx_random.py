"""The random operators. The bounds are six or more standard errors wide."""

import pickle

import numpy as np
import pytest

import tensmith as ts
from support.models import Model
from support.nodes import Input, case, fed

COUNT = 100_000


def drawn(*arguments, **options):
    node = case(*arguments, seed=options.pop("seed", 1.0), **options)
    return ts.compile(node.model())(**node.feeds({"n": COUNT}))


@pytest.mark.parametrize(("code", "dtype"), [(1, "float32"), (10, "float16"), (11, "float64")])
def test_uniform_and_normal_have_their_quantiles(code, dtype):
    flat = drawn("RandomUniform", shape=[COUNT], low=2.0, high=6.0, dtype=code)
    bell = drawn("RandomNormalLike", Input("n", "int8"), mean=1.0, scale=2.0, dtype=code)
    assert flat.dtype == bell.dtype == dtype
    assert 2 <= flat.min() <= flat.max() <= 6
    np.testing.assert_allclose([np.mean(flat < x) for x in (3, 4, 5)], [0.25, 0.5, 0.75], atol=0.01)
    below = [np.mean(bell < x) for x in (-3, -1, 1, 3)]
    np.testing.assert_allclose(below, [0.0228, 0.1587, 0.5, 0.8413], atol=0.01)
    assert abs(np.corrcoef(bell[1:], bell[:-1])[0, 1]) < 0.02


def test_only_a_seed_repeats_numbers():
    m = Model()
    free = [m.RandomNormal(shape=[64]) for _ in range(2)]
    seeded = [m.RandomUniform(shape=[64], seed=seed) for seed in (1.0, 1.5)]
    module = ts.compile(m.finish(*free, *seeded))
    first, second = module(), pickle.loads(pickle.dumps(module))()
    np.testing.assert_array_equal(first[2:], second[2:])
    assert len({x.tobytes() for x in (*first, *second[:2], *module()[:2])}) == 8


def test_bernoulli_and_multinomial_follow_their_chances():
    chances = np.float32([0, 0.1, 0.6, 0.3, 0])
    ones = drawn("Bernoulli", np.tile([*chances, 1], (COUNT, 1)))
    np.testing.assert_allclose(ones.mean(0), [*chances, 1], atol=0.01)
    with np.errstate(divide="ignore"):
        logits = np.log([chances, chances[::-1]]) + 50
    picks = drawn("Multinomial", fed(logits, "float32"), sample_size=COUNT)
    shares = np.array([np.bincount(row, minlength=5) / COUNT for row in picks])
    np.testing.assert_allclose(shares, [chances, chances[::-1]], atol=0.01)
    assert picks.dtype == np.int32
    assert not shares[:, [0, 4]].any()


@pytest.mark.parametrize(("training", "share"), [(True, 0.75), (False, 1)])
def test_dropout_scales_what_it_keeps(training, share):
    ones, ratio = Input("n", low=1, high=1), np.float32(0.25)
    result, kept = drawn("Dropout", ones, ratio, fed(training, "bool"), outputs=2, seed=1)
    np.testing.assert_allclose(result, kept / share, 1e-6)
    assert kept.mean() == pytest.approx(share, abs=0.01)


def test_each_call_of_a_module_inside_a_function_draws_anew():
    m = Model()
    noisy = ts.compile(m.finish(m.Add(m.input("x", [1]), m.RandomUniform(shape=[1], dtype=1))))
    difference = ts.jit(lambda x: noisy(x) - noisy(x))
    assert any(difference(np.zeros(1, np.float32)) for _ in range(3))
