"""Pickling users' values: cloudpickle, with large buffers apart and shared values by number.

Functions travel without their globals, and classes without their attributes. A pickle only notes
which of these it wants, and the mirror supplies them.
"""

import itertools
import os
import pickle
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Final

from skerry.wire import names, received, reducers
from skerry.wire.frames import Bytes
from skerry.wire.memory import LARGE_BYTES, allocate
from skerry.wire.names import Wants

type Pickled = tuple[bytes, Sequence[Bytes], Sequence[Shared[Any]], Wants]

# Values of these types cannot change and refer to nothing, so they need no care.
PLAIN: Final = frozenset({int, float, bool, str, bytes, complex, type(None)})
# Those of them that are best sent within their pickle, however large they are.
INLINE: Final = PLAIN - {bytes}
NO_WANTS: Final[Wants] = {}

_BYTES_OF_NEXT_BUFFER: Final = (
    b"cbuiltins\nbytes\n" + pickle.NEXT_BUFFER + pickle.TUPLE1 + pickle.REDUCE
)
_FLAT: Final = frozenset({dict, list, tuple})
_MAX_FLAT_ITEMS: Final = 64
_numbers = itertools.count(1)


def flat_copy(value: Any) -> Any:
    """A small dict, list or tuple of plain values, as it is now. None for anything else.

    Such copies have nothing in common that could change, so many can be pickled at once.
    """
    kind, are_plain = type(value), INLINE.issuperset
    if kind in _FLAT and len(value) <= _MAX_FLAT_ITEMS and are_plain(map(type, value)):
        if kind is not dict or are_plain(map(type, value.values())):
            return value if kind is tuple else value.copy()
    return None


class Shared[T]:
    """A value that is sent to each worker once. In a task's arguments it arrives as the value."""

    __slots__ = (
        "__weakref__", "body", "buffers", "name", "needs", "number", "reusable", "scope", "wants",
    )  # fmt: skip

    def __init__(
        self, pickled: Pickled, *, name: str = "", reusable: bool = True, scope: int = 0
    ) -> None:
        self.name = name  # for messages; a value from `put` has none
        self.body, self.buffers, self.needs, self.wants = pickled
        self.number = next(_numbers)
        self.reusable = reusable  # if not, each task loads its own copy
        self.scope = scope  # one of its needs, entered whenever it is loaded

    def __repr__(self) -> str:
        return f"<Shared value of {len(self.body) + sum(map(len, self.buffers)):,} bytes>"

    def __reduce__(self) -> str:
        raise pickle.PicklingError("a handle from put() can only be sent to a task")


