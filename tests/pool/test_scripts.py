"""A worker mirrors a script's globals and classes, so they behave as they do in one process."""

import sys
import textwrap

import pytest

PRELUDE = """
import collections, dataclasses, enum, functools, gc, pickle, threading, typing, weakref, skerry
pool = skerry.Pool(1)
def run(function, *args): return pool.submit(function, *args).result()
"""


@pytest.fixture
def check(output_of):
    return lambda source: output_of(PRELUDE + textwrap.dedent(source))


def test_a_global_lasts_until_the_caller_changes_it(check):
    check("""
        COUNT, OTHER = 0, {}
        def bump(*_):
            global COUNT
            COUNT += 1
            return COUNT + len(OTHER) * 0
        class Job:
            def go(self, _): return bump()
        assert list(pool.map(Job().go, "ab")) == [1, 2]
        assert list(pool.map(functools.partial(bump, []), "ab")) == [3, 4]
        OTHER[1] = 1
        for i in range(1200):
            pool.submit(lambda i=i: i)
        assert (run(bump), run(lambda: COUNT)) == (5, 5)
        COUNT = 10
        assert run(bump) == 11
        del COUNT
        assert type(pool.submit(bump).exception()) is NameError
    """)


def test_what_an_initializer_sets_lasts(check):
    check("""
        HIDDEN, TABLE = None, {}
        ALIAS = TABLE
        class State: db = None
        def start():
            State.db = TABLE["db"] = "open"
            globals()["HIDDEN"] = 1
        pool = skerry.Pool(1, initializer=start)
        assert run(lambda _: (State.db, HIDDEN, ALIAS), State()) == ("open", 1, {"db": "open"})
        State.db = "mine"
        assert run(lambda: State.db) == "mine"
    """)


def test_a_context_keeps_its_class_when_the_caller_changes_it(check):
    check("""
        class Shard:
            step, hits = 1, 0
            def query(self):
                Shard.hits += self.step
                return Shard.hits if isinstance(self, Shard) else None
        async def main(driver):
            [evaluator] = await driver.request(1)
            shard = await evaluator.context(Shard)
            assert [await shard.run(Shard.query) for _ in range(3)] == [1, 2, 3]
            Shard.step = 10
            assert await shard.run(Shard.query) == 10
        skerry.run(main)
    """)


def test_globals_that_share_an_object_still_share_it(check):
    check("""
        class Node: pass
        START, UNSET, CACHE = Node(), object(), {}
        GRAPH = {START: "found"}
        def look(x=UNSET, cache=CACHE): return GRAPH[START], x is UNSET, cache is CACHE
        TABLE = [look]
        assert run(lambda: len(GRAPH)) == 1
        assert run(look) == ("found", True, True)
        assert run(lambda: TABLE[0] is look)
    """)


def test_classes_that_refer_to_each_other_arrive_whole(check):
    check("""
        REGISTRY = {}
        class Base:
            def __init_subclass__(cls): REGISTRY[cls.__name__] = cls
        class Leaf(Base): pass
        Base.default = Leaf
        class Point(typing.NamedTuple):
            x: int
            def shifted(self): return self.x - ORIGIN.x
        ORIGIN = Point(1)
        class Corner(enum.Enum):
            FAR = Point(9)
        assert run(lambda: (Base.default, REGISTRY)) == (Leaf, {"Leaf": Leaf})
        assert run(lambda corner: corner.value.shifted(), Corner.FAR) == 8
    """)


def test_the_standard_librarys_tools_work_on_a_scripts_code(check):
    check("""
        @functools.cache
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        @functools.singledispatch
        def kind(_): return "other"
        kind.register(int, lambda _: "int")
        class Inner: pass
        @dataclasses.dataclass
        class Row:
            inner: "typing.Optional[Inner]"
            tags: list = dataclasses.field(default_factory=list)
            @functools.cached_property
            def size(self): return len(self.tags)
        assert (run(fib, 30), run(lambda: fib.cache_info().currsize)) == (832040, 31)
        assert run(lambda: (kind(1), kind(""))) == ("int", "other")
        assert run(lambda row: pickle.loads(pickle.dumps(row)).size, Row(None)) == 0
        assert run(typing.get_type_hints, Row) == typing.get_type_hints(Row)
        assert run(lambda: dataclasses.fields(Row)[0].default is dataclasses.MISSING)
    """)


