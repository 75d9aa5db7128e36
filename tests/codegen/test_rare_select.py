import numpy as np
import pytest

import tensmith as ts
from support import normal
from tensmith.loops.build import select
from tensmith.loops.expr import RareSelect
from tensmith.te.value import Value


@pytest.mark.parametrize("lanes", [1, 8])
def test_a_rare_side_is_right_whether_no_lane_some_or_all_need_it(lanes):
    x = ts.placeholder((ts.dim("n"),))

    def element(i):
        sides = (x[i] > 2, (x[i] + 1) * x[i] - 7, x[i] + 1)
        return Value(select(*(side.expr for side in sides), kind=RareSelect))

    y = ts.compute(x.shape, element)
    schedule = ts.Schedule([y])
    schedule[y].vectorize(schedule[y].axes[0], lanes)
    module = ts.compile([x, y], schedule=schedule)
    data = np.concatenate([normal(203), np.full(20, 3, np.float32)])
    np.testing.assert_array_equal(module(data), np.where(data > 2, (data + 1) * data - 7, data + 1))
    assert "branch_weights" in module.source()
