"""A function is pickled again unless it cannot have changed."""

import functools
import math
import sys
import types

import pytest

from skerry.wire import functions

SOURCE = """
import dataclasses, math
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
@dataclasses.dataclass
class Row:
    tags = [1]
    size: int = 1
    @property
    def doubled(self): return self.size * 2
def rows(): return [Row().doubled, *Row.tags, getattr(Row, "extra", 0)]
"""


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", module := types.ModuleType("__main__"))
    exec(SOURCE, vars(module))
    return vars(module)


def test_what_cannot_have_changed_is_pickled_once(script, monkeypatch):
    cache = functions.Functions()
    steady = [script["steady"], functools.partial(script["steady"], 2, y=3), math.sqrt, int]
    steady += script["rows"], script["mutable"]
    first = [cache.share(function) for function in steady]
    monkeypatch.setattr(functions, "TaskPickler", None)
    assert [cache.share(function) for function in steady] == first


def test_the_same_content_is_the_same_function(script):
    cache = functions.Functions()
    script["TABLE"] += range(1000)  # too long for a proof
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
        ("rows", "Row.tags.append(2)"),
        ("rows", "Row.extra = 3"),
        ("rows", "Row.doubled.fget.__code__ = (lambda self: 4).__code__"),
        ("rows", "Row.__init__.__defaults__ = (5,)"),
    ],
)
def test_every_change_is_seen(pool, script, name, change):
    function = script[name]
    before = pool.submit(function).result()
    exec(change, script)
    assert pool.submit(function).result() == function() != before
