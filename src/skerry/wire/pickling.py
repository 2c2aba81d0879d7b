"""Pickling users' values: cloudpickle, with large buffers apart and shared values by number."""

import itertools
import marshal
import pickle
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Final, Generic, TypeAlias, TypeVar

import cloudpickle

from skerry.wire.frames import LARGE_BYTES, Bytes, allocate

T_co = TypeVar("T_co", covariant=True)
Pickled: TypeAlias = tuple[bytes, Sequence[Bytes], Sequence["Shared[Any]"]]

# Values of these types cannot change and refer to nothing, so they need no care.
PLAIN: Final = frozenset({int, float, bool, str, bytes, complex, type(None)})

_numbers = itertools.count(1)


class Shared(Generic[T_co]):
    """A value that is sent to each worker once. In a task's arguments it arrives as the value."""

    __slots__ = ("__weakref__", "body", "buffers", "name", "needs", "number", "reusable")

    def __init__(self, pickled: Pickled, *, name: str = "", reusable: bool = True) -> None:
        self.name = name  # of a function, for messages
        self.body, self.buffers, self.needs = pickled
        self.number = next(_numbers)
        self.reusable = reusable  # if not, each task loads its own copy

    def __repr__(self) -> str:
        return f"<Shared value of {len(self.body) + sum(map(len, self.buffers)):,} bytes>"

    def __reduce__(self) -> str:
        raise pickle.PicklingError("a handle from put() can only be sent to a task")


class Received:
    """A worker's side of a `Shared`. It is loaded by a task, so that failing fails that task."""

    __slots__ = ("_pickled", "_value", "reusable")

    def __init__(self, body: Bytes, buffers: Sequence[Bytes], reusable: bool) -> None:
        self._pickled: tuple[Bytes, Sequence[Bytes]] | None = (body, buffers)
        self.reusable = reusable

    def load(self) -> Any:
        if self._pickled is None:
            return self._value
        value = pickle.loads(self._pickled[0], buffers=self._pickled[1])
        if self.reusable:
            self._value: Any = value
            self._pickled = None
        return value


# Pickles can reach only what has a global name, so a worker keeps these here.
RECEIVED: Final[dict[int, Received]] = {}
# By module: the globals that a pool's initializer uses, which later functions must see.
WORKER_GLOBALS: Final[dict[str, dict[str, Any]]] = {}
# While set, collects the namespaces of the functions that are loaded.
loaded_namespaces: list[dict[str, Any]] | None = None

# A class sent by value returns by number. Returning by value would overwrite the caller's own
# class with copies of its methods, cut off from their globals.
_lent_classes: dict[int, type] = {}
_borrowed_classes: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


def _load_shared(number: int) -> Any:
    return RECEIVED[number].load()


def _load_lent_class(number: int) -> type:
    return _lent_classes[number]


def _fill_class(cls: type, packed: tuple[Callable[..., None], object, int]) -> None:
    fill, state, number = packed
    fill(cls, state)
    _borrowed_classes[cls] = number


def _fill_function(function: types.FunctionType, packed: tuple[Callable[..., None], Any]) -> None:
    fill, state = packed
    fill(function, state)
    namespace = function.__globals__
    namespace.update(WORKER_GLOBALS.get(namespace.get("__name__", ""), ()))
    if loaded_namespaces is not None:
        loaded_namespaces.append(namespace)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, *, replying: bool, in_band: bool) -> None:
        self._parts: list[bytes] = []
        self._buffers: list[Bytes] = []
        self._needs: list[Shared[Any]] = []
        self._replying = replying
        sink = types.SimpleNamespace(write=self._parts.append)
        super().__init__(sink, protocol=5, buffer_callback=None if in_band else self._keep_in_band)

    def pickle(self, value: object) -> Pickled:
        pickle.Pickler.dump(self, value)
        pickled = b"".join(self._parts), tuple(self._buffers), tuple(self._needs)
        self.clear_memo()
        self.globals_ref.clear()
        self._parts.clear()
        self._buffers.clear()
        self._needs.clear()
        return pickled

    def _keep_in_band(self, buffer: Any) -> bool:
        view = buffer.raw()
        if len(view) < LARGE_BYTES:
            return True
        if self._replying:  # it is sent before anything else runs
            self._buffers.append(view)
        else:  # the caller may change its own, and a retry needs it as it was
            snapshot = allocate(len(view))
            snapshot[:] = view
            self._buffers.append(snapshot)
        return False

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Shared and not self._replying:
            self._needs.append(value)
            return _load_shared, (value.number,)
        if type(value) is types.CodeType:  # cloudpickle drops the file's name, spoiling tracebacks
            return marshal.loads, (marshal.dumps(value),)
        is_class = issubclass(type(value), type)
        if not is_class and type(value) is not types.FunctionType:
            return NotImplemented
        if self._replying and is_class and value in _borrowed_classes:
            return _load_lent_class, (_borrowed_classes[value],)
        reduced = super().reducer_override(value)
        if self._replying or reduced is NotImplemented or len(reduced) < 6:
            return reduced
        make, arguments, state, _, _, fill = reduced
        if not is_class:
            return make, arguments, (fill, state), None, None, _fill_function
        _lent_classes[id(value)] = value
        return make, arguments, (fill, state, id(value)), None, None, _fill_class


def _make_dumps(*, replying: bool = False, in_band: bool = False) -> Callable[[object], Pickled]:
    spare: list[_Pickler] = []  # making one costs more than pickling a small value

    def dumps(value: object) -> Pickled:
        try:
            pickler = spare.pop()
        except IndexError:
            pickler = _Pickler(replying=replying, in_band=in_band)
        pickled = pickler.pickle(value)
        if len(pickled[0]) < 4096:  # a memo never shrinks, and a large one is slow to clear
            spare.append(pickler)
        return pickled

    return dumps


dumps = _make_dumps()
dumps_function = _make_dumps(in_band=True)
dumps_reply = _make_dumps(replying=True)


def dumps_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pickled:
    """A tuple, or a list of the tuple and the keywords if there are any."""
    if kwargs:
        return dumps([args, kwargs])
    for argument in args:
        if type(argument) not in PLAIN:
            return dumps(args)
    return pickle.dumps(args, 5), (), ()


_asker = cloudpickle.Pickler(types.SimpleNamespace(write=len))


def travels_by_name(value: type | types.FunctionType) -> bool:
    by_name = _asker.reducer_override(value) is NotImplemented
    _asker.globals_ref.clear()
    return by_name


def dumps_whole(value: object) -> bytes:
    """One pickle that needs nothing else, for storing."""
    return dumps_function(value)[0]
