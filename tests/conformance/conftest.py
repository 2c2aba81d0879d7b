"""One suite for every cluster. Under tools/with-cluster, it runs on that one alone."""

import contextlib
import functools

import pytest
from support import MANAGED

import skerry
from skerry import testing

HOSTS = "local?hosts=3&cpus=8&memory=4g"


@pytest.fixture(params=[MANAGED or HOSTS], ids=["real"])
def cluster(request):
    """It has three hosts, of at most 4 GiB each."""
    return request.param


@pytest.fixture(params=["real"] if MANAGED else ["real", "simulated"])
def run(request, cluster):
    if request.param == "simulated":
        return functools.partial(testing.run, cluster=HOSTS)
    return functools.partial(skerry.run, cluster=cluster)


def destroy(app):
    with contextlib.suppress(skerry.AppNotFound):  # the test has done it
        app.destroy()


@pytest.fixture
def start(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as apps:

        def start(**roles):
            spec = {"name": tmp_path.name[:50], "roles": roles}
            app = skerry.start(spec, cluster, wait=False)
            apps.callback(destroy, app)
            app.wait_ready()
            return app

        yield start
