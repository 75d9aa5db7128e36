"""Each dot-product intrinsic gives the plain sum, as an instruction and as plain arithmetic."""

import numpy as np
import pytest

import tensmith as ts
from support import assert_close
from support.narrow import ARM_DOTS, X86, run_on_arm

DOTS = ts.intrinsics
DEPTH, COLUMNS = 10, 19


def tensorized(dot, lanes, target):
    """The module, operands that reach the ends of their types, and their product."""
    A, B = map(ts.placeholder, [(3, DEPTH), (DEPTH, COLUMNS)], dot.factors)
    k = ts.reduce_axis(DEPTH)
    C = ts.compute(
        (3, COLUMNS), lambda i, j: ts.sum(dot.widen(A[i, k]) * dot.widen(B[k, j]), k, dot.total)
    )
    s = ts.Schedule([C])
    s[C].tensorize(s[C].split(*s[C].reduce_axes, dot.length)[1], dot)
    s[C].vectorize(s[C].axes[1], lanes)
    random = np.random.default_rng(0)

    def values(x):
        if x.dtype.is_float:
            return random.standard_normal(x.shape).astype(x.dtype.numpy)
        limits = np.iinfo(x.dtype.numpy)
        return random.choice([limits.min, limits.max, 3], x.shape).astype(x.dtype.numpy)

    a, b = values(A), values(B)
    want = a.astype(dot.total.numpy) @ b.astype(dot.total.numpy)
    return ts.compile([A, B, C], schedule=s, target=target), [a, b], want


@pytest.mark.parametrize("dot", DOTS.DOTS, ids=lambda dot: dot.name)
@pytest.mark.parametrize(
    ("target", "lanes"), [("interpreter", 4), ("c", 4), ("cpu", 4), ("cpu", 16), ("cpu", 2)]
)
def test_the_sum_is_the_plain_one(dot, target, lanes):
    module, inputs, want = tensorized(dot, lanes, target)
    assert_close(module(*inputs), want)


@pytest.mark.parametrize(
    ("dot", "cpu", "lanes", "instruction"),
    [
        (DOTS.dot_u8_i8, "znver5", 16, "vpdpbusd"),
        (DOTS.dot_i16_i16, "znver5", 8, "vpdpwssd"),
        (DOTS.dot_i16_i16, "x86-64-v4", 16, "pmaddw"),
        (DOTS.dot_i16_i16, "x86-64", 4, "pmadd"),
        (DOTS.dot_bf16, "znver5", 16, "dpbf16ps"),
        (DOTS.dot_bf16, "sapphirerapids", 8, "dpbf16ps"),
    ],
)
def test_x86_has_an_instruction(dot, cpu, lanes, instruction):
    module, inputs, want = tensorized(dot, lanes, ts.Target(X86, cpu))
    assert instruction in module.source()
    if not ts.Target(X86, cpu).machine.obstacle():
        assert_close(module(*inputs), want)


@pytest.mark.parametrize(
    ("dot", "instruction"),
    [(DOTS.dot_u8_i8, ".usdot"), (DOTS.dot_i8_i8, ".sdot"), (DOTS.dot_bf16, ".bfdot")],
)
def test_arm_has_an_instruction(dot, instruction, tmp_path):
    module, inputs, want = tensorized(dot, 4, ARM_DOTS)
    assert instruction in module.source()
    assert_close(run_on_arm(module, inputs, tmp_path), want)


def test_a_plain_sum_of_bfloat16_keeps_its_subnormals_and_so_is_refused():
    x, k = ts.placeholder((2,), "bfloat16"), ts.reduce_axis(2)
    total = ts.compute((), lambda: ts.sum(x[k] * x[k], k))
    stage = ts.Schedule([total])[total]
    with pytest.raises(ts.ScheduleError, match="bfloat16 by bfloat16"):
        stage.tensorize(*stage.reduce_axes, DOTS.dot_bf16)
    with pytest.raises(ts.ArgumentError, match="multiplies uint8 by int8"):
        DOTS.dot_u8_i8.widen(x[0])
