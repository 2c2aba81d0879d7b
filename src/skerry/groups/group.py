"""A group, as its driver sees it. Only addresses pass through here, never the members' values."""

import asyncio
import contextlib
import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from skerry.driver import Context, Evaluator, Task
from skerry.groups.joining import Contact, Invitation
from skerry.groups.member import take_part
from skerry.model.errors import EvaluatorLost, MemberLost, TaskEnded, UsageError, summarize
from skerry.model.resources import positive_number
from skerry.wire.functions import name_of
from skerry.wire.keys import make_group_identity


class Group:
    """Contexts or evaluators, ranked in the order given, that can run a function together.

    When one member fails, the others have `grace` seconds to end before they are cancelled.
    """

    def __init__(
        self, members: Iterable[Context | Evaluator], name: str = "workers", *, grace: float = 2.0
    ) -> None:
        self.name, self.members = name, list(members)
        self.evaluators = [_evaluator_of(member, name) for member in self.members]
        if not self.members:
            raise UsageError(f"group {name!r} has no members", fix="give it at least one")
        if len(set(self.evaluators)) < len(self.members):
            raise UsageError(
                f"two members of group {name!r} are on one evaluator",
                why="an evaluator runs one task at a time, so they could never meet",
                fix="request an evaluator for each",
            )
        self._grace_seconds = positive_number(grace, "grace")
        self._identity = self.evaluators[0].engine.keys.member or make_group_identity()

    def __repr__(self) -> str:
        return f"<Group {self.name} of {len(self.members)}>"

    async def run[T](self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> list[T]:
        """Call `function(member, state, *args, **kwargs)` on all, and give the results by rank.

        An evaluator has no `state` to pass. If any member fails, this raises the first cause.
        """
        if inspect.iscoroutinefunction(function):
            what = f"{name_of(function)} is async, but a group's calls block"
            raise UsageError(what, fix="make it a plain function")
        # A group on one machine has no need to be heard from outside it.
        private = all(each.address == "127.0.0.1" for each in self.evaluators)
        interface = "127.0.0.1" if private else "0.0.0.0"
        invitation = Invitation(self.name, self._identity, os.urandom(32), interface)
        call = {"invitation": invitation, "function": function, "args": args, "kwargs": kwargs}
        tasks: list[Task[T]] = []
        failures: list[BaseException] = []  # in the order that they came
        with contextlib.ExitStack() as ending:
            for rank, member in enumerate(self.members):
                tasks.append(task := member.run(take_part, rank=rank, **call))
                task.name = name_of(function)
                task.repeatable = False  # its replacement would find nobody to join
                task.add_done_callback(lambda done: self._note_end(done, tasks, failures))
                ending.callback(task.cancel)
            ending.callback(asyncio.ensure_future(_introduce(tasks)).cancel)
            running = set(tasks)
            while running and not failures:  # FIRST_EXCEPTION would miss one that is cancelled
                _, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            if running:
                await asyncio.wait(running, timeout=self._grace_seconds)
            await asyncio.sleep(0)  # a task may be done, with its callback still to run
        if failures:
            raise min(failures, key=_remoteness).with_traceback(None)  # the worker's is its cause
        return [task.result() for task in tasks]

    def _note_end[T](
        self, task: Task[T], tasks: list[Task[T]], failures: list[BaseException]
    ) -> None:
        error = TaskEnded("its task was cancelled") if task.cancelled() else task.exception()
        if error is None:
            return
        who = f"rank {tasks.index(task)} of group {self.name!r}"
        if not failures:
            for other in tasks:
                if not other.done():
                    other.send(MemberLost(f"{who} failed", why=summarize(error)))
        with contextlib.suppress(Exception):  # a user's class may be frozen
            error.add_note(f"in {who}")
        failures.append(error)


async def _introduce(tasks: Sequence[Task[Any]]) -> None:
    """Tell every member where the others listen."""
    roster = []
    with contextlib.suppress(Exception):  # a task has failed, and `run` will say why
        for task in tasks:
            port, socket_name = await task.receive()
            roster.append(Contact(task.evaluator.host, task.evaluator.address, port, socket_name))
        for task in tasks:
            task.send(roster)


def _remoteness(error: BaseException) -> int:
    """A death can make the others raise anything, and any failure makes them raise MemberLost."""
    return 0 if isinstance(error, EvaluatorLost) else 2 if isinstance(error, MemberLost) else 1


def _evaluator_of(member: object, group: str) -> Evaluator:
    if isinstance(member, Context):
        return member.evaluator
    if isinstance(member, Evaluator):
        return member
    raise UsageError(
        f"the members of group {group!r} must be contexts or evaluators, not {member!r}",
        fix="await it first" if inspect.isawaitable(member) else "",
    )
