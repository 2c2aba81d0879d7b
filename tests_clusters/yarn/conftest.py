"""Run these under `tools/with-cluster`, once for each of its YARN variants."""

import asyncio
import inspect
import uuid

import pytest
from hadoop import VARIANT


def pytest_configure(config):
    config.addinivalue_line("markers", "on(*variants): the clusters that a test is for")


def pytest_collection_modifyitems(config, items):
    def applies(item):
        mark = item.get_closest_marker("on")
        return mark is None or VARIANT in mark.args

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if inspect.iscoroutinefunction(test := pyfuncitem.obj):
        names = inspect.signature(test).parameters
        asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in names}))
        return True


@pytest.fixture(autouse=True)
def _as_a_user(monkeypatch):
    if not (VARIANT or "").startswith("yarn"):
        pytest.exit("these tests need a cluster: tools/with-cluster yarn pytest ...", 2)
    for name in "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HADOOP_USER_NAME", "alice")  # as under Kerberos


@pytest.fixture
def folder():
    """A new name on HDFS."""
    return f"/test-{uuid.uuid4().hex}"
