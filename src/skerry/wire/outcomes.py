"""A detached function's result or exception, as it is stored."""

import pickle
import traceback
from typing import Any

from skerry.model.errors import AppError, RemoteTraceback, SerializationError, summarize
from skerry.wire.pickling import dumps_whole

FORMAT = 1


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
        value = pickle.loads(carried)
    except Exception as cause:
        if not summary:
            what = f"the result of {app} could not be loaded"
            raise SerializationError(what, why=summarize(cause)) from cause
        value = AppError(f"{app} raised {summary}")
    if summary:
        raise value from RemoteTraceback(f'the driver of {app}\n"""\n{trace}"""')
    return value
