"""A function is pickled again unless it cannot have changed."""

import functools
import math
import pickle

import pytest

from skerry.wire import functions

SOURCE = """
import math
LIMIT, TABLE = (1, "a"), [1]
def helper(): return LIMIT
def steady(x=1, *, y=2): return [math.floor(x), y, helper(), getattr(steady, "tag", None)]
def nested(): return [LIMIT for _ in "x"]
def mutable(): return list(TABLE)
def make():
    n = 1
    def bump():
        nonlocal n
        n += 1
    return lambda: n, bump
closure, bump = make()
"""


@pytest.fixture
def script():
    exec(SOURCE, namespace := {"__name__": "__main__"})
    return namespace


def test_what_cannot_have_changed_is_pickled_once(script, monkeypatch):
    cache = functions.Functions()
    steady = [script["steady"], functools.partial(script["steady"], 2, y=3), math.sqrt, int]
    first = [cache.share(function) for function in steady]
    monkeypatch.setattr(functions, "dumps_function", None)
    assert [cache.share(function) for function in steady] == first


def test_the_same_content_is_the_same_function(script):
    cache = functions.Functions()
    assert cache.share(script["mutable"]) is cache.share(script["mutable"])


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("steady", "LIMIT = 2"),
        ("steady", "def helper(): return 3"),
        ("steady", "helper.__code__ = (lambda: 4).__code__"),
        ("steady", "steady.__defaults__ = (5,)"),
        ("steady", "steady.__kwdefaults__['y'] = 6"),
        ("steady", "steady.tag = 7"),
        ("nested", "LIMIT = 8"),
        ("mutable", "TABLE.append(9)"),
        ("closure", "bump()"),
    ],
)
def test_every_change_is_seen(script, name, change):
    cache, function = functions.Functions(), script[name]
    before = pickle.loads(cache.share(function).body)()
    exec(change, script)
    assert pickle.loads(cache.share(function).body)() == function() != before
