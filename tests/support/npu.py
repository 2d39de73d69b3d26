"""A pytest plugin that puts the meter between the plugin and Qualcomm's library, before JAX starts."""

import pytest

from .meter import Meter

pytest.register_assert_rewrite("support.on_npu")

METER = pytest.StashKey[Meter]()


def pytest_configure(config: pytest.Config) -> None:
    config.stash[METER] = Meter()


@pytest.fixture(scope="session")
def npu(pytestconfig: pytest.Config) -> Meter:
    """The meter: `with npu.watch() as seen` counts launches, and `with npu.fault("corrupt")` spoils them."""
    return pytestconfig.stash[METER]
