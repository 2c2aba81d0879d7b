"""What cannot travel fails its own task, and what can arrives as it was when submitted."""

import dataclasses
import os
import subprocess
import sys
import threading
import traceback
import types

import numpy as np
import psutil
import pytest
from support import echo, fail, hold, notes

import skerry


class ThreeArguments(Exception):
    def __init__(self, path, line, column):
        super().__init__(f"bad token at {path}:{line}:{column}")
        self.line = line


class Decorating(Exception):
    def __init__(self, name):
        super().__init__(f"no user {name}")


class HoldsLock(OSError):
    def __init__(self):
        super().__init__(2, "locked out", "a.txt")
        self.lock = threading.Lock()


class FailsToLoad:
    def __reduce__(self):
        return fail, (RuntimeError("cannot be loaded"),)


def test_an_exception_keeps_its_type_and_traceback_and_is_not_retried(pool, tmp_path):
    def parse():
        (tmp_path / "log").write_text("ran\n" * (len(notes(tmp_path / "log")) + 1))
        return int("x")

    with pytest.raises(ValueError, match="invalid literal") as caught:
        pool.submit(parse).result()
    shown = "".join(traceback.format_exception(caught.value))
    assert 'in parse\n    return int("x")' in shown
    assert "worker.py" not in shown
    assert notes(tmp_path / "log") == ["ran"]


def test_each_failure_of_one_function_has_its_own_traceback(pool):
    def divide(a, b, c):
        return 1 / a + 1 / b if c else {}[a]

    for args in [(0, 1, 1), (1, 0, 1), (1, 1, 0), (2, 1, 0)] * 3:
        with pytest.raises((ZeroDivisionError, KeyError)) as here:
            divide(*args)
        expected = traceback.format_exception(here.value.with_traceback(here.tb.tb_next))
        assert "".join(expected) in str(pool.submit(divide, *args).exception().__cause__)


@pytest.mark.parametrize(
    "make", [lambda: ThreeArguments("a.py", 3, 4), lambda: Decorating("x"), HoldsLock]
)
def test_awkward_exceptions_arrive_as_themselves(pool, make):
    error = pool.submit(lambda: fail(make())).exception()
    assert (type(error), str(error)) == (type(make()), str(make()))
    assert vars(error).keys() == vars(make()).keys()
    assert "Traceback" in str(error.__cause__)
    assert pool.submit(echo, 1).result() == 1


@pytest.mark.parametrize("error", [SystemExit(3), KeyboardInterrupt(), BaseException("odd")])
def test_exceptions_that_would_end_the_caller_are_wrapped(error):
    with skerry.Pool(1) as pool:
        worker = pool.submit(os.getpid).result()
        with pytest.raises(skerry.TaskError, match=f"raised {type(error).__name__}"):
            pool.submit(fail, error).result()
        assert pool.submit(os.getpid).result() == worker


def test_an_argument_that_cannot_be_pickled_fails_its_future():
    pool = skerry.Pool(1)
    try:
        futures = [pool.submit(echo, threading.Lock()) for _ in range(10)]
        with pytest.raises(TypeError, match=r"(?s)arguments of task echo.*_thread.lock"):
            futures[0].result()
    finally:
        pool.shutdown(wait=True, cancel_futures=True)


def test_a_result_that_cannot_return_fails_alone():
    with skerry.Pool(1) as pool:
        good = [pool.submit(os.getpid) for _ in range(10)]
        bad = [pool.submit(FailsToLoad), pool.submit(lambda: (x for x in "a"))]
        good += [pool.submit(os.getpid) for _ in range(10)]
        assert len({future.result() for future in good}) == 1
        for future, cause in zip(bad, ["cannot be loaded", "generator"], strict=True):
            assert "could not be carried back" in str(future.exception())
            assert cause in str(future.exception())
        results = pool.map(lambda i: FailsToLoad() if i == 900 else [i], range(1000))
        assert [next(results) for _ in range(900)] == [[i] for i in range(900)]
        with pytest.raises(skerry.SerializationError, match="carried back"):
            next(results)


