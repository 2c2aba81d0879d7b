"""Functions are known by their content, and pickled again unless they cannot have changed."""

import functools
import pickle
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

from skerry.wire import names, received
from skerry.wire.evidence import Evidence
from skerry.wire.mirror import Mirror
from skerry.wire.pickling import (
    NO_WANTS,
    Pickled,
    Shared,
    TaskPickler,
    holds_put_values,
)


def name_of(function: object) -> str:
    inner = function.func if isinstance(function, functools.partial) else function
    return getattr(inner, "__qualname__", None) or type(inner).__qualname__


class Functions:
    """Workers forget a function once it and its tasks have left the driver."""

    def __init__(self) -> None:
        self.mirror = Mirror()
        self._known = self.mirror.known
        self._closures = weakref.WeakKeyDictionary[FunctionType, Shared[Any]]()

    def share(self, function: Callable[..., object]) -> Shared[Any]:
        """The function with the globals that it needs, as they are now."""
        if (known := self._known.get(id(function))) and known[0].holds():
            return known[1]  # type: ignore[no-any-return]

        name, named = name_of(function), bool(names.own_name(function))
        closure = function if isinstance(function, FunctionType) and not named else None
        evidence = Evidence()
        if not named:  # or else it is one of its own globals
            evidence.add(function)
        evidence.seal()
        # A bound method or partial carries state as an argument does: one copy for each task.
        reusable = bool(closure) or (evidence.complete and evidence.stateless)
        body, _, needs, wants = TaskPickler(in_band=True, by_name=not closure).pickle(function)
        cache = not holds_put_values(needs)  # they must go when the caller drops them
        shared = self._intern((body, (), needs, NO_WANTS), name, cache=cache)
        if closure:
            shared = self._copy_for(closure, shared)
        needs, scope = (shared,), 0
        if wants:
            taken = self.mirror.scope(wants)
            needs, scope = (shared, taken.shared), taken.shared.number
            evidence = Evidence.joining([evidence, taken.evidence])
        shared = self._intern(_alias(*needs), name, cache=cache, reusable=reusable, scope=scope)
        if cache and evidence.complete:
            self.mirror.remember(id(function), (evidence, shared, function))
        return shared

    def clear(self) -> None:
        self.mirror.clear()
        self._closures.clear()

    def _intern(
        self, pickled: Pickled, name: str, *, cache: bool, reusable: bool = False, scope: int = 0
    ) -> Shared[Any]:
        key = (name, pickled[0], reusable, scope)
        if not (shared := self._known.get(key)):
            shared = Shared(pickled, name=name, reusable=reusable, scope=scope)
            if cache:
                self.mirror.remember(key, shared, len(shared.body))
        return shared

    def _copy_for(self, closure: FunctionType, content: Shared[Any]) -> Shared[Any]:
        """Equal closures are sent once, but each has its own state in the worker."""
        if not any(
            (closure.__closure__, closure.__defaults__, closure.__kwdefaults__, vars(closure))
        ):
            return content
        own = self._closures.get(closure)
        if not own or own.needs[0].body != content.body:
            own = self._closures[closure] = Shared(_alias(content), name=content.name)
        return own


def _alias(value: Shared[Any], *more_needs: Shared[Any]) -> Pickled:
    return received.calling("load", value.number) + pickle.STOP, (), (value, *more_needs), NO_WANTS
