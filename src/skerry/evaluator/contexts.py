"""State that a worker keeps between tasks."""

import inspect
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from skerry.wire import pickling


class Contexts:
    def __init__(self, finish: Callable[[Awaitable[Any]], Any]) -> None:
        self.states: dict[int, Any] = {}
        self._exits: dict[int, Callable[[None, None, None], Any]] = {}
        self._finish = finish

    def open(self, number: int, made: Any) -> None:
        """Keep what a factory made, entering it if it is a context manager."""
        if hasattr(type(made), "__enter__"):
            self.states[number], self._exits[number] = made.__enter__(), made.__exit__
        elif hasattr(type(made), "__aenter__"):
            self.states[number] = self._finish(made.__aenter__())
            self._exits[number] = lambda *none: self._finish(made.__aexit__(*none))
        else:
            self.states[number] = made

    def close(self, number: int) -> None:
        self.states.pop(number, None)
        if leave := self._exits.pop(number, None):
            leave(None, None, None)

    def close_all(self) -> None:
        for number in reversed(list(self.states)):
            try:
                self.close(number)
            except Exception:
                traceback.print_exc()


def initialize(load: Callable[[], tuple[Any, Any, Any]], finish: Callable[[Any], Any]) -> None:
    """Run a pool's initializer, and let later functions see the globals that it used.

    A function sent by value brings its own copy of its module's globals. Without this, the usual
    initializer, which stores a connection or a model in a global, would have no effect on tasks.
    """
    namespaces = pickling.loaded_namespaces = []
    try:
        function, args, kwargs = load()
    finally:
        pickling.loaded_namespaces = None
    before = [(namespace, dict(namespace)) for namespace in namespaces]
    if inspect.iscoroutine(result := function(*args, **kwargs)):
        finish(result)
    for namespace, old in before:
        pickling.WORKER_GLOBALS.setdefault(namespace.get("__name__", ""), {}).update(
            (name, value)
            for name, value in namespace.items()
            if not name.startswith("__")
            and (name not in old or old[name] is not value or _may_hold_state(value))
        )


def _may_hold_state(value: object) -> bool:
    is_code = inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)
    return not (is_code or type(value) in pickling.PLAIN)
