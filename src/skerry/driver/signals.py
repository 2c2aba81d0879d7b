"""Holds back the main thread's signal handlers, which may raise at any point."""

import _signal  # `signal` wraps every handler in an enum, at ten times the cost
import signal
from _signal import getsignal
from collections.abc import Callable
from time import monotonic
from types import FrameType

_USUAL = (signal.SIGINT.value, signal.SIGALRM.value, signal.SIGTERM.value)
_OTHERS = tuple(sorted(_signal.valid_signals() - set(_USUAL)))
_SURVEY_SECONDS = 0.01  # looking at every signal each time would cost a tenth of a round trip


class _Signals:
    """For the main thread alone. Calls may nest."""

    def __init__(self) -> None:
        self._depth = 0
        self._watched: tuple[int, ...] = _USUAL
        self._survey_at = 0.0
        self._handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
        self._arrived: dict[int, FrameType | None] = {}
        self._stand_in = self._receive

    def hold(self) -> None:
        """If a handler raises in here, nothing is held."""
        if not self._depth:
            if (now := monotonic()) > self._survey_at:
                self._survey_at = now + _SURVEY_SECONDS
                self._watched = (*_USUAL, *(n for n in _OTHERS if callable(getsignal(n))))
            for number in self._watched:
                if callable(handler := getsignal(number)) and handler is not self._stand_in:
                    self._handlers[number] = handler
                    _signal.signal(number, self._stand_in)
        self._depth += 1

    def release(self) -> None:
        if self._depth > 1:
            self._depth -= 1
            return
        try:
            self._depth = 0
            for number in self._handlers:
                if getsignal(number) is self._stand_in:
                    _signal.signal(number, self._handlers[number])
        finally:
            if self._arrived:
                self._deliver()

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._depth:
            self._arrived[number] = frame
        else:  # an exception has left it installed, until the next release
            self._handlers[number](number, frame)

    def _deliver(self) -> None:
        number, frame = self._arrived.popitem()
        try:
            self._handlers[number](number, frame)
        finally:
            if self._arrived:
                self._deliver()


_signals = _Signals()
hold, release = _signals.hold, _signals.release
