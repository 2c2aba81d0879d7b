"""The driver's side of mirroring the caller's globals and classes in workers.

Each global, and each class's attributes, is pickled apart and keeps its `Shared` until it changes.
A scope lists the versions that one pickle wants, and a worker enters it before loading that pickle.
So a task sees them as they were when it was submitted, and a worker rebinds only what differs.
"""

import enum
import itertools
import logging
import pickle
import threading
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from skerry.model.errors import summarize
from skerry.wire import names, received, reducers
from skerry.wire.evidence import Evidence
from skerry.wire.names import Wants
from skerry.wire.pickling import (
    NO_WANTS,
    PLAIN,
    Pickled,
    Shared,
    TaskPickler,
    attributes_of,
    holds_put_values,
    lent_numbers,
    skeleton_of,
    travels_by_name,
)
from skerry.wire.received import Binding, Key

_MAX_ENTRIES = 1024
_MAX_BYTES = 128 << 20
_ABSENT = object()


class Scope(NamedTuple):
    shared: Shared[Any]
    evidence: Evidence
    entering: bytes  # pickle instructions that enter it and leave nothing on the stack


# The scopes taken so far, for pickles that must all see the caller as it was at one time.
type Snapshot = dict[tuple[Key, ...], Scope]


class _Capture(NamedTuple):
    """Keys that are pickled together: one, unless their values have an object in common."""

    members: Wants
    roots: tuple[object, ...]
    shared: Shared[Any] | None  # None for a name that the caller has not bound
    wants: Wants
    evidence: Evidence
    met: dict[int, object]  # objects in the pickle that might be in another too
    owned: set[int]  # those that must not be copied
    late: bool  # loading it may run the script's code


class Mirror:
    """Any thread may use it."""

    def __init__(self) -> None:
        self.known: dict[object, Any] = {}  # a bounded cache, of what can be made again
        self._bytes = 0
        self._lock = threading.RLock()
        # Losing these would undo what tasks have done to globals, so they stay.
        self._versions: dict[Key, tuple[tuple[object, ...], Shared[Any]]] = {}
        self._captures: dict[Key, _Capture] = {}

    def remember(self, key: object, value: object, size: int = 0) -> None:
        with self._lock:
            if len(self.known) > _MAX_ENTRIES or self._bytes > _MAX_BYTES:
                self._trim()
            self.known[key] = value
            self._bytes += size

    def clear(self) -> None:
        with self._lock:
            self._trim()
            self._versions.clear()
            self._captures.clear()

    def complete(self, pickled: Pickled, snapshot: Snapshot | None = None) -> Pickled:
        """The same pickle, which now enters its scope as it is loaded."""
        body, buffers, needs, wants = pickled
        if not wants:
            return pickled
        if snapshot is None:
            scope = self.scope(wants)
        elif not (scope := snapshot.get(keys := tuple(wants))):  # type: ignore[assignment]
            scope = snapshot[keys] = self.scope(wants)
        return scope.entering + body, buffers, (*needs, scope.shared), NO_WANTS

    def scope(self, wants: Wants) -> Scope:
        known: Scope | None = self.known.get(keys := tuple(wants))
        if known and known.evidence.holds():
            return known
        with self._lock:
            captures = self._capture_all(wants)
            shared = _list(captures)
            if known and known.shared.body == shared.body:
                shared = known.shared
            evidence = Evidence.joining([capture.evidence for capture in captures.values()])
            entering = received.calling("enter", shared.number) + pickle.POP
            self.remember(keys, scope := Scope(shared, evidence, entering))
            return scope

    def _capture_all(self, wants: Wants) -> dict[Key, _Capture]:
        """All that is wanted, however indirectly, each after what it wants itself."""
        fresh: dict[Key, _Capture] = {}
        while True:
            found: dict[Key, _Capture] = {}
            begun: set[Key] = set()
            stack: list[tuple[Key | None, Iterator[tuple[Key, Any]]]] = [
                (None, iter(wants.items()))
            ]
            while stack:
                for key, home in stack[-1][1]:
                    if key not in begun:
                        begun.add(key)
                        if key not in fresh:
                            fresh |= self._refresh(key, home)
                        stack.append((key, iter((fresh[key].members | fresh[key].wants).items())))
                        break
                else:
                    if (done := stack.pop()[0]) is not None:
                        found[done] = fresh[done]
            if not (entangled := _entangled(found)):
                return found
            fresh |= self._capture(entangled)

    def _refresh(self, key: Key, home: Any) -> dict[Key, _Capture]:
        if old := self._captures.get(key):
            intact = all(self._captures.get(member) is old for member in old.members)
            if intact and old.members[key] is home:
                if old.evidence.holds():
                    return dict.fromkeys(old.members, old)
                if _same(old.roots, _roots(old.members)):
                    return self._capture(old.members)
        return self._capture({key: home})

    def _capture(self, members: Wants) -> dict[Key, _Capture]:
        evidence, tracer = Evidence(), _Tracer()
        wants: Wants = {}
        for key, home in members.items():
            if isinstance(key, int):
                wants |= names.own_name(home)
                wants |= names.in_hints(home.__module__, reducers.annotations_of(home))
                evidence.add_attributes(home)
            else:
                evidence.add_global(home, key[1])
        evidence.seal()
        roots, shared = _roots(members), None
        if roots[0] is not _ABSENT:
            body, _, needs, more = tracer.trace(members, roots)
            wants |= more
            shared = self._version(members, roots, (body, (), needs, NO_WANTS))
        capture = _Capture(
            members, roots, shared, wants, evidence, tracer.met, tracer.owned, tracer.late
        )
        self._captures |= (captures := dict.fromkeys(members, capture))
        return captures

    def _version(self, members: Wants, roots: tuple[object, ...], pickled: Pickled) -> Shared[Any]:
        """The same objects with the same content are the same version, under whichever name."""
        own = self._versions.get(next(iter(members)))
        for others, shared in itertools.chain([own] if own else [], self._versions.values()):
            if shared.body == pickled[0] and _same(others, roots):
                break
        else:
            shared = Shared(pickled, name="globals")
            self._bytes += len(shared.body)
            if own and holds_put_values(own[1].needs):  # of any size, and now perhaps dropped
                self.known.clear()
        self._versions |= dict.fromkeys(members, (roots, shared))
        return shared

    def _trim(self) -> None:
        """Let go of all that could keep a class alive, and of the classes that have died."""
        self.known.clear()
        self._bytes = 0
        for key in [key for key in self._captures if isinstance(key, int)]:
            if not names.own_name(self._captures[key].members[key]):
                del self._captures[key]
        living = lent_numbers()
        for key in [key for key in self._versions if isinstance(key, int) and key not in living]:
            del self._versions[key]


