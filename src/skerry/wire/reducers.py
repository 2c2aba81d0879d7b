"""How to pickle the parts of the standard library that cloudpickle refuses or spoils."""

import builtins
import contextlib
import dataclasses
import functools
import marshal
import sys
import types
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, Final

import cloudpickle

from skerry.wire.received import SCRIPTS

CACHED: Final[type] = type(functools.cache(abs))
_DISPATCHER_CODE: Final = functools.singledispatch(abs).__code__  # type: ignore[attr-defined]

# Python 3.15 has these.
LAZY_IMPORT: Final[Any] = getattr(types, "LazyImportType", None)
SENTINEL: Final[Any] = getattr(builtins, "sentinel", None)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Cloudpickle drops a class's deferred annotations, and fails on a function's unknown names."""

    def reducer_override(self, value: Any) -> Any:
        if LAZY_IMPORT and type(value) is FunctionType:
            _finish_lazy_imports(value)
        try:
            reduced = super().reducer_override(value)
        except Exception:
            if type(value) is not FunctionType:
                raise
            return super().reducer_override(_with_annotations(value, annotations_of(value)))
        if reduced is not NotImplemented and len(reduced) == 6 and type(value) is not FunctionType:
            reduced[2][0].pop("__annotations_cache__", None)
            if annotations := annotations_of(value):
                reduced[2][0]["__annotations__"] = annotations
        return reduced


def _finish_lazy_imports(function: FunctionType) -> None:
    """Cloudpickle makes a worker import only those submodules that the caller has."""
    used = set(function.__code__.co_names)
    for name in [name for name in vars(sys)["lazy_modules"] if used.issuperset(name.split("."))]:
        with contextlib.suppress(Exception):  # the task will say why, if it gets there
            eval(name, function.__globals__)


def annotations_of(value: type | FunctionType) -> dict[str, Any]:
    """As text, if they name what only a type checker knows."""
    try:
        return value.__annotations__
    except Exception:
        import annotationlib

        return annotationlib.get_annotations(value, format=annotationlib.Format.STRING)


def _with_annotations(function: FunctionType, annotations: dict[str, Any]) -> FunctionType:
    parts = function.__defaults__, function.__closure__, function.__kwdefaults__
    twin = FunctionType(function.__code__, function.__globals__, function.__name__, *parts)
    for name in "__module__", "__qualname__", "__doc__", "__dict__":
        setattr(twin, name, getattr(function, name))
    twin.__annotations__ = annotations
    return twin


def reduce(value: Any) -> Any:
    kind: Any = type(value)
    if reducer := _REDUCERS.get(kind):
        return reducer(value)
    if kind.__module__ == "annotationlib" and kind.__name__ == "ForwardRef":
        # It may hold all the globals of its module.
        return functools.partial(kind, module=value.__forward_module__), (value.__forward_arg__,)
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


def _reduce_sentinel(value: Any) -> Any:
    return (
        (_sentinel, (value.__name__, value.__module__))
        if value.__module__ in SCRIPTS
        else NotImplemented
    )


@functools.cache
def _sentinel(name: str, module: str) -> object:
    """The script's own in the caller, and in a worker one that stands for it."""
    if type(found := getattr(sys.modules.get(module), name, None)) is not SENTINEL:
        found = SENTINEL(name)
        found.__module__ = module
    return found


def _itself(value: object) -> object:
    return value


def _dataclass_marker(name: str) -> object:
    return getattr(dataclasses, name)


def _marker_reducer(name: str) -> Callable[[Any], Any]:
    return lambda _: (_dataclass_marker, (name,))


# Compared by identity.
MARKERS: Final = {
    type(getattr(dataclasses, name)): _marker_reducer(name)
    for name in ("MISSING", "KW_ONLY", "_HAS_DEFAULT_FACTORY")
    if type(getattr(dataclasses, name)) is not SENTINEL
}
_REDUCERS: Final[dict[type, Callable[[Any], Any]]] = {
    CodeType: _reduce_code,
    CACHED: _reduce_cached,
    SENTINEL: _reduce_sentinel,
    LAZY_IMPORT: lambda lazy: (_itself, (lazy.resolve(),)),
    **MARKERS,
}