class Deferred:
    """Loads as the result of a call."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class _Pickler(reducers.Pickler):
    def __init__(self, *, in_band: bool = False) -> None:
        self._in_band = in_band
        self._parts: list[Any] = []  # the pickle's pieces, and among them the buffers kept out
        self._needs: list[Shared[Any]] = []
        self._wants: Wants = {}
        sink = types.SimpleNamespace(write=self._parts.append)
        super().__init__(sink, protocol=5, buffer_callback=None if in_band else self._keep_in_band)

    def pickle(self, value: object) -> Pickled:
        pickle.Pickler.dump(self, value)
        self.clear_memo()
        self.globals_ref.clear()
        body, buffers = (self._parts.pop(), ()) if len(self._parts) == 1 else self._sort_parts()
        if not (self._needs or self._wants):
            return body, buffers, (), NO_WANTS
        pickled = body, buffers, tuple(self._needs), self._wants
        self._needs.clear()
        self._wants = {}
        return pickled

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is types.FunctionType:
            if names.is_imported(value):
                return NotImplemented
            if (reduced := super().reducer_override(value)) is NotImplemented:
                return reduced
            return reducers.reduce_dispatcher(value) or self._reduce_function(value, reduced)
        if issubclass(kind, type):
            return NotImplemented if names.is_imported(value) else self._reduce_class(value)
        return reducers.reduce(value)

    def _reduce_function(self, function: types.FunctionType, reduced: tuple[Any, ...]) -> Any:
        return reduced

    def _reduce_class(self, cls: type) -> Any:
        if token := received.BORROWED.get(cls):
            return received.lent_class, (token,)
        return super().reducer_override(cls)

    def _sort_parts(self) -> tuple[bytes, Sequence[Bytes]]:
        """Pickle has no hook for `bytes`, but writes a large one itself, just after its header."""
        body, buffers = [b""], []
        for part in self._parts:
            if type(part) is memoryview:
                buffers.append(part)
            elif not self._in_band and (header := _header_of(part, body[-1])):
                body[-1] = body[-1].removesuffix(header) + _BYTES_OF_NEXT_BUFFER
                buffers.append(part)
            else:
                body.append(part)
        self._parts.clear()
        return b"".join(body), buffers

    def _keep_in_band(self, buffer: Any) -> bool:
        view = buffer.raw()
        if len(view) < LARGE_BYTES:
            return True
        self._parts.append(self._hold(view))
        return False

    def _hold(self, view: memoryview) -> memoryview:
        return view  # a reply is sent before anything else runs


def _header_of(part: object, before: object) -> bytes:
    """Nothing, unless the part is a large `bytes` value."""
    if type(part) is type(before) is bytes and (size := len(part)) >= LARGE_BYTES:
        opcode, width = (pickle.BINBYTES8, 8) if size >> 32 else (pickle.BINBYTES, 4)
        if before.endswith(header := opcode + size.to_bytes(width, "little")):
            return header
    return b""


class TaskPickler(_Pickler):
    """For what goes to a worker. What it loads anew for each task may name a script's functions."""

    def __init__(self, *, in_band: bool = False, by_name: bool = False) -> None:
        super().__init__(in_band=in_band)
        self._by_name = by_name

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is Shared:
            return self._refer(value)
        if kind in _ROUTINES and self._by_name:
            if names.is_imported(value):
                return NotImplemented
            if wants := names.own_name(value):
                self._wants |= wants
                return value.__qualname__
        return _Pickler.reducer_override(self, value)

    def _refer(self, shared: Shared[Any]) -> Any:
        self._needs.append(shared)
        self._wants |= shared.wants
        return received.load, (shared.number,)

    def _reduce_function(self, function: types.FunctionType, reduced: tuple[Any, ...]) -> Any:
        if not (module := names.module_of(function)):
            return reduced
        make, (code, _, *arguments), state, *rest = reduced
        state[1]["__globals__"] = {}
        self._wants |= names.used_by(function, module)
        return make, (code, Deferred(received.namespace, module), *arguments), state, *rest

    def _reduce_class(self, cls: type) -> Any:
        if not (skeleton := _skeletons.get(cls)):
            reduced = _asker.reducer_override(cls)
            if reduced is NotImplemented or len(reduced) < 6:
                return reduced
            skeleton = _skeletons.setdefault(cls, _lend(cls, Deferred(reduced[0], *reduced[1])))
        self._wants[skeleton.number] = cls
        return self._refer(skeleton)

    def _hold(self, view: memoryview) -> memoryview:
        """The caller may change its own, and a retry needs it as it was."""
        snapshot = allocate(len(view))
        snapshot[:] = view
        return snapshot


_ROUTINES: Final = (types.FunctionType, reducers.CACHED)
_asker = reducers.Pickler(types.SimpleNamespace(write=len))
# A bare class is made once in each worker, so it stays the same class whatever is set on it.
_skeletons = weakref.WeakKeyDictionary[type, Shared[type]]()


def _lend(cls: type, bare: Deferred) -> Shared[type]:
    token = received.BORROWED.get(cls) or os.urandom(12).hex()
    received.CLASSES[token] = cls
    return Shared(dumps(Deferred(received.borrow, bare, token)), name=cls.__qualname__)


def skeleton_of(cls: type) -> Shared[type]:
    return _skeletons[cls]


def lent_numbers() -> set[int]:
    return {skeleton.number for skeleton in list(_skeletons.values())}


def attributes_of(cls: type) -> tuple[Callable[[type, Any], object], Any]:
    """What a bare class lacks: a function that fills it, and the state to fill it with."""
    _, _, state, _, _, fill = _asker.reducer_override(cls)
    state[0].pop("__slotnames__", None)  # a cache that pickling an instance leaves
    return fill, state


def travels_by_name(value: type | types.FunctionType) -> bool:
    if "<locals>" in value.__qualname__:
        return False
    reduced = _asker.reducer_override(value)
    _asker.globals_ref.clear()
    return reduced is NotImplemented or len(reduced) < 6


def holds_put_values(needs: Sequence[Shared[Any]]) -> bool:
    return not all(need.name for need in needs)


def _make_dumps(make: Callable[[], _Pickler]) -> Callable[[object], Pickled]:
    spare: list[_Pickler] = []  # making one costs more than pickling a small value

    def dumps(value: object) -> Pickled:
        try:
            pickler = spare.pop()
        except IndexError:
            pickler = make()
        pickled = pickler.pickle(value)
        if len(pickled[0]) < 4096:  # a memo never shrinks, and a large one is slow to clear
            spare.append(pickler)
        return pickled

    return dumps


dumps = _make_dumps(TaskPickler)
dumps_arguments = _make_dumps(lambda: TaskPickler(by_name=True))
dumps_reply = _make_dumps(_Pickler)