class _Tracer(TaskPickler):
    """Notes the objects that it meets. Pickle shows it no list or dict, but for a few holders."""

    def __init__(self) -> None:
        super().__init__(in_band=True)
        self.met: dict[int, object] = {}
        self.owned: set[int] = set()
        self.late = False
        self._by_value: dict[type, bool] = {object: True}

    def trace(self, members: Wants, roots: tuple[object, ...]) -> Pickled:
        values: list[object] = []
        for (key, home), root in zip(members.items(), roots, strict=True):
            if isinstance(key, int):
                values.append(filling := attributes_of(home))
                self._meet(*filling[1][0].values())
            else:
                values.append(root)
                if _has_identity(root):
                    self._meet(root)
                    self.owned.add(id(root))
        try:
            return self.pickle(tuple(values))
        except Exception as cause:
            which = " and ".join(
                f"the class {home.__qualname__}" if isinstance(key, int) else f"the global {key[1]}"
                for key, home in members.items()
            )
            raise pickle.PicklingError(f"it uses {which}: {summarize(cause)}") from cause

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        self.met[id(value)] = value
        if kind is types.FunctionType:
            self._meet(*value.__defaults__ or (), *(value.__kwdefaults__ or {}).values())
        elif issubclass(kind, type):
            self.late |= issubclass(value, enum.Enum)  # its members come with it
        else:
            if kind not in self._by_value:
                self._by_value[kind] = not travels_by_name(kind)
            if self._by_value[kind] and _has_identity(value):
                self.owned.add(id(value))
                self.late = True
        return super().reducer_override(value)

    def _meet(self, *values: object) -> None:
        self.met.update(zip(map(id, values), values, strict=True))


def _has_identity(value: object) -> bool:
    """Whether two copies of it could be told apart."""
    kind = type(value)
    if kind in PLAIN or issubclass(kind, tuple | frozenset | enum.Enum) or names.is_hint(value):
        return False
    if kind is types.FunctionType:
        return not travels_by_name(value)  # type: ignore[arg-type]
    return not issubclass(kind, Shared | types.BuiltinFunctionType | logging.Logger)


def _roots(members: Wants) -> tuple[object, ...]:
    return tuple(
        key if isinstance(key, int) else home.get(key[1], _ABSENT) for key, home in members.items()
    )


def _same(these: tuple[object, ...], those: tuple[object, ...]) -> bool:
    return len(these) == len(those) and all(
        a is b or (type(a) is type(b) and type(a) in PLAIN and a == b)
        for a, b in zip(these, those, strict=True)
    )


def _entangled(captures: dict[Key, _Capture]) -> Wants:
    """The members of two captures that would each make a copy of one object, if there are any."""
    owners = {each: capture for capture in captures.values() for each in capture.owned}
    for capture in captures.values():
        for each in capture.met.keys() & owners.keys():
            if owners[each].shared is not capture.shared:
                return owners[each].members | capture.members
    return {}


def _list(captures: dict[Key, _Capture]) -> Shared[Any]:
    """What `received.enter` loads. Classes are filled before their instances are made."""
    order = sorted(captures, key=lambda key: (captures[key].late, not isinstance(key, int)))
    homes = {key: captures[key].members[key] for key in order}
    bindings: list[Binding] = []
    needs = {skeleton_of(home): None for key, home in homes.items() if isinstance(key, int)}
    for key in order:
        capture = captures[key]
        number = capture.shared.number if capture.shared else 0
        bindings.append((key, number, list(capture.members).index(key)))
        if capture.shared:
            needs[capture.shared] = None
    classes = [k for k in order if isinstance(k, int) and not issubclass(homes[k], enum.Enum)]
    # As its wants, the classes live for as long as a task might return their instances.
    return Shared((pickle.dumps((classes, bindings), 5), (), tuple(needs), homes), name="scope")
