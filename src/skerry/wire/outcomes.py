"""A detached function, and its result or exception, as they are stored."""

import contextlib
import io
import pickle
import traceback
from typing import Any

from skerry.model.errors import AppError, RemoteTraceback, SerializationError, summarize
from skerry.wire import names, reducers

FORMAT = 1


class _Pickler(reducers.Pickler):
    def reducer_override(self, value: Any) -> Any:
        reduced = reducers.reduce(value)
        return super().reducer_override(value) if reduced is NotImplemented else reduced


class _Unpickler(pickle.Unpickler):
    """Leaves the script's own classes alone, where cloudpickle would refill them with copies."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name != "_class_setstate":
            return found
        return lambda cls, state: cls if names.own_name(cls) else found(cls, state)


def dumps_whole(value: object) -> bytes:
    """One pickle that needs nothing else."""
    _Pickler(file := io.BytesIO(), protocol=5).dump(value)
    return file.getvalue()


def digest(value: object) -> str:
    """The same in another process only for the same value. Empty if it cannot be pickled whole."""
    import hashlib

    with contextlib.suppress(Exception):
        return hashlib.sha256(dumps_whole(value)).hexdigest()
    return ""


def pack_result(value: object) -> bytes:
    try:
        return pickle.dumps((FORMAT, "", "", dumps_whole(value)))
    except Exception as cause:
        what = f"the result, a {type(value).__qualname__}, could not be pickled"
        raise SerializationError(what, why=summarize(cause)) from cause


def pack_error(error: BaseException) -> bytes:
    try:
        carried = dumps_whole(error) if isinstance(error, Exception) else b""
    except Exception:
        carried = b""
    return pickle.dumps(
        (FORMAT, summarize(error), "".join(traceback.format_exception(error)), carried)
    )


def unpack_outcome(content: bytes, app: str) -> Any:
    """Return the result, or raise the exception."""
    summary = trace = ""
    try:
        _, summary, trace, carried = pickle.loads(content)
        value = _Unpickler(io.BytesIO(carried)).load()
    except Exception as cause:
        if not summary:
            what = f"the result of {app} could not be loaded"
            raise SerializationError(what, why=summarize(cause)) from cause
        value = AppError(f"{app} raised {summary}")
    if summary:
        raise value from RemoteTraceback(f'the driver of {app}\n"""\n{trace}"""')
    return value
