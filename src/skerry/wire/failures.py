"""Carrying a task's exception back as its own type, with its traceback."""

import contextlib
import pickle
import traceback
from collections.abc import Sequence
from typing import Any

from skerry.model.errors import RemoteTraceback, TaskError, summarize
from skerry.wire.frames import Bytes
from skerry.wire.pickling import dumps_reply

_MAX_STACKS = 256
_stacks: dict[tuple[object, ...], str] = {}


def pack(error: BaseException) -> bytes:
    try:
        text = _format(error)
    except Exception:  # looking for a suggestion can import a package
        text = "".join([*traceback.format_tb(error.__traceback__), summarize(error), "\n"])
    # Raised in the caller, SystemExit and its like would end the caller.
    carried = _pickle_faithfully(error) if isinstance(error, Exception) else None
    return pickle.dumps((summarize(error), text, carried))


def unpack(body: Bytes, task: str, host: str) -> Exception:
    """Never raises, whatever the exception's class does."""
    summary, text, carried = pickle.loads(body)
    error: Exception = TaskError(f"task {task} raised {summary}")
    if carried:
        try:
            if not isinstance(loaded := pickle.loads(carried[0], buffers=carried[1]), Exception):
                raise TypeError(f"it became a {type(loaded).__qualname__}")
            error = loaded
        except BaseException as problem:
            why = f"the exception itself could not be loaded here: {summarize(problem)}"
            error = TaskError(f"task {task} raised {summary}", why=why)
    cause = RemoteTraceback(f'task {task} on {host}\n"""\n{text}"""')
    vars(BaseException)["__cause__"].__set__(error, cause)  # its own class may be frozen
    return error


def _format(error: BaseException) -> str:
    """Showing a stack parses its source, and tasks that fail mostly do so in the same places."""
    places, trace = [], error.__traceback__
    while trace:
        code = trace.tb_frame.f_code
        places.append((code, code.co_filename, trace.tb_lasti))
        trace = trace.tb_next
    is_chained = error.__cause__ is not None or error.__context__ is not None
    # A NameError's suggestion comes from its frame.
    if is_chained or not places or isinstance(error, BaseExceptionGroup | NameError):
        return "".join(traceback.format_exception(error))
    if len(_stacks) > _MAX_STACKS:
        _stacks.clear()
    if (key := tuple(places)) not in _stacks:
        lines = traceback.format_tb(error.__traceback__)
        _stacks[key] = "".join(["Traceback (most recent call last):\n", *lines])
    return "".join([_stacks[key], *traceback.format_exception_only(error)])


def _pickle_faithfully(error: Exception) -> tuple[bytes, Sequence[bytearray]] | None:
    # Unpickling calls the constructor with `args`, which many exceptions do not expect.
    with contextlib.suppress(Exception):
        body, buffers = _owned(error)
        copy = pickle.loads(body, buffers=buffers)
        if type(copy) is type(error) and _gist(copy) == _gist(error):
            return body, buffers
    with contextlib.suppress(Exception):
        return _owned(_WithoutConstructor(error))
    return None


def _gist(error: Exception) -> list[object]:
    return [a if isinstance(a, str | int) else type(a) for a in error.args]


def _owned(value: object) -> tuple[bytes, list[bytearray]]:
    body, buffers, *_ = dumps_reply(value)
    return body, [bytearray(buffer) for buffer in buffers]


def _or_repr(value: object) -> object:
    try:
        body, buffers = _owned(value)
        pickle.loads(body, buffers=buffers)
    except Exception:
        return repr(value)
    return value


class _WithoutConstructor:
    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        kind = type(self._error)
        builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
        args = builtin.__reduce__(self._error)[1]  # for OSError, this has the file's name too
        attributes = {name: _or_repr(value) for name, value in vars(self._error).items()}
        return _rebuild, (kind, builtin, tuple(map(_or_repr, args)), attributes)


def _rebuild(kind: Any, builtin: Any, args: tuple[object, ...], attributes: dict[str, Any]) -> Any:
    error = builtin.__new__(kind, *args)
    builtin.__init__(error, *args)
    vars(error).update(attributes)
    return error
