import pytest

import tensmith as ts


def test_switching_a_level_off_switches_off_those_above_it():
    assert ts.Target(features="-avx512f").vector_bytes <= 32
    assert ts.Target(features="-avx").vector_bytes == 16
    assert ts.Target(cpu="x86-64").vector_registers == 16


@pytest.mark.parametrize(
    "options",
    [
        {"cpu": "z80"},
        {"features": "+warp"},
        {"features": "avx2"},
        {"triple": "a-b-c"},
        {"backend": ""},
    ],
)
def test_what_llvm_would_abort_on_is_refused(options):
    with pytest.raises(ts.UnsupportedError):
        ts.Target(**options)
