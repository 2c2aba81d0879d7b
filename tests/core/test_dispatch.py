"""The dispatcher, against simulated workers that stall, die and answer late."""

import random
from collections import Counter, deque

import pytest

from skerry.core.dispatch import MAX_INTERRUPTIONS, Dispatcher, Lane, Work
from skerry.model.exits import Cause, Exit


class Span(Work):
    def __init__(self, first, count, task_bytes=8):
        super().__init__(count, task_bytes)
        self.first = first

    def split(self, count):
        self.first, self.count = self.first + count, self.count - count
        return Span(self.first - count, count, self.task_bytes)


def dispatcher_with(work, lanes=1, retries=0):
    dispatcher = Dispatcher(retries=retries, prefetch=True)
    for _ in range(lanes):
        dispatcher.join(Lane())
    dispatcher.add(work)
    return dispatcher


def piece_sizes(work, nanoseconds_each):
    dispatcher, sizes = dispatcher_with(work), []
    while assigned := dispatcher.assign():
        lane, [piece] = assigned
        sizes.append(piece.count)
        dispatcher.finish(lane, piece.ticket, piece.count, piece.count * nanoseconds_each)
    return sizes


def test_chunks_grow_to_six_milliseconds_of_work():
    sizes = piece_sizes(Span(0, 100_000), 1000)
    assert sizes[0] == 1
    assert 5990 <= max(sizes) <= 6000
    assert len(sizes) < 30


def test_slow_tasks_and_large_items_go_singly():
    assert set(piece_sizes(Span(0, 50), 5_000_000)) == {1}
    assert set(piece_sizes(Span(0, 50, task_bytes=1 << 20), 1000)) == {1}


def test_a_task_that_loses_host_after_host_is_given_up_in_the_end():
    dispatcher, given_up = dispatcher_with(Span(0, 1), lanes=MAX_INTERRUPTIONS + 1), []
    while assigned := dispatcher.assign():
        given_up += dispatcher.lose(assigned[0], Exit(Cause.HOST_LOST, "", ticket=1))
    assert [(work.crashes, work.interruptions) for work in given_up] == [(0, MAX_INTERRUPTIONS)]


def test_running_out_of_memory_uses_a_retry_even_if_the_supervisor_died_too():
    dispatcher = dispatcher_with(Span(0, 1))
    lane, [work] = dispatcher.assign()
    assert dispatcher.lose(lane, Exit(Cause.OUT_OF_MEMORY, "was killed")) == [work]


class SimulatedWorker:
    def __init__(self, dispatcher, allowance):
        self.lane = Lane(allowance)
        self.inbox, self.replies, self.answers = deque(), deque(), deque()
        self.ticket = self.revoked = self.skipped_to = 0
        self.to_recall = None
        dispatcher.join(self.lane)

    def begin(self):
        """The item that it starts, if any."""
        self.ticket, item = self.inbox.popleft()
        if self.ticket > self.revoked:
            return item
        if self.revoked > self.skipped_to:
            self.skipped_to = self.revoked
            self.replies.append((self.ticket, self.revoked))


@pytest.mark.parametrize("seed", range(60))
def test_every_task_ends_once_and_runs_again_only_after_a_death(seed):
    chance, total = random.Random(seed), 600
    allowance, retries = chance.choice([None, 40]), chance.randrange(3)
    poisoned = set(chance.sample(range(total), 4))
    dispatcher = Dispatcher(retries=retries, prefetch=True)
    workers = [SimulatedWorker(dispatcher, allowance) for _ in range(chance.randint(1, 4))]
    for first in range(0, total, 100):
        for work in [Span(first, 100)] if first % 200 else [Span(first + i, 1) for i in range(100)]:
            dispatcher.add(work)
    runs, finished, failed = Counter(), [], []

    def hear(worker):
        first, last = worker.replies.popleft()
        if last is None:
            finished.append(dispatcher.finish(worker.lane, first, 1, 2000).first)
        else:
            dispatcher.take_back(worker.lane, first, last)

    def replace(worker, exit):
        while worker.replies:
            hear(worker)
        failed.extend(work.first for work in dispatcher.lose(worker.lane, exit))
        workers[workers.index(worker)] = SimulatedWorker(dispatcher, allowance)

    for _ in range(100_000):
        if len(finished) + len(failed) == total:
            break
        while assigned := dispatcher.assign():
            [worker] = [worker for worker in workers if worker.lane is assigned[0]]
            worker.inbox += [
                (w.ticket + i, w.first + i) for w in assigned[1] for i in range(w.count)
            ]
        worker, dice = chance.choice(workers), chance.random()
        if worker.lane.spent:
            replace(worker, Exit(Cause.STOPPED, ""))
        elif dice < 0.45 and worker.inbox and (item := worker.begin()) is not None:
            runs[item] += 1
            if item in poisoned:
                replace(worker, Exit(Cause.OWN_FAULT, "", ticket=worker.ticket))
            else:
                worker.replies.append((worker.ticket, None))
        elif 0.45 <= dice < 0.85 and worker.replies:
            hear(worker)
        elif 0.85 <= dice < 0.9 and worker.lane in dispatcher.stalled():
            worker.to_recall = dispatcher.recall(worker.lane)
        elif 0.9 <= dice < 0.95 and worker.to_recall:
            worker.revoked, worker.to_recall = worker.to_recall, None
            worker.answers.append((worker.ticket + 1, worker.revoked))
        elif dice >= 0.95 and worker.answers:
            dispatcher.recalled(worker.lane, *worker.answers.popleft())
        assert dispatcher.waiting + dispatcher.flying + len(finished) + len(failed) == total

    assert sorted(failed) == sorted(poisoned)
    assert sorted(finished) == sorted(set(range(total)) - poisoned)
    assert runs == {item: retries + 1 if item in poisoned else 1 for item in range(total)}
