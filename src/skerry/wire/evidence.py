"""Proof that a value would pickle as it did before, which is far cheaper than pickling it."""

import builtins
import dataclasses
import enum
import functools
import logging
import re
import sys
import types
from collections.abc import Iterable, Mapping
from gc import get_referents
from operator import is_
from typing import Any, Self

import cloudpickle

from skerry.wire import names, reducers
from skerry.wire.pickling import PLAIN, Shared, travels_by_name

_MAX_DEPTH = 20
_MAX_ITEMS = 256  # in a list or dict; a larger one is pickled about as fast as it is checked
_NOTHING = object()
_BOUNDARY = (_NOTHING,)  # so that an item that moves to the next container shows

_dataclasses: Any = dataclasses
_STEADY = PLAIN | {
    *reducers.MARKERS,
    reducers.LAZY_IMPORT,
    reducers.SENTINEL,
    getattr(dataclasses, "_AutoDocstring", None),
    Shared,
    object,
    range,
    re.Pattern,
    logging.Logger,
    types.CodeType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    _dataclasses._FIELD_BASE,
}
# All that these pickle is what they refer to.
_TRANSPARENT = {
    classmethod,
    staticmethod,
    property,
    getattr(builtins, "frozendict", None),
    types.CellType,
    types.MappingProxyType,
    dataclasses.Field,
    _dataclasses._DataclassParams,
}


class Evidence:
    """Add what is to be pickled, then `seal` it, and then pickle."""

    def __init__(self) -> None:
        self.complete = True  # if not, it proves nothing
        self.stateless = True  # a task could not change what was added
        self._parts: list[object] = []
        self._views: list[Iterable[object]] = []
        self._globals: list[tuple[dict[str, Any], str]] = []
        self._added: set[int] = set()
        self._before: list[object] = []

    @classmethod
    def joining(cls, pieces: list[Self]) -> Self:
        whole = cls()
        for piece in pieces:
            whole._parts += piece._parts
            whole._views += piece._views
            whole._globals += piece._globals
        whole.complete = all(piece.complete for piece in pieces)
        whole.seal()
        whole.complete = whole.complete and all(piece.holds() for piece in pieces)
        return whole

    def seal(self) -> None:
        self._before = self._observe() if self.complete else []

    def holds(self) -> bool:
        if not self.complete:
            return False
        now, before = self._observe(), self._before
        return len(now) == len(before) and all(map(is_, now, before, strict=True))

    def add_global(self, home: dict[str, Any], name: str) -> None:
        self._watch(home, name)
        self.add(home.get(name))

    def add_attributes(self, cls: type) -> None:
        self._added.add(id(vars(cls).get("__annotate_func__")))  # only its result is pickled
        self._add_mapping(vars(cls), 0)

    def add(self, value: Any, depth: int = 0) -> None:
        kind = type(value)
        if kind in _STEADY or id(value) in self._added or not self.complete:
            return
        self._added.add(id(value))
        if depth > _MAX_DEPTH:
            self.complete = False
        elif kind in (tuple, frozenset):
            self._add_all(value, depth)
        elif kind in (list, set, dict) and len(value) <= _MAX_ITEMS:
            self.stateless = False
            if kind is dict:
                return self._add_mapping(value, depth)
            self._views += value, _BOUNDARY
            self._add_all(value, depth)
        elif kind in _TRANSPARENT:
            self._parts += value, _BOUNDARY
            self._add_all(get_referents(value), depth)
        elif kind is functools.partial:
            self._add_mapping(value.keywords, depth)
            self._add_mapping(vars(value), depth)
            self._parts.append(value)
            self._add_all((value.func, value.args), depth)
        elif kind is types.FunctionType:
            self._add_function(value, depth)
        else:
            self.complete = _is_a_reference(value)

    def _add_function(self, function: types.FunctionType, depth: int) -> None:
        if travels_by_name(function):
            return
        reducers.annotations_of(function)  # or pickling would add them, which looks like a change
        self._parts.append(function)
        self._add_mapping(vars(function), depth)
        if function.__kwdefaults__:
            self._add_mapping(function.__kwdefaults__, depth)
        self._add_all((function.__defaults__, function.__closure__), depth)
        for home in names.own_name(function).values():
            self._watch(home, function.__qualname__)
        if not names.module_of(function):  # its globals are pickled with it
            for name in names.globals_in(function.__code__):
                self._watch(function.__globals__, name)
                self.add(function.__globals__.get(name), depth + 1)

    def _add_mapping(self, mapping: Mapping[Any, Any], depth: int) -> None:
        self._views += mapping, mapping.values(), _BOUNDARY
        self._add_all([*mapping, *mapping.values()], depth)

    def _add_all(self, values: Iterable[object], depth: int) -> None:
        for value in tuple(values):
            self.add(value, depth + 1)

    def _watch(self, home: dict[str, Any], name: str) -> None:
        if not any(home is other and name == known for other, known in self._globals):
            self._globals.append((home, name))

    def _observe(self) -> list[object]:
        found = get_referents(*self._parts)
        for view in self._views:
            found += view
        for home, name in self._globals:
            found.append(home.get(name, _NOTHING))
        return found


def _is_a_reference(value: Any) -> bool:
    """Whether its pickle only says where to find it. A class's attributes travel apart from it."""
    kind = type(value)
    if kind is types.BuiltinFunctionType:
        return isinstance(value.__self__, types.ModuleType | type)
    if issubclass(kind, types.ModuleType):
        by_value = cloudpickle.list_registry_pickle_by_value()
        name = value.__name__
        return name in sys.modules and not {name, name.partition(".")[0]} & by_value
    return issubclass(kind, enum.Enum) or names.is_hint(value)
