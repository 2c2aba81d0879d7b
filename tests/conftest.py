import os
import subprocess
import sys
import textwrap
import uuid

import psutil
import pytest
from support import wait_until

import skerry


def processes_marked(mark):
    found = []
    for process in psutil.process_iter():
        try:
            if process.environ().get("SKERRY_TEST") == mark and process.status() != "zombie":
                found.append(process)
        except psutil.Error:
            pass
    return found


@pytest.fixture(autouse=True)
def survivors(monkeypatch, tmp_path_factory):
    """Runs each test as a user would, and fails it if it leaves a process or temporary file."""
    mark, scratch = uuid.uuid4().hex, tmp_path_factory.mktemp("scratch")
    for name in "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "SKERRY_CLUSTER":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SKERRY_TEST", mark)
    monkeypatch.setenv("SKERRY_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("XDG_CONFIG_HOME", os.environ["SKERRY_HOME"])
    monkeypatch.setenv("TMPDIR", str(scratch))
    yield lambda: processes_marked(mark)
    try:
        wait_until(lambda: not processes_marked(mark), "every process has ended", seconds=10)
    finally:
        for process in processes_marked(mark):
            process.kill()
    assert os.listdir(scratch) == []


@pytest.fixture(params=["local", "local?hosts=2"])
def cluster(request):
    """Both kinds of link: local sockets and TLS."""
    return request.param


@pytest.fixture
def pool():
    with skerry.Pool(2) as pool:
        yield pool


@pytest.fixture
def python(tmp_path):
    """Starts a script, in a process group of its own."""
    started = []

    def start(source, *args, **options):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": tmp_path}
        command = [sys.executable, *(args or [script])]
        started.append(subprocess.Popen(command, text=True, process_group=0, **pipes | options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def output_of(python):
    def run(source, *args, **options):
        process = python(source, *args, **options)
        out, err = process.communicate(timeout=60)
        assert (process.returncode, err) == (0, ""), err
        return out

    return run
