"""What the tests share."""

import numpy as np


def relative_error(got, want):
    want = np.asarray(want, np.float64)
    return np.linalg.norm(got - want) / max(np.linalg.norm(want), 1e-300)


def assert_close(got, want, tolerance=1e-5):
    assert got.shape == want.shape
    if got.dtype.kind == "f":
        assert relative_error(got, want) <= tolerance
    else:
        np.testing.assert_array_equal(got, want)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


class Foreign:
    """A tensor of some other library, which offers nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()
