"""A file of each format version, as Tensmith once wrote it, must go on working.

If a change breaks this, then it changes the format: raise `archive.VERSION`, and run this file
(`PYTHONPATH=tests python tests/driver/test_formats.py`) to write the new version's sample.
"""

from pathlib import Path

import numpy as np
import pytest

import tensmith as ts
from support import assert_close
from support.models import Model
from tensmith.runtime import archive

FOLDER = Path(__file__).with_name("formats")
TARGET = ts.Target("x86_64-linux-gnu", "x86-64")
TABLE = (np.arange(160, dtype="f").reshape(10, 16) % 7) - 3
WEIGHTS = (np.arange(128, dtype="f").reshape(16, 8) % 5) - 2


def sample():
    """It uses threads, the arena, an error and an output that the code allocates."""
    m = Model()
    ids = m.input("ids", ["n"], "int64")
    return m.finish(m.MatMul(m.Gather(TABLE, ids), WEIGHTS), m.NonZero(ids))


def check(module):
    ids = np.arange(5000) % 10
    product, places = module(ids)
    assert_close(product, TABLE[ids] @ WEIGHTS)
    assert_close(places, np.array(np.nonzero(ids)))
    with pytest.raises(ts.BoundsError, match=r"index 10 is outside .* size 10"):
        module(ids + 1)


@pytest.mark.parametrize("version", range(1, archive.VERSION + 1))
def test_the_sample_of_each_version_is_read(version, tmp_path):
    if obstacle := TARGET.machine.obstacle():
        pytest.skip(obstacle)
    module = ts.load(FOLDER / f"version-{version}.tsm", threads=2)
    check(module)
    check(ts.compile(module.graph()))
    module.export(tmp_path / "sample.c")
    assert "sample_run(" in (tmp_path / "sample.c").read_text()


if __name__ == "__main__":
    ts.compile(sample(), target=TARGET).save(FOLDER / f"version-{archive.VERSION}.tsm")
