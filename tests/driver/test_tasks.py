import asyncio
import contextlib
import os
import threading
import time

import pytest
from support import die, driven, echo, fail, hold, hold_gil, note, notes, until

import skerry
from skerry import events


def echo_messages():
    task = skerry.current_task()
    while (message := task.receive()) != "stop":
        task.send(message)
    return "stopped"


async def echo_messages_async():
    task = skerry.current_task()
    while (message := await task.receive_async()) != "stop":
        task.send(message)
    return "stopped"


def count(start, stop):
    task = skerry.current_task()
    for n in range(start, stop):
        if task.suspend_requested:
            raise skerry.Suspended(n)
        task.send(n)
    return stop


@driven
async def test_tasks_run_in_order_on_one_worker(driver, cluster):
    [evaluator] = await driver.request(1)
    stream = driver.events()
    tasks = [evaluator.run(lambda i: (i, time.monotonic_ns(), os.getpid()), i) for i in range(1000)]
    numbers, times, pids = zip(*await asyncio.gather(*tasks), strict=True)
    assert (list(numbers), sorted(times)) == (list(range(1000)), list(times))
    assert set(pids) == {evaluator.pid}
    happened = [await anext(stream) for _ in range(2000)]
    assert [event.task for event in happened if isinstance(event, events.TaskStarted)] == tasks


@driven
async def test_a_failed_task_leaves_its_evaluator_usable(driver):
    [evaluator] = await driver.request(1)
    for _ in range(2):
        with pytest.raises(KeyError, match="gone"):
            await evaluator.run(fail, KeyError("gone"))
    for error in SystemExit(3), KeyboardInterrupt(), BaseException(), StopIteration():
        with pytest.raises(skerry.TaskError, match=type(error).__name__):
            await evaluator.run(fail, error)
    with pytest.raises(skerry.SerializationError, match="lock"):
        await evaluator.run(echo, threading.Lock())
    assert await evaluator.run(echo, value=driver.put([1])) == [1]


@driven
async def test_a_thread_that_raises_is_shown_and_harms_nothing(driver, capsys):
    def rogue():
        thread = threading.Thread(target=fail, args=[OSError("from a thread")])
        thread.start()
        thread.join()
        return "fine"

    [evaluator] = await driver.request(1)
    assert await evaluator.run(rogue) == "fine"
    assert "OSError: from a thread" in capsys.readouterr().err


@pytest.mark.parametrize("function", [echo_messages, echo_messages_async])
@driven
async def test_messages_go_both_ways(driver, cluster, function):
    [evaluator] = await driver.request(1)
    evaluator.run(echo, "ahead of it")
    task = evaluator.run(function)
    task.send(b"sent before it started")
    assert await task.receive() == b"sent before it started"
    task.send(driver.put(large := os.urandom(1 << 20)))
    assert await task.receive() == large
    task.send("last"), task.send("stop"), task.send("never read")
    assert await task == "stopped"
    assert await task.receive() == "last"
    with pytest.raises(skerry.TaskEnded):
        await task.receive()
    with pytest.raises(skerry.TaskEnded):
        task.send(1)
    with pytest.raises(TimeoutError, match="no message"):
        await evaluator.run(lambda: skerry.current_task().receive(timeout=0.01))


def test_only_a_task_with_a_handle_can_exchange_messages(pool):
    with pytest.raises(skerry.UsageError, match="outside a task"):
        skerry.current_task()
    with pytest.raises(skerry.UsageError, match="no handle"):
        pool.submit(echo_messages).result()
    assert pool.submit(lambda: skerry.current_task().host).result() == "localhost"


@driven
async def test_a_task_suspends_and_resumes_elsewhere(driver, cluster):
    first, second = await driver.request(2)
    task = first.run(count, 0, 10**9)
    assert await task.receive() == 0
    reached = await task.suspend()
    assert [await task.receive() for _ in range(1, reached)] == list(range(1, reached))
    resumed = second.run(count, reached, reached + 2)
    assert await resumed == reached + 2
    assert await resumed.receive() == reached
    with pytest.raises(skerry.TaskEnded, match="finished before it suspended"):
        await resumed.suspend()


@driven
async def test_suspending_wakes_a_task_that_waits_for_a_message(driver):
    def waiter():
        try:
            return echo_messages()
        except skerry.SuspendRequested:
            raise skerry.Suspended("memento") from None

    [evaluator] = await driver.request(1)
    assert await evaluator.run(waiter).suspend() == "memento"


def sleeps(log):
    try:
        skerry.current_task().send("running")
        time.sleep(60)
    finally:
        note(log, "cleaned up")


async def sleeps_async(log):
    try:
        skerry.current_task().send("running")
        await asyncio.sleep(60)
    finally:
        note(log, "cleaned up")


def chatters(log):
    try:
        while True:
            skerry.current_task().send("running")
    finally:
        note(log, "cleaned up")


@pytest.mark.parametrize("function", [sleeps, sleeps_async, chatters])
@driven
async def test_cancelling_interrupts_a_task_and_keeps_the_state(driver, function, tmp_path):
    [evaluator] = await driver.request(1)
    context = await evaluator.context(list, "ab")
    task, queued = evaluator.run(function, tmp_path / "log"), evaluator.run(note, tmp_path / "log")
    await task.receive()
    assert queued.cancel()
    assert task.cancel()
    assert await context.run(echo) == ["a", "b"]
    assert task.cancelled()
    assert notes(tmp_path / "log") == ["cleaned up"]


def ignores_cancellation():
    while True:
        try:
            skerry.current_task().send("running")
            hold_gil(60)
        except BaseException:
            pass


