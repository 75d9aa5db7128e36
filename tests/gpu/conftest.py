import pytest

from support.gpu import any_gpu, has_gpu, stand_in


@pytest.fixture
def gpu():
    """The real GPU, if there is one."""
    with any_gpu():
        yield


@pytest.fixture
def driver():
    """The stand-in, for tests that watch what the driver is asked to do."""
    with stand_in() as made:
        yield made


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture
def no_gpu():
    if has_gpu():
        pytest.skip("this machine has a GPU")


def pytest_itemcollected(item):
    if "gpu" in item.fixturenames:
        item.add_marker("gpu")
