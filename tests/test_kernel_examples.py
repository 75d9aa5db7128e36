"""The examples of hand-written kernels, as scripts and on awkward sizes."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from support.guarded import call_guarded

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(("script", "name"), [("blur", "blur"), ("equalize_histogram", "equalize")])
def test_an_example_matches_numpy(script, name, capsys):
    example = runpy.run_path(str(EXAMPLES / f"{script}.py"), run_name="__main__")
    assert "NumPy" in capsys.readouterr().out
    for shape in [(1, 1), (2, 33), (33, 2), (65, 64), (70, 97)]:
        pixels = np.random.default_rng(shape).integers(0, 256, shape, np.uint8)
        want = example[f"{name}_with_numpy"](pixels)
        for at_end in (True, False):
            (got,) = call_guarded(example[name], [pixels], [want], at_end)
            np.testing.assert_array_equal(got, want)