def test_a_missing_module_fails_its_task_alone(pool, monkeypatch):
    module = types.ModuleType("only_in_the_caller")
    exec("def f(x): return x", vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(skerry.SerializationError, match="No module named 'only_in_the_caller'"):
        pool.submit(module.f, 1).result()
    with pytest.raises(skerry.SerializationError, match="function could not be loaded"):
        list(pool.map(module.f, range(9), chunksize=3))
    assert pool.submit(echo, 1).result() == 1


def test_each_task_sees_code_and_globals_as_they_were_when_submitted(output_of):
    assert (
        output_of("""
        import skerry
        SCALE, TABLE, argument = 1, [10], [100]
        def f(x): return x
        with skerry.Pool(1) as pool:
            futures = [pool.submit(f, 1)]
            def scaled(x): return x * SCALE
            def f(x): return scaled(x) + 1
            for SCALE in 1, 2, 1:
                futures.append(pool.submit(f, 1))
            def scaled(x): return -x
            futures.append(pool.submit(f, 1))
            def g(xs): return TABLE[0] + xs[0]
            for _ in range(2):
                futures.append(pool.submit(g, argument))
                TABLE[0] += 10
                argument[0] += 100
            print([future.result() for future in futures])
        """)
        == "[1, 2, 3, 2, 0, 110, 220]\n"
    )


def test_a_scripts_classes_come_back_as_themselves_and_unharmed(output_of):
    assert (
        output_of("""
        import dataclasses, enum, skerry
        RATE = 1
        class Colour(enum.Enum):
            RED = 1
        class Refused(Exception): pass
        @dataclasses.dataclass
        class Price:
            net: int
            def gross(self): return self.net * RATE
        def refuse(): raise Refused()
        with skerry.Pool(1) as pool:
            price, colour = pool.submit(lambda: (Price(2), Colour.RED)).result()
            error = pool.submit(refuse).exception()
        RATE = 10
        print(price == Price(2), price.gross(), colour is Colour.RED, type(error) is Refused)
        """)
        == "True 20 True True\n"
    )


def test_large_arrays_are_captured_at_submission_and_return_writable(cluster, tmp_path):
    array = np.arange(3 << 20)
    with skerry.Pool(1, cluster=cluster) as pool:
        pool.submit(hold, tmp_path / "gate")
        future = pool.submit(lambda a, b: (a.__iadd__(1), b), array, array.tobytes())
        array[:] = 0
        (tmp_path / "gate").touch()
        bumped, raw = future.result()
    bumped -= 1
    assert np.array_equal(bumped, np.arange(3 << 20))
    assert raw == bumped.tobytes()


@pytest.mark.parametrize("size", [(256 << 10) - 1, 256 << 10, 5 << 20])
def test_large_bytes_keep_their_type_place_and_identity(pool, size):
    first, second, array = os.urandom(size), os.urandom(size), np.arange(size // 8)
    value = [first, array, {"again": first}, bytearray(first), second, array[::2], first.hex()]
    for back in pool.submit(echo, value).result(), *pool.map(echo, [value, pool.put(value)]):
        np.testing.assert_equal(back, value)
        assert list(map(type, back)) == list(map(type, value))
        assert back[0] is back[2]["again"]
    assert list(pool.map(echo, [b"", first, second])) == [b"", first, second]
    with pytest.raises(ValueError, match=r"^b") as caught:
        pool.submit(fail, ValueError(first)).result()
    assert (caught.value.args, type(caught.value.args[0])) == ((first,), bytes)


def test_a_script_needs_no_main_guard(output_of, tmp_path):
    source = (
        "import skerry\nprint('top', file=open('log', 'a'))\n"
        "with skerry.Pool(2) as pool: print(list(pool.map(lambda x: x * x, range(4))))\n"
    )
    assert output_of(source) == output_of(source, "-m", "script") == "[0, 1, 4, 9]\n"
    piped = subprocess.run(
        [sys.executable, "-"], input=source, text=True, capture_output=True, cwd=tmp_path
    )
    assert piped.stdout == "[0, 1, 4, 9]\n"
    assert notes(tmp_path / "log") == ["top"] * 3


def test_modules_beside_a_script_are_found_from_an_awkward_folder(output_of, tmp_path):
    (tmp_path / "beside.py").write_text("import os\ndef where(_): return os.getcwd()")
    folder = tmp_path / """a b'c"d$e%f"""
    folder.mkdir()
    source = "import beside, skerry\nprint(*skerry.Pool(1).map(beside.where, [0]))"
    assert output_of(source, cwd=folder) == f"{folder}\n"


def test_memory_stays_flat(pool):
    def task(i, data):
        return fail(ValueError(data)) if i % 10 == 0 else len(data)

    def push(batches):
        for _ in range(batches):
            handle = pool.put(bytes(2 << 20))
            futures = [pool.submit(task, i, bytes(10_000)) for i in range(1000)]
            futures.append(pool.submit(len, handle))
            assert sum(future.exception() is None for future in futures) == 901
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return sum(process.memory_info().rss for process in family)

    warm = push(10)
    assert push(40) - warm < 20 << 20


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


def test_a_frozen_exception_arrives_and_harms_no_other_task(pool):
    error = pool.submit(lambda: fail(Frozen(3))).exception()
    assert error == Frozen(3)
    assert "Traceback" in str(error.__cause__)
    assert pool.submit(echo, 1).result() == 1


def test_a_managers_queue_works_and_a_bare_one_says_to_use_that(output_of):
    output_of("""
        import multiprocessing, skerry
        forking = multiprocessing.get_context("fork")
        with forking.Manager() as manager, skerry.Pool(1) as pool:
            pool.submit(lambda queue: queue.put(2), queue := manager.Queue()).result()
            assert queue.get() == 2
            for bare in forking.Queue(), forking.Lock():
                assert "Manager()" in str(pool.submit(id, bare).exception())
    """)