def test_deferred_annotations_arrive_and_may_name_what_does_not_exist(check):
    check("""
        class Plain:
            later: Later
        class Later: pass
        class Keys(typing.TypedDict):
            size: int
        @dataclasses.dataclass
        class Row:
            frame: pandas.DataFrame
        def unwrap[T](row: Row, *, default: pandas.Series = 5) -> T: return row.frame or default
        assert run(typing.get_type_hints, Plain) == {"later": Later}
        assert run(typing.get_type_hints, Keys) == {"size": int}
        assert (run(unwrap, Row(0)), run(lambda: Row(1))) == (5, Row(1))
        assert run(lambda: unwrap.__annotations__["default"]) == "pandas.Series"
        async def main(driver: pandas.Driver): return unwrap(Row(7))
        assert skerry.submit(main).result() == 7
    """)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="these are new in Python 3.15")
def test_a_script_may_import_lazily_and_have_sentinels(check):
    check("""
        lazy import colorsys, xml.dom.minidom
        lazy from fractions import Fraction
        NOTHING = sentinel("NOTHING")
        def work(given=NOTHING): return colorsys.ONE_THIRD, Fraction(1, 2), given is NOTHING, given
        assert run(work) == run(work, NOTHING) == (1 / 3, 0.5, True, NOTHING)
        assert run(lambda: xml.dom.minidom.parseString("<a/>").firstChild.tagName) == "a"
    """)


def test_a_scripts_values_survive_exceptions_and_nested_pools(check):
    check("""
        @dataclasses.dataclass
        class Row: n: int
        def refuse(): raise ValueError(Row(1))
        def make(): return Row(2)
        def nest():
            with skerry.Pool(1) as inner: return inner.submit(make).result()
        assert pool.submit(refuse).exception().args == (Row(1),)
        assert run(nest) == Row(2)
    """)


def test_a_retry_sees_the_globals_of_its_submission(check):
    check("""
        import os
        def read():
            if not os.path.exists("died"):
                open("died", "w").close(), os._exit(1)
            return VALUE
        futures = []
        for VALUE in range(3):
            futures.append(pool.submit(read))
        assert [future.result() for future in futures] == [0, 1, 2]
    """)


def test_equal_closures_have_their_own_state(check):
    check("""
        def make():
            seen = []
            return lambda x: seen.append(x) or seen
        first = make()
        assert [run(first, 1), run(make(), 2), run(first, 3)] == [[1], [2], [1, 3]]
    """)


def test_a_map_pickles_a_global_once(check):
    check("""
        class Counted:
            def __reduce__(self): return pickled.append(1) or (int, ())
        class Item:
            def get(self): return BIG
        pickled, BIG = [], Counted()
        assert set(pool.map(lambda item: item.get(), [Item()] * 500)) == {0}
        assert len(pickled) == 1
    """)


def test_a_global_that_cannot_be_pickled_is_named(check):
    check("""
        LOCK = threading.Lock()
        def helper(): return LOCK
        assert "the global LOCK" in str(pool.submit(lambda: helper()).exception())
    """)


def test_classes_and_put_values_are_let_go(check):
    check("""
        def use():
            class Local: pass
            handle = pool.put(b"data")
            assert run(lambda: len(handle)) == 4
            assert type(run(Local)) is Local
            return weakref.ref(handle), weakref.ref(Local)
        handle, local = use()
        run(int), gc.collect()
        assert handle() is None
        pool.shutdown(), gc.collect()
        assert local() is None
    """)
