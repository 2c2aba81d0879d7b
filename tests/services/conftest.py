import contextlib
import json
import subprocess
import sys

import pytest

import skerry


@pytest.fixture(autouse=True)
def stop_apps(survivors, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    for status in skerry.apps():
        with contextlib.suppress(skerry.AppError):
            skerry.connect(status.name).stop(timeout=30)


@pytest.fixture
def cli():
    def run(*args, expect=0, **options):
        command = [sys.executable, "-m", "skerry", *map(str, args)]
        options = options or {"stdin": subprocess.DEVNULL}
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
        assert done.returncode == expect, done.stderr
        assert "Traceback" not in done.stderr
        return (
            json.loads(done.stdout) if "--json" in args else done.stderr if expect else done.stdout
        )

    return run
