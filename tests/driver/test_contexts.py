import asyncio
import contextlib
import os
import signal

import pytest
from support import die, die_once, driven, echo, fail, hold, note, notes, until

import skerry


@contextlib.contextmanager
def logged(*args):
    *parent, log, name = args
    note(log, f"open {name}")
    yield [*(parent[0] if parent else ()), name]
    note(log, f"close {name}")


@contextlib.contextmanager
def fails_to_close():
    yield
    raise OSError("flush failed")


@driven
async def test_state_lasts_between_tasks(driver, cluster):
    [evaluator] = await driver.request(1)
    counter, other = await asyncio.gather(evaluator.context(list), evaluator.context(list))
    assert [await counter.run(lambda xs: xs.append(0) or len(xs)) for _ in range(2)] == [1, 2]
    assert await other.run(echo) == []


@driven
async def test_contexts_stack_and_close_from_the_top(driver, tmp_path):
    log = tmp_path / "log"
    [evaluator] = await driver.request(1)
    async with await evaluator.context(logged, log, "a") as bottom:
        middle = await bottom.context(logged, log, "b")
        await middle.close()
        top = await (await bottom.context(logged, log, "c")).context(logged, log, "d")
        last = top.run(echo)
    assert await last == ["a", "c", "d"]
    assert ", ".join(notes(log)) == (
        "open a, open b, close b, open c, open d, close d, close c, close a"
    )
    with pytest.raises(skerry.UsageError, match="closed"):
        top.run(echo)
    assert await evaluator.run(echo, 1) == 1


@driven
async def test_async_contexts_and_tasks_share_one_loop(driver, tmp_path):
    @contextlib.asynccontextmanager
    async def connect():
        yield asyncio.get_running_loop()
        note(tmp_path / "log", "closed")

    async def same_loop(loop):
        return loop is asyncio.get_running_loop()

    [evaluator] = await driver.request(1)
    async with await evaluator.context(connect) as context:
        assert await context.run(same_loop)
    assert notes(tmp_path / "log") == ["closed"]


@driven
async def test_a_failed_factory_leaves_its_parent_usable(driver):
    [evaluator] = await driver.request(1)
    parent = await evaluator.context(int, "7")
    with pytest.raises(ZeroDivisionError):
        await parent.context(divmod, 0)
    assert await parent.run(echo) == 7


@pytest.mark.parametrize("error", [None, LookupError("mine")])
def test_contexts_are_cleaned_up_however_the_driver_ends(error, tmp_path):
    async def main(driver):
        [evaluator] = await driver.request(1)
        context = await evaluator.context(logged, tmp_path / "log", "a")
        context.run(lambda _: hold(tmp_path / "gate"))
        await until(lambda: notes(tmp_path / "gate.held"))
        return fail(error) if error else "result"

    with pytest.raises(LookupError, match="mine") if error else contextlib.nullcontext():
        assert skerry.run(main) == "result"
    assert notes(tmp_path / "log") == ["open a", "close a"]


def test_a_failed_clean_up_is_raised_and_stops_no_other(tmp_path):
    async def main(driver):
        [evaluator] = await driver.request(1)
        await evaluator.context(logged, tmp_path / "log", "a")
        await evaluator.context(fails_to_close)

    with pytest.raises(OSError, match="flush failed"):
        skerry.run(main)
    assert notes(tmp_path / "log") == ["open a", "close a"]


@driven
async def test_a_replacement_rebuilds_the_open_contexts_and_reruns(driver, cluster, tmp_path):
    log = tmp_path / "log"
    [evaluator] = await driver.request(1, replace=True)
    worker = evaluator.pid
    bottom = await evaluator.context(logged, log, driver.put("a"))
    await (await bottom.context(logged, log, "gone")).close()
    top = await bottom.context(logged, log, "b")
    crashing = top.run(lambda state: die_once(tmp_path / "died", state))
    assert await asyncio.gather(crashing, bottom.run(echo)) == [["a", "b"], ["a"]]
    assert notes(log)[4:] == ["open a", "open b"]
    assert evaluator.pid != worker


@driven
async def test_evaluators_killed_again_and_again_are_replaced(driver):
    evaluators = await driver.request(5, replace=True)
    contexts = await asyncio.gather(*(e.context(echo, e.index) for e in evaluators))
    for _ in range(3):
        for evaluator in evaluators:
            os.kill(evaluator.pid, signal.SIGKILL)
        assert await asyncio.gather(*(c.run(echo) for c in contexts)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("problem", "message"),
    [(lambda: fail(OSError("file is gone")), "(?s)not be rebuilt.*file is gone"), (die, "SIGKILL")],
)
@driven
async def test_a_context_that_cannot_be_rebuilt_fails_its_tasks(driver, problem, message, tmp_path):
    died = tmp_path / "died"
    [evaluator] = await driver.request(1, replace=True)
    parent = await evaluator.context(lambda: died.exists() and problem())
    child = await parent.context(echo)
    for context in parent, child:
        with pytest.raises(skerry.SkerryError, match=message):
            await context.run(lambda _: die_once(died))
    assert await evaluator.run(echo, 1) == 1


@driven
async def test_opening_a_context_can_be_cancelled(driver, tmp_path):
    [evaluator] = await driver.request(1)
    opening = evaluator.context(hold, tmp_path / "gate")
    await until(lambda: notes(tmp_path / "gate.held"))
    opening.cancel()
    assert await evaluator.run(os.getpid) == evaluator.pid
