"""State that a worker keeps between tasks."""

import traceback
from collections.abc import Awaitable, Callable
from typing import Any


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
