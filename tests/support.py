"""Helpers for tests, and for the tasks that they run."""

import asyncio
import ctypes
import functools
import inspect
import os
import signal
import time
from pathlib import Path

import psutil


def wait_until(condition, what="the condition holds", seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.005)
    return found


async def until(condition):
    async with asyncio.timeout(30):
        while not (found := condition()):
            await asyncio.sleep(0.005)
    return found


def driven(test=None, *, on=None, **options):
    """Runs an async test as a driver function, on its `cluster` fixture if it takes one."""
    if test is None:
        return functools.partial(driven, on=on, **options)

    @functools.wraps(test)
    def run(**fixtures):
        import skerry

        cluster = fixtures.get("cluster", on)
        skerry.run(functools.partial(test, **fixtures), cluster=cluster, **options)

    run.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
    return run


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def echo(value):
    return value


def fail(error):
    raise error


def note(path, text="ran"):
    with open(path, "a") as file:
        file.write(f"{text}\n")


def notes(path):
    return Path(path).read_text().splitlines() if os.path.exists(path) else []


def hold(gate):
    """Announces itself with `gate.held`, and runs until `gate` exists."""
    note(f"{gate}.held", os.getpid())
    wait_until(lambda: os.path.exists(gate), seconds=80)
    return os.getpid()


def holders(gate, count=1):
    wait_until(lambda: len(notes(f"{gate}.held")) >= count, f"{count} tasks hold {gate}")
    return [int(pid) for pid in notes(f"{gate}.held")]


def hold_gil(seconds):
    ctypes.PyDLL(None).sleep(seconds)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_once(marker, value=None):
    if not os.path.exists(marker):
        note(marker)
        die()
    return value


def hog():
    hoard = []
    while True:
        hoard.append(b"x" * (8 << 20))
        time.sleep(0.002)
