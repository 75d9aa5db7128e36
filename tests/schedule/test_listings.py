"""The text of lowered functions."""

import numpy as np

import tensmith as ts
from support import normal


def listing(head, columns, *assignments):
    """A function that is one nest of 100 rows for each assignment."""
    nest = """\
  serial for (i, 0, 100)
  {{
    serial for (j, 0, {})
    {{
      {}
    }}
  }}
"""
    return head + "\n{\n" + "".join(nest.format(columns, each) for each in assignments) + "}"


def test_a_read_cache_and_a_write_cache_are_stages_of_their_own():
    A, B = (ts.placeholder((100, 20), name=name) for name in "AB")
    C = ts.compute((100, 20), lambda i, j: A[i, j] + B[i, j], name="C")
    s = ts.Schedule([C])
    read, written = s[A].cache_read("shared", [C]), s[C].cache_write("local")
    assert (read.name, written.name) == ("A_read_cache", "C_write_cache")
    function = ts.lower(s, [A, B, C], name="fn")
    assert str(function) == listing(
        "function fn (_A, _B, _C)",
        20,
        "A_read_cache[i, j] = A[i, j]",
        "C_write_cache[i, j] = (A_read_cache[i, j] + B[i, j])",
        "C[i, j] = C_write_cache[i, j]",
    )
    a, b = normal(100, 20), normal(100, 20, seed=1)
    np.testing.assert_array_equal(ts.build(function)(a, b), a + b)


def test_inlined_constants_merge_and_a_cache_can_be_the_output():
    A, B = (ts.placeholder((100, 100), name=name) for name in "AB")
    C = ts.compute((100, 100), lambda i, j: A[i, j] + 1.0, name="C")
    C0 = ts.compute((100, 100), lambda i, j: C[i, j] + 1.0, name="C0")
    C1 = ts.compute((100, 100), lambda i, j: C0[i, j] + 1.0, name="C1")
    s = ts.Schedule([C1])
    s[C].inline()
    s[C0].inline()
    function = ts.lower(s, [A, B, s[C1].cache_write("shared")], name="fn")
    assert str(function) == listing(
        "function fn (_A, _B, _C1_write_cache)",
        100,
        "C1_write_cache[i, j] = (3.00000000f + A[i, j])",
        "C1[i, j] = C1_write_cache[i, j]",
    )
    a = normal(100, 100)
    np.testing.assert_array_equal(ts.build(function)(a, a), a + 3)


def test_different_things_never_print_under_one_name():
    A, B = ts.placeholder((ts.dim("j"),)), ts.placeholder((4,))
    P = ts.compute(A.shape, lambda i: A[i] + B[0])
    Q = ts.compute(A.shape, lambda j: P[0] + P[j])
    Y = ts.compute(A.shape, lambda i: Q[i] + Q[0])
    s = ts.Schedule([Y])
    s[P].compute_at(Y, *s[Y].axes)
    s[Q].compute_at(Y, *s[Y].axes)
    lines = [line.strip() for line in str(ts.lower(s, [A, B, Y])).splitlines()]
    assert lines[0] == "function kernel (_input, _input_2, _compute)"
    assert [line for line in lines if "=" in line] == [
        "compute_2[i_2] = (input[i_2] + input_2[0])",
        "compute_3[j_2] = (compute_2[0] + compute_2[j_2])",
        "compute[i] = (compute_3[i] + compute_3[0])",
    ]
