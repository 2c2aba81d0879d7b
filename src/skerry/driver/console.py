"""What reaches the caller's terminal or notebook."""

import asyncio
import contextlib
import contextvars
import logging
import sys
from collections import Counter

log = logging.getLogger("skerry")

_PATIENCE_SECONDS = 1.0
_MAX_REASONS = 5


def show(descriptor: int, text: str) -> None:
    """Print a task's output. The stream is looked up each time, since notebooks replace it."""
    stream = sys.stdout if descriptor == 1 else sys.stderr
    with contextlib.suppress(Exception):  # a closed pipe must not stop the tasks
        encoding = getattr(stream, "encoding", None) or "utf-8"
        text = text.encode(encoding, "backslashreplace").decode(encoding)
        # In our own context, a notebook would show it in the cell that opened the driver.
        contextvars.Context().run(stream.write, text)
        stream.flush()


class Waits:
    """Tells the caller the reason for any wait that lasts, once for all who share it."""

    def __init__(self) -> None:
        self._reasons: dict[object, str] = {}
        self._untold: dict[str, float] = {}  # each reason, and when it was first given

    def begin(self, who: object, reason: str) -> None:
        self._reasons[who], loop = reason, asyncio.get_running_loop()
        if not self._untold:
            loop.call_later(_PATIENCE_SECONDS, self._tell)
        self._untold.setdefault(reason, loop.time())

    def end(self, who: object) -> None:
        self._reasons.pop(who, None)

    def _tell(self) -> None:
        """A reason may name a host, and there may be thousands of those."""
        counts, loop = Counter(self._reasons.values()), asyncio.get_running_loop()
        since = loop.time() - _PATIENCE_SECONDS * 0.9  # a timer may ring early
        due = Counter({r: counts[r] for r, began in self._untold.items() if began <= since})
        self._untold = {r: began for r, began in self._untold.items() if r not in due}
        if self._untold:
            loop.call_later(_PATIENCE_SECONDS, self._tell)
        lasting = (+due).most_common()
        if rest := lasting[_MAX_REASONS:]:
            lasting[_MAX_REASONS:] = [("for other reasons", sum(n for _, n in rest))]
        for reason, count in lasting:
            subject = "1 evaluator is" if count == 1 else f"{count} evaluators are"
            log.warning("skerry: %s waiting: %s", subject, reason)
