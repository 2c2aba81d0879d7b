import concurrent.futures as cf
import functools
import itertools
import operator
import os
import sys
import threading
import time
import weakref
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
from support import echo, hold, hold_gil, holders, note, notes, wait_until

import skerry
from skerry.pool.intake import _bytes_each
from skerry.pool.mapping import Segment


@pytest.mark.parametrize("chunksize", [None, 1, 7])
def test_results_come_in_order(cluster, chunksize):
    mixed = [1, "a", (2,), None, [3], b"b", {"c": 4.0}] * 300
    with skerry.Pool(2, cluster=cluster) as pool:
        assert list(pool.map(echo, mixed, chunksize=chunksize)) == mixed
        assert list(pool.map(str, range(3000), chunksize=chunksize)) == list(map(str, range(3000)))
        assert list(pool.map(divmod, range(999), itertools.repeat(7), chunksize=chunksize)) == [
            divmod(i, 7) for i in range(999)
        ]
        assert list(pool.map(echo, [])) == list(pool.map(echo)) == []


def test_large_items_mix_with_small_ones(pool):
    arrays = [np.arange(size) for size in [3, 100_000, 5, 5, 200_000, 0] * 5]
    for array, result in zip(arrays, pool.map(np.negative, arrays), strict=True):
        assert np.array_equal(result, -array)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"chunksize": 0}, ValueError, "chunksize must be >= 1."),
        ({"buffersize": 0}, ValueError, "buffersize must be None or > 0"),
        ({"buffersize": 1.0}, TypeError, "buffersize must be an integer or None"),
    ],
)
def test_bad_options_get_the_standard_errors(pool, options, error, message):
    with pytest.raises(error, match=message):
        pool.map(echo, [1], **options)


@pytest.mark.parametrize(
    ("bad", "error"), [(0, ZeroDivisionError), (threading.Lock(), skerry.SerializationError)]
)
def test_every_result_before_an_error_arrives(pool, bad, error):
    results = pool.map(operator.floordiv, itertools.repeat(5), [1] * 5000 + [bad] + [1] * 5000)
    assert list(itertools.islice(results, 5000)) == [5] * 5000
    with pytest.raises(error):
        next(results)


def test_the_timeout_counts_from_the_call(pool, tmp_path):
    results = pool.map(lambda gate: gate and hold(gate), [0, tmp_path / "gate"], timeout=1)
    with pytest.raises(cf.TimeoutError):
        list(results)
    (tmp_path / "gate").touch()


def test_tasks_run_without_the_results_being_read(pool, tmp_path):
    pool.map(note, [tmp_path / "log"] * 50)
    pool.shutdown()
    assert len(notes(tmp_path / "log")) == 50


@pytest.mark.parametrize("chunksize", [None, 1, 5])
@pytest.mark.parametrize("kind", [str, Path])
def test_items_do_not_wait_for_an_input_that_is_blocked(pool, tmp_path, kind, chunksize):
    def paths():
        for page in range(3):
            yield from (kind(tmp_path / f"{page}.{n}") for n in range(10))
            wait_until(lambda: len(list(tmp_path.glob(f"{page}.*"))) == 10)  # noqa: B023

    results = pool.map(lambda path: Path(path).touch() or path, paths(), chunksize=chunksize)
    assert list(results) == [kind(tmp_path / f"{n // 10}.{n % 10}") for n in range(30)]


