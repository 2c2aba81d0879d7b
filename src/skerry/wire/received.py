"""A worker's side of shared values, and its mirror of the caller's globals and classes."""

import builtins
import pickle
import sys
import types
import weakref
from collections.abc import Sequence
from typing import Any, Final

import cloudpickle

from skerry.wire import frames
from skerry.wire.frames import Bytes, Frame

SCRIPT_MODULE: Final = "__skerry_script__"  # what `skerry run` calls its script
SCRIPTS: Final = ("__main__", SCRIPT_MODULE)

# A module and a global's name, or the shared number of a class, standing for its attributes.
type Key = tuple[str, str] | int
# A key, the shared tuple that has its value (0 if the caller has none), and its place there.
type Binding = tuple[Key, int, int]


class Received:
    """It is loaded by a task, so that failing fails that task."""

    __slots__ = ("_pickled", "_scope", "_value", "reusable")

    def __init__(self, body: Bytes, buffers: Sequence[Bytes], scope: int, reusable: bool) -> None:
        self._pickled: tuple[Bytes, Sequence[Bytes]] | None = (body, buffers)
        self._scope, self.reusable = scope, reusable

    def load(self) -> Any:
        if self._scope and self._scope not in _in_force:
            enter(self._scope)
        if (pickled := self._pickled) is None:
            return self._value
        value = pickle.loads(pickled[0], buffers=pickled[1])
        if self.reusable:
            self._value: Any = value
            self._pickled = None
        return value


# Pickles can reach only what has a global name, so a worker keeps these here.
RECEIVED: Final[dict[int, Received]] = {}
_namespaces: dict[str, dict[str, Any]] = {}
_applied: dict[Key, tuple[int, int]] = {}
_in_force: set[int] = set()  # scopes that were entered since anything was last rebound

# A class sent by value returns by a token. Returning by value would overwrite the caller's own
# class with copies of its methods.
CLASSES: Final = weakref.WeakValueDictionary[str, type]()
BORROWED: Final = weakref.WeakKeyDictionary[type, str]()


def take(frame: Frame) -> None:
    """Act on a frame if it is about a shared value."""
    kind, scope, number, reusable, body, buffers = frame
    if kind == frames.SHARE:
        RECEIVED[number] = Received(body, buffers, scope, bool(reusable))
    elif kind == frames.FORGET:
        del RECEIVED[number]
        _applied.pop(number, None)
        _in_force.discard(number)


def forget_all() -> None:
    """For a new driver, which numbers its values afresh and rebinds every global."""
    rebindable = {key: (-1, 0) for key in _applied if not isinstance(key, int)}
    for table in RECEIVED, _applied, _in_force:
        table.clear()
    _applied.update(rebindable)  # type: ignore[arg-type]


def calling(function: str, number: int) -> bytes:
    """The pickle instructions that call a function of this module."""
    return f"c{__name__}\n{function}\nI{number}\n".encode() + pickle.TUPLE1 + pickle.REDUCE


def load(number: int) -> Any:
    return RECEIVED[number].load()


def borrow(cls: type, token: str) -> type:
    CLASSES[token], BORROWED[cls] = cls, token
    return cls


def lent_class(token: str) -> type:
    if (cls := CLASSES.get(token)) is None:
        raise pickle.UnpicklingError("its class no longer exists in the caller")
    return cls


def namespace(name: str) -> dict[str, Any]:
    """Only a script's mirror is a real module: others would overwrite what was imported here."""
    if name not in _namespaces:
        module = types.ModuleType(name)
        _namespaces[name] = vars(module)
        del module.__doc__, module.__package__  # or they would pass for a task's own
        vars(module)["__builtins__"] = builtins
        if name in SCRIPTS:
            sys.modules[name] = module
            cloudpickle.register_pickle_by_value(module)
    return _namespaces[name]


def enter(scope: int) -> None:
    """Rebind what the caller has changed. The rest stays as earlier tasks left it."""
    if scope in _in_force:
        return
    classes, bindings = load(scope)
    for number in classes:  # while their bases are bare, so that `__init_subclass__` runs no more
        load(number)
    for key, number, index in bindings:
        if _applied.get(key) != (number, index):
            _in_force.clear()
            _bind(key, number, index)
            _applied[key] = number, index
    _in_force.add(scope)


def _bind(key: Key, number: int, index: int) -> None:
    if isinstance(key, int):
        fill, state = load(number)[index]
        fill(load(key), state)
        return
    home, name = namespace(key[0]), key[1]
    if name in home and key not in _applied:  # a task set it in a way that no code showed
        return
    if number:
        home[name] = load(number)[index]
    else:
        home.pop(name, None)