@pytest.mark.parametrize("replace", [False, True])
@driven
async def test_a_task_that_ignores_cancellation_is_killed(driver, replace, monkeypatch):
    monkeypatch.setattr("skerry.driver.tenant.CANCEL_GRACE_SECONDS", 0.1)
    [evaluator] = await driver.request(1, replace=replace)
    worker, task = evaluator.pid, evaluator.run(ignores_cancellation)
    await task.receive()
    task.cancel()
    if replace:
        assert await evaluator.run(os.getpid) != worker
    else:
        with pytest.raises(skerry.EvaluatorLost, match="cancelled task would not end"):
            await evaluator.run(os.getpid)


@driven
async def test_a_lost_evaluator_fails_its_tasks_with_the_cause(driver):
    [evaluator] = await driver.request(1)
    tasks = [evaluator.run(os._exit, 0), evaluator.run(echo, 1)]
    errors = await asyncio.gather(*tasks, return_exceptions=True)
    with pytest.raises(skerry.EvaluatorLost, match="replace=True") as later:
        await evaluator.run(echo, 2)
    for error in *errors, later.value:
        assert error.cause is skerry.Cause.OWN_FAULT
        assert "exited with status 0" in str(error)
    assert (await evaluator.ended).status == 0


@driven
async def test_a_task_that_always_crashes_uses_up_its_retries(driver, tmp_path):
    [evaluator] = await driver.request(1, replace=True, retries=4)
    with pytest.raises(skerry.EvaluatorLost, match="each of 5 tries"):
        await evaluator.run(lambda: note(tmp_path / "log") or die())
    assert len(notes(tmp_path / "log")) == 5
    assert await evaluator.run(echo, 1) == 1


@driven
async def test_closing_an_evaluator_cancels_its_task(driver, tmp_path):
    [evaluator] = await driver.request(1)
    task = evaluator.run(hold, tmp_path / "gate")
    await until(lambda: notes(tmp_path / "gate.held"))
    await evaluator.close()
    assert task.cancelled()
    assert driver.evaluators == []
    with pytest.raises(skerry.UsageError, match="closed"):
        evaluator.run(echo, 1)


def test_events_tell_a_whole_life_in_order():
    async def main(driver):
        stream = driver.events()
        [evaluator] = await driver.request(1)
        context = await evaluator.context(int)
        task = context.run(lambda _: echo_messages())
        task.send("hello")
        await task.receive()
        task.send("stop")
        await task
        await asyncio.wait([context.run(lambda _: fail(skerry.Suspended(1)))])
        await asyncio.wait([context.run(lambda _: fail(OSError()))])
        return stream

    async def names(stream):
        return [type(event).__name__ async for event in stream]

    assert asyncio.run(names(skerry.run(main))) == [
        *("EvaluatorStarted", "ContextOpened", "TaskStarted", "TaskMessage", "TaskCompleted"),
        *("TaskStarted", "TaskSuspended", "TaskStarted", "TaskFailed"),
        *("ContextClosed", "EvaluatorEnded"),
    ]


@driven
async def test_a_driver_can_be_written_as_reactions(driver):
    stream, results = driver.events(), []
    driver.request(3)
    async for event in stream:
        match event:
            case events.EvaluatorStarted(evaluator):
                evaluator.run(pow, evaluator.index, 2)
            case events.TaskCompleted(_, result):
                results.append(result)
                if len(results) == 3:
                    break
    assert sorted(results) == [0, 1, 4]


@driven
async def test_an_unread_event_stream_is_bounded(driver, monkeypatch):
    monkeypatch.setattr(events, "MAX_UNREAD", 4)
    [evaluator] = await driver.request(1)
    stream = driver.events()
    await asyncio.gather(*(evaluator.run(int) for _ in range(3)))
    assert len([await anext(stream) for _ in range(4)]) == 4
    with pytest.raises(skerry.SkerryError, match="went unread"):
        await anext(stream)


@driven
async def test_a_thread_that_outlasts_its_task_cannot_take_the_next(driver):
    def leave_a_listener():
        def listen(me):
            with contextlib.suppress(skerry.TaskEnded):
                me.receive()

        threading.Thread(target=listen, args=[skerry.current_task()], daemon=True).start()

    [evaluator] = await driver.request(1)
    async with asyncio.timeout(30):
        for i in range(100):
            await evaluator.run(leave_a_listener)
            assert await evaluator.run(abs, i) == i


@driven
async def test_waiting_for_a_busy_driver_is_not_the_tasks_time(driver):
    [evaluator] = await driver.request(1, task_timeout=0.5)
    task = evaluator.run(bytes, 5 << 20)
    time.sleep(1.2)  # the driver computes
    assert len(await task) == 5 << 20


@driven
async def test_messages_that_are_read_as_events_do_not_pile_up(driver):
    [evaluator] = await driver.request(1)
    stream = driver.events()
    task = evaluator.run(lambda: [skerry.current_task().send(i) for i in range(300)])
    async for event in stream:
        if isinstance(event, skerry.events.TaskCompleted):
            break
    with pytest.raises(skerry.SkerryError, match="first 200 messages"):
        await task.receive()
    assert await task.receive() == 200


@driven
async def test_misused_handles_name_the_mistake(driver):
    request = driver.request(1)
    with pytest.raises(skerry.UsageError, match=r"await driver\.request"):
        list(request)
    [evaluator] = await request
    for handle in request, evaluator, await evaluator.context(list), evaluator.run(int):
        with pytest.raises(skerry.SerializationError, match=f"{type(handle).__name__} handles"):
            await evaluator.run(id, handle)


@driven
async def test_a_task_that_keeps_sending_still_runs_out_of_time(driver):
    def chatter():
        while True:
            skerry.current_task().send(None)

    [evaluator] = await driver.request(1, task_timeout=0.5)
    with pytest.raises(skerry.TaskTimeout):
        await evaluator.run(chatter)
