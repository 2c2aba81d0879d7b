"""A pool behaves as `ProcessPoolExecutor` does."""

import asyncio
import concurrent.futures as cf
import gc
import operator
import os
import threading
from concurrent.futures.process import BrokenProcessPool

import psutil
import pytest
from support import alive, echo, fail, hold, holders, note, notes, wait_until

import skerry


def test_submit_takes_arguments_and_keywords(cluster):
    with skerry.Pool(2, cluster=cluster) as pool:
        assert isinstance(pool, cf.Executor)
        assert pool.submit(pow, 2, 8).result() == 256
        assert pool.submit(dict, fn=1, self=2).result() == {"fn": 1, "self": 2}
        assert pool.submit(os.getpid).result() != os.getpid()


def test_async_functions_are_awaited(pool):
    async def double(x):
        await asyncio.sleep(0)
        return 2 * x

    assert pool.submit(double, 4).result() == 8
    assert list(pool.map(double, range(200))) == list(range(0, 400, 2))


@pytest.mark.parametrize(
    "options",
    [
        {"max_workers": 0},
        {"max_workers": -1},
        {"initializer": 3},
        {"max_tasks_per_child": 0},
        {"max_tasks_per_child": 1.5},
    ],
)
def test_bad_arguments_get_the_standard_errors(options):
    with pytest.raises((TypeError, ValueError)) as standard:
        cf.ProcessPoolExecutor(**options)
    with pytest.raises(standard.type) as ours:
        skerry.Pool(**options)
    assert str(ours.value) == str(standard.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_workers": 2, "min_workers": 3}, "more than max_workers"),
        ({"retries": -1}, "retries must be a whole number"),
        ({"task_timeout": 0}, "task_timeout must be a number above 0"),
        ({"memory": "lots"}, "not a size"),
        ({"mp_context": "yarn"}, "write cluster='yarn'"),
        ({"env": {"A": 1}}, "env must map names to strings"),
        ({"cluster": "local?cpus=2", "cpus": 4, "min_workers": 0}, "can never be placed"),
    ],
)
def test_other_bad_arguments_fail_at_once(options, message):
    with pytest.raises(skerry.UsageError, match=message):
        skerry.Pool(**options)


def test_nothing_is_accepted_after_shutdown(pool):
    pool.shutdown()
    pool.shutdown()
    for attempt in lambda: pool.submit(echo, 1), lambda: pool.map(echo, [1]):
        with pytest.raises(RuntimeError, match=r"^cannot schedule new futures after shutdown$"):
            attempt()


def test_shutdown_finishes_what_was_submitted(pool):
    futures = [pool.submit(echo, i) for i in range(2000)]
    results = pool.map(echo, range(5000))
    pool.shutdown()
    assert [future.result(0) for future in futures] == list(range(2000))
    assert list(results) == list(range(5000))


def test_shutdown_without_waiting_still_finishes(pool, tmp_path):
    future = pool.submit(hold, tmp_path / "gate")
    pool.shutdown(wait=False)
    assert not future.done()
    (tmp_path / "gate").touch()
    worker = future.result()
    wait_until(lambda: not alive(worker))


def test_a_dropped_pool_finishes_its_tasks_and_ends():
    future = skerry.Pool(1).submit(os.getpid)
    gc.collect()
    worker = future.result()
    wait_until(lambda: not alive(worker))


def note_or_hold(path, gate):
    return hold(gate) if gate else note(path)


@pytest.mark.parametrize("how", ["cancel", "cancel_futures"])
def test_tasks_that_a_worker_holds_but_has_not_started_can_be_cancelled(how, tmp_path):
    gate, log = tmp_path / "gate", tmp_path / "log"
    with skerry.Pool(1) as pool:
        cf.wait([pool.submit(note_or_hold, os.devnull, None) for _ in range(500)])
        first = pool.submit(note_or_hold, os.devnull, None)
        running = pool.submit(note_or_hold, log, gate)
        behind = [pool.submit(note_or_hold, log, None) for _ in range(50)]
        first.result()
        holders(gate)
        if how == "cancel":
            assert all(future.cancel() for future in behind)
        else:
            pool.shutdown(wait=False, cancel_futures=True)
        assert running.running()
        assert not running.cancel()
        assert cf.wait(behind, timeout=0).not_done == set()
        gate.touch()
    assert running.result() > 0
    assert notes(log) == []
    with pytest.raises(cf.CancelledError):
        behind[0].result()