def test_a_long_input_that_stalls_at_times_keeps_its_order(pool):
    def items():
        for n in range(60_000):
            if n % 5000 == 0:
                list(pool.map(time.sleep, [0.01]))
            yield (n, [n], {n})[n // 700 % 3]

    assert list(pool.map(echo, items())) == list(items())


@pytest.mark.parametrize("shape", [(3000,), (1000, 3), (3, 100_000), (4, 0), (0,)])
def test_an_array_gives_what_iterating_over_it_gives(pool, shape):
    array = np.arange(np.prod(shape), dtype="f4").reshape(shape, order="F")
    expected = [each + 1 for each in array]
    results = pool.map(lambda each: operator.iadd(each, 1), array)
    array[:] = -1
    results = list(results)
    np.testing.assert_equal(results, expected)
    assert [(type(r), r.dtype) for r in results] == [(type(e), e.dtype) for e in expected]


def test_an_array_for_a_worker_with_no_numpy_is_explained():
    pool = skerry.Pool(1, initializer=lambda: sys.modules.update(numpy=None))
    with pool, pytest.raises(skerry.SerializationError, match="numpy"):
        list(pool.map(abs, np.arange(5)))


def test_a_finished_map_lets_go_of_its_input(pool):
    reference = weakref.ref(array := np.arange(5))
    assert sum(pool.map(int, array)) == 10
    del array
    wait_until(lambda: reference() is None, seconds=2)


def test_a_crash_names_its_item():
    with skerry.Pool(1, retries=0) as pool, pytest.raises(skerry.EvaluatorLost, match="item 1,234"):
        list(pool.map(lambda n: n == 1234 and os._exit(1), range(2000)))


def test_an_endless_input_is_read_only_a_buffer_ahead(pool):
    counter = itertools.count()
    results = pool.map(echo, counter, buffersize=8)
    assert list(itertools.islice(results, 5)) == [0, 1, 2, 3, 4]
    results.close()
    assert 8 <= next(counter) <= 5 + 8


def test_closing_the_results_drops_the_tasks_that_wait(tmp_path):
    with skerry.Pool(1) as pool:
        results = pool.map(lambda g: g and hold(g), [0] + [tmp_path / "gate"] * 100, chunksize=1)
        next(results)
        holders(tmp_path / "gate")
        results.close()
        wait_until(lambda: "1 tasks unfinished" in repr(pool))
        (tmp_path / "gate").touch()
    assert len(holders(tmp_path / "gate")) == 1


def test_cancel_futures_cancels_a_map(tmp_path):
    with skerry.Pool(1) as pool:
        results = pool.map(hold, [tmp_path / "gate"] * 5)
        holders(tmp_path / "gate")
        pool.shutdown(wait=False, cancel_futures=True)
        (tmp_path / "gate").touch()
        assert next(results) > 0
        with pytest.raises(cf.CancelledError):
            next(results)


def test_a_slow_task_holds_up_no_other_result(cluster, tmp_path):
    gate = str(tmp_path / "gate")
    items = [*range(5000), gate, *range(5000, 10_000)]
    with skerry.Pool(2, cluster=cluster) as pool:
        results = pool.map(lambda x: hold(x) and "slow" if x == gate else x, items, ordered=False)
        assert sorted(itertools.islice(results, 10_000)) == list(range(10_000))
        note(gate)
        assert list(results) == ["slow"]


def test_tasks_behind_one_that_holds_the_gil_are_taken_back_and_run_once(tmp_path):
    def task(x):
        note(tmp_path / "log", x)
        if x == 2000:
            hold_gil(60)

    pool = skerry.Pool(2)
    pool.map(task, range(4000))
    wait_until(lambda: len(notes(tmp_path / "log")) >= 4000)
    pool.kill_workers()
    assert sorted(map(int, notes(tmp_path / "log"))) == list(range(4000))


def test_chunks_do_not_let_tasks_see_each_other(pool):
    def append(to, x):
        to.append(x)
        return len(to)

    reused = []

    def reuse(x):
        reused[:] = [x]
        return reused

    assert set(pool.map(append, itertools.repeat([]), range(2000))) == {1}
    assert set(pool.map(functools.partial(append, []), range(2000))) == {1}
    assert list(pool.map(reuse, range(2000))) == [[x] for x in range(2000)]


@pytest.mark.parametrize(
    ("item", "part"),
    [([], lambda x: x), ({"k": []}, lambda x: x["k"]), (([],), lambda x: x[0])],
    ids=["flat", "in a dict", "in a tuple"],
)
def test_an_item_that_is_given_twice_or_returned_twice_is_two(pool, item, part):
    def grow(value):
        part(value).append(0)
        return len(part(value))

    assert set(pool.map(grow, [item] * 2000)) == {1}
    assert set(map(grow, pool.map(lambda _: item, range(2000)))) == {1}


def test_an_objects_attributes_are_captured_to_any_depth(pool):
    class Record:
        def __init__(self):
            self.values = []

    def reuse(number, record=Record()):  # noqa: B008
        record.values[:] = [number]
        return vars(record)

    assert list(pool.map(reuse, range(2000))) == [{"values": [n]} for n in range(2000)]


@pytest.mark.parametrize(
    "item", [{"k" * (1 << 20): 1}, (1 << (8 << 20),), ["k" * (1 << 20)]], ids=type
)
def test_a_large_flat_item_counts_as_large(item):
    assert _bytes_each([item]) > 1 << 20


def test_flat_and_other_values_mix_and_keep_their_types(pool):
    flat, others = [(), (1, "a"), [], {}], [(b"x",), {(1,): 2}, bytearray(b"x"), OrderedDict(a=1)]
    for items in flat * 400, [*flat, *others, b"x", None] * 200:
        assert repr(list(pool.map(echo, items))) == repr(items)


def test_items_are_captured_when_map_is_called(pool):
    items = [[i] for i in range(2000)]
    results = pool.map(sum, items)
    for item in items:
        item.clear()
    assert list(results) == list(range(2000))


class Counted:
    """Notes each time that it is pickled or loaded."""

    def __init__(self, log, data):
        self.log, self.data = log, data

    def __getstate__(self):
        note(self.log, "pickled")
        return vars(self)

    def __setstate__(self, state):
        vars(self).update(state)
        note(self.log, os.getpid())


def test_a_large_closure_is_pickled_once_and_loaded_once_by_each_worker(pool, tmp_path):
    captured = Counted(tmp_path / "log", bytes(20 << 20))
    assert sum(pool.map(lambda i: captured.data[i] + 1, range(2000))) == 2000
    events = notes(tmp_path / "log")
    assert events[0] == "pickled"
    assert len(events) == len(set(events)) <= 3


def test_a_put_value_goes_to_each_worker_once(pool, tmp_path):
    handle = pool.put(Counted(tmp_path / "log", [5, 6]))
    assert list(pool.map(lambda c, i: c.data[i % 2], [handle] * 400, range(400))) == [5, 6] * 200
    assert pool.submit(lambda nested: nested["at"][0].data, {"at": [handle]}).result() == [5, 6]
    assert pool.submit(lambda: handle.data).result() == [5, 6]
    events = notes(tmp_path / "log")
    assert len(events) == len(set(events)) <= 3


@pytest.mark.parametrize("chunksize", [None, 4])
def test_each_item_is_captured_as_it_is_drawn(pool, chunksize):
    def rows():
        yield "plain"
        row = []
        for i in range(20):
            row[:] = [i]
            yield row

    expected = ["plain", *([i] for i in range(20))]
    assert list(pool.map(lambda row: row, rows(), chunksize=chunksize)) == expected
    assert list(pool.map(lambda _, row: row, range(99), rows(), chunksize=chunksize)) == expected


def test_one_large_string_does_not_make_its_neighbours_travel_singly(pool, monkeypatch):
    sent, encode = [], Segment.encode
    monkeypatch.setattr(Segment, "encode", lambda *args: sent.append(1) or encode(*args))
    assert sum(pool.map(len, ["a"] * 60_000 + ["a" * (1 << 20)])) == 60_000 + (1 << 20)
    assert len(sent) < 6000


def test_results_that_were_yielded_are_not_kept(pool):
    for result in pool.map(lambda i: {i}, range(50), chunksize=10):
        reference = weakref.ref(result)
        del result
        assert reference() is None
