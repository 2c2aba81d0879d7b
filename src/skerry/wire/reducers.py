"""How to pickle the parts of the standard library that cloudpickle refuses or spoils."""

import dataclasses
import functools
import marshal
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, Final

from skerry.wire.received import SCRIPTS

CACHED: Final[type] = type(functools.cache(abs))
_DISPATCHER_CODE: Final = functools.singledispatch(abs).__code__  # type: ignore[attr-defined]


def reduce(value: Any) -> Any:
    kind = type(value)
    if reducer := _REDUCERS.get(kind):
        return reducer(value)
    managers = sys.modules.get("multiprocessing.managers")
    if managers and issubclass(kind, managers.BaseProxy):
        rebuild, (*arguments, options) = value.__reduce__()
        # It counts on inheriting the key, and a worker inherits nothing.
        return rebuild, (*arguments, options | {"authkey": bytes(value._authkey)})
    return NotImplemented


def reduce_dispatcher(function: Any) -> Any:
    """For a function that `singledispatch` made; None for any other."""
    if function.__code__ is not _DISPATCHER_CODE:
        return None
    registry = dict(function.registry)
    return functools.singledispatch, (function.__wrapped__,), registry, None, None, _register


def _register(dispatcher: Any, registry: dict[type, FunctionType]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)


def _reduce_code(code: CodeType) -> Any:
    """Cloudpickle drops the file's name, spoiling tracebacks."""
    return marshal.loads, (_marshalled(code, code.co_filename, code.co_qualname),)


@functools.lru_cache(4096)
def _marshalled(code: CodeType, *what_equality_ignores: str) -> bytes:
    """Cached since the bytes vary with reference counts, which would look like a change."""
    return marshal.dumps(code)


def _reduce_cached(cached: Any) -> Any:
    if cached.__module__ not in SCRIPTS and "<" not in cached.__qualname__:
        return NotImplemented
    return _cache, (cached.__wrapped__, cached.cache_parameters())


def _cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _reduce_cached_property(value: Any) -> Any:
    """Before Python 3.12 it holds a lock."""
    return functools.cached_property, (value.func,), {"attrname": value.attrname}


def _dataclass_marker(name: str) -> object:
    return getattr(dataclasses, name)


def _marker_reducer(name: str) -> Callable[[Any], Any]:
    return lambda _: (_dataclass_marker, (name,))


# Compared by identity.
MARKERS: Final = {
    type(getattr(dataclasses, name)): _marker_reducer(name)
    for name in ("MISSING", "KW_ONLY", "_HAS_DEFAULT_FACTORY")
}
_REDUCERS: Final[dict[type, Callable[[Any], Any]]] = {
    CodeType: _reduce_code,
    CACHED: _reduce_cached,
    functools.cached_property: _reduce_cached_property,
    **MARKERS,
}