def test_result_times_out_and_can_be_asked_again(pool, tmp_path):
    future = pool.submit(hold, tmp_path / "gate")
    for timeout in 0, 0.02:
        with pytest.raises(cf.TimeoutError):
            future.result(timeout)
    (tmp_path / "gate").touch()
    assert future.exception() is None
    assert "finished returned int" in repr(future)


def test_futures_work_with_wait_and_as_completed(pool, tmp_path):
    slow, failing = pool.submit(hold, tmp_path / "gate"), pool.submit(fail, KeyError())
    assert cf.wait([slow, failing], return_when=cf.FIRST_EXCEPTION) == ({failing}, {slow})
    (tmp_path / "gate").touch()
    futures = [pool.submit(echo, i) for i in range(3000)]
    assert sorted(f.result() for f in cf.as_completed(futures)) == list(range(3000))


def test_futures_work_with_asyncio(pool):
    async def main():
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(pool, echo, i) for i in range(300)))

    assert asyncio.run(main()) == list(range(300))


def test_a_callback_may_submit_and_wait(pool, tmp_path):
    outcome = cf.Future()
    future = pool.submit(hold, tmp_path / "gate")
    future.add_done_callback(lambda _: outcome.set_result(pool.submit(echo, 7).result()))
    (tmp_path / "gate").touch()
    future.result()
    assert outcome.result(30) == 7


def test_a_worker_holds_none_of_its_elders_descriptors():
    async def main(driver):
        return {psutil.Process(each.pid).num_fds() for each in await driver.request(4)}

    assert len(skerry.run(main)) == 1


def test_many_threads_share_a_pool(cluster):
    def use(base):
        singles = [pool.submit(operator.add, base, i).result() for i in range(200)]
        return singles == list(pool.map(operator.add, [base] * 200, range(200)))

    with skerry.Pool(3, cluster=cluster) as pool, cf.ThreadPoolExecutor(8) as threads:
        assert all(threads.map(use, range(16)))


def test_waiting_threads_get_their_results_in_any_order_and_past_those_that_give_up(tmp_path):
    gates = [tmp_path / str(n) for n in range(4)]
    with skerry.Pool(4) as pool, cf.ThreadPoolExecutor(8) as threads:
        futures = [pool.submit(hold, gate) for gate in gates]
        impatient = [threads.submit(future.result, 0.05) for future in futures]
        patient = [threads.submit(future.result) for future in futures]
        assert {type(each.exception()) for each in impatient} == {TimeoutError}
        for n in 2, 0, 3, 1:
            assert not patient[n].done()
            gates[n].touch()
            assert patient[n].exception(10) is None


def test_an_initializer_in_a_script_shares_its_globals_with_tasks(output_of):
    assert (
        output_of("""
        import skerry
        DB, STATE, SCALE = None, {}, 1
        def connect(name):
            global DB, UNDECLARED
            DB, UNDECLARED, STATE["ready"] = name, 5, SCALE
        class Query:
            def run(self):
                return DB, UNDECLARED, STATE, SCALE
        with skerry.Pool(2, initializer=connect, initargs=["main"]) as pool:
            SCALE = 2
            print(pool.submit(lambda: DB).result(), pool.submit(Query().run).result())
        """)
        == "main ('main', 5, {'ready': 1}, 2)\n"
    )


@pytest.mark.parametrize(
    ("initializer", "args", "why"),
    [(fail, [OSError("no disk")], "no disk"), (os._exit, [4], "status 4")],
)
def test_a_failed_initializer_breaks_the_pool(initializer, args, why, tmp_path):
    def initialize():
        hold(tmp_path / "gate")
        initializer(*args)

    with skerry.Pool(2, initializer=initialize) as pool:
        future = pool.submit(note, tmp_path / "log")
        (tmp_path / "gate").touch()
        with pytest.raises(BrokenProcessPool, match=why):
            future.result()
        with pytest.raises(BrokenProcessPool, match="not usable anymore"):
            pool.submit(echo, 1)
    assert notes(tmp_path / "log") == []


def test_max_tasks_per_child_gives_each_worker_that_many(tmp_path):
    log = tmp_path / "log"
    with skerry.Pool(1, initializer=note, initargs=[log], max_tasks_per_child=3) as pool:
        pids = list(pool.map(lambda _: os.getpid(), range(7)))
        pids += [pool.submit(os.getpid).result() for _ in range(3)]
    assert [pids.count(pid) for pid in dict.fromkeys(pids)] == [3, 3, 3, 1]
    assert len(notes(log)) == 4


