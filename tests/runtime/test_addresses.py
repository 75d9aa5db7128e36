import ctypes

import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal
from support.kernels import matmul
from tensmith import abi
from tensmith.driver.loading import support_library
from tensmith.runtime.addresses import AddressCall

TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def test_loops_run_on_a_lent_team_even_if_only_one_member_comes():
    sizes = []

    @ctypes.CFUNCTYPE(None, TASK, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int32)
    def run_on_each(task, data, size, flags):
        sizes.append(size)
        task(data)

    thread_number = ctypes.CFUNCTYPE(ctypes.c_int32)(lambda: 1)
    team = abi.Team(*(ctypes.cast(f, ctypes.c_void_p) for f in (run_on_each, thread_number)))
    module = ts.compile(matmul(ts.dim("n"), 200, 150), threads=3)
    arrays = [normal(300, 200), normal(200, 150), np.zeros((300, 150), np.float32)]
    call = AddressCall(module, [x.shape for x in arrays], support_library())
    call([x.ctypes.data for x in arrays], [], team)
    assert_close(arrays[2], arrays[0] @ arrays[1])
    assert set(sizes) == {3}

    sizes.clear()
    module(*arrays[:2])
    assert not sizes


def test_numbers_are_passed_and_a_failure_is_explained():
    table, index = ts.placeholder((4,), "float32", name="table"), ts.scalar("int64", name="index")
    module = ts.compile([table, index, ts.compute((1,), lambda _: table[index], name="picked")])
    arrays = [normal(4), np.zeros(1, np.float32)]
    call = AddressCall(module, [(4,), None, (1,)], support_library())
    call([x.ctypes.data for x in arrays], [2], None)
    assert arrays[1] == arrays[0][2]
    with pytest.raises(ts.BoundsError, match="index 9 is outside"):
        call([x.ctypes.data for x in arrays], [9], None)