def test_a_pool_follows_its_backlog(monkeypatch, tmp_path, survivors):
    monkeypatch.setattr("skerry.pool.crew.IDLE_SECONDS", 0.1)
    with skerry.Pool(3, min_workers=0) as pool:
        for round in "ab":
            futures = [pool.submit(hold, tmp_path / round) for _ in range(5)]
            assert len(set(holders(tmp_path / round, 3))) == 3
            (tmp_path / round).touch()
            assert len({future.result() for future in futures}) == 3
            wait_until(lambda: len(survivors()) == 1, "only the supervisor is left")


def test_a_pool_does_not_shrink_below_min_workers(monkeypatch, tmp_path):
    monkeypatch.setattr("skerry.pool.crew.IDLE_SECONDS", 0.05)
    with skerry.Pool(3, min_workers=1) as pool:
        futures = [pool.submit(hold, tmp_path / "gate") for _ in range(3)]
        workers = holders(tmp_path / "gate", 3)
        (tmp_path / "gate").touch()
        cf.wait(futures)
        wait_until(lambda: sum(map(alive, workers)) == 1)
        assert pool.submit(os.getpid).result() in workers


def test_submit_waits_while_the_backlog_is_too_large(monkeypatch, tmp_path):
    monkeypatch.setattr("skerry.driver.queue.MAX_BACKLOG_BYTES", 2500)
    futures = []
    with skerry.Pool(1) as pool:
        pool.submit(hold, tmp_path / "gate")
        holders(tmp_path / "gate")
        submitter = threading.Thread(
            target=lambda: futures.extend(pool.submit(len, b"x" * 1000) for _ in range(10))
        )
        submitter.start()
        wait_until(lambda: "4 tasks unfinished" in repr(pool))
        assert len(futures) == 2
        (tmp_path / "gate").touch()
        submitter.join()
    assert [future.result() for future in futures] == [1000] * 10


def test_kill_workers_ends_running_and_waiting_tasks(tmp_path):
    pool = skerry.Pool(1)
    running, waiting = pool.submit(hold, tmp_path / "gate"), pool.submit(echo, 1)
    [worker] = holders(tmp_path / "gate")
    pool.kill_workers()
    assert not alive(worker)
    assert "terminated" in str(running.exception())
    assert waiting.cancelled()


def test_a_task_can_open_a_pool_of_its_own(pool):
    def nested():
        with skerry.Pool(2) as inner:
            return sum(inner.map(lambda x: x * x, range(10)))

    assert pool.submit(nested).result() == 285


@pytest.mark.parametrize("where", ["pool", "map"])
def test_progress_is_shown_on_standard_error(where, capsys):
    with skerry.Pool(2, progress=where == "pool") as pool:
        list(pool.map(echo, range(1234), progress=where == "map"))
    out, err = capsys.readouterr()
    assert out == ""
    assert "1,234/1,234 tasks" in err.splitlines()[-1]


def test_cancel_runs_the_callbacks_before_it_returns(tmp_path):
    with skerry.Pool(1) as pool:
        pool.submit(hold, tmp_path / "gate")
        future, called = pool.submit(int), []
        future.add_done_callback(called.append)
        outcome = future.cancel(), list(called)
        (tmp_path / "gate").touch()
    assert outcome == (True, [future])


def test_a_finalizer_may_cancel_a_future_while_another_gets_its_condition(tmp_path, monkeypatch):
    with skerry.Pool(1) as pool:
        first, second = pool.submit(hold, tmp_path / "gate"), pool.submit(int)
        with monkeypatch.context() as patch:
            make = threading.Condition
            patch.setattr(threading, "Condition", lambda: second.cancel() and make())
            first.add_done_callback(id)
        (tmp_path / "gate").touch()
    assert second.cancelled()


def test_a_pool_that_cannot_grow_breaks_instead_of_hanging(tmp_path, monkeypatch):
    with skerry.Pool(1, min_workers=0) as pool:
        (tmp_path / "gone").mkdir()
        monkeypatch.chdir(tmp_path / "gone")
        (tmp_path / "gone").rmdir()
        with pytest.raises(BrokenProcessPool, match="FileNotFoundError"):
            pool.submit(int).result(30)
