"""Functions are known by their content, and pickled again unless they cannot have changed."""

import functools
import sys
from collections.abc import Callable
from itertools import repeat
from operator import is_
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

import cloudpickle

from skerry.wire.pickling import PLAIN, Shared, dumps_function, travels_by_name

_MAX_FUNCTIONS = 256
_MAX_BYTES = 128 << 20
_ABSENT = object()

# A function, the globals that it may read, and everything that it referred to when pickled.
_Evidence: TypeAlias = tuple[Any, tuple[str, ...], list[object]]


def name_of(function: object) -> str:
    inner = function.func if isinstance(function, functools.partial) else function
    return getattr(inner, "__qualname__", None) or type(inner).__qualname__


class Functions:
    """A bounded cache. Workers forget a function once it and its tasks have left the driver."""

    def __init__(self) -> None:
        self._by_content: dict[bytes, Shared[Any]] = {}
        self._by_identity: dict[int, tuple[object, list[_Evidence], Shared[Any]]] = {}
        self._bytes = 0

    def share(self, function: Callable[..., object]) -> Shared[Any]:
        if known := self._by_identity.get(id(function)):
            for part, names, before in known[1]:
                now = _referents(part, names)
                if len(now) != len(before) or not all(map(is_, now, before)):
                    break
            else:
                return known[2]

        evidence: dict[int, _Evidence] = {}
        provable = _collect(function, evidence, depth=0)
        pickled = dumps_function(function)
        body = pickled[0]
        if self._bytes > _MAX_BYTES or len(self._by_content) > _MAX_FUNCTIONS:
            self.clear()
        if not (shared := self._by_content.get(body)):
            # A bound method or partial carries state as an argument does: one copy for each task.
            reusable = provable or isinstance(function, FunctionType | type)
            shared = Shared(pickled, name=name_of(function), reusable=reusable)
            self._by_content[body] = shared
            self._bytes += len(body)
        if provable:
            if len(self._by_identity) > _MAX_FUNCTIONS:
                self._by_identity.clear()
            self._by_identity[id(function)] = (function, list(evidence.values()), shared)
        return shared

    def clear(self) -> None:
        self._by_content.clear()
        self._by_identity.clear()
        self._bytes = 0


def _referents(part: Any, names: tuple[str, ...]) -> list[object]:
    if type(part) is functools.partial:
        keywords = part.keywords
        return [part.func, part.args, *keywords, *keywords.values(), *vars(part).values()]
    found = [part.__code__, part.__defaults__]
    if names:
        found += map(part.__globals__.get, names, repeat(_ABSENT))
    for mapping in part.__kwdefaults__, part.__dict__:
        if mapping:
            found += (*mapping, *mapping.values())
    for cell in part.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:
            found.append(_ABSENT)
    return found


def _collect(value: Any, evidence: dict[int, _Evidence], depth: int) -> bool:
    """Whether `value` can change only in ways that `evidence` would show."""
    kind = type(value)
    if kind in PLAIN or kind in (CodeType, Shared) or value is _ABSENT or id(value) in evidence:
        return True
    if depth > 20:
        return False
    if kind in (tuple, frozenset):
        return all(_collect(item, evidence, depth + 1) for item in value)
    if kind is BuiltinFunctionType:
        return isinstance(value.__self__, ModuleType)
    if kind is ModuleType:
        by_value = cloudpickle.list_registry_pickle_by_value()
        name = value.__name__
        return name in sys.modules and not {name, name.partition(".")[0]} & by_value
    if (kind is FunctionType or issubclass(kind, type)) and travels_by_name(value):
        return True
    if kind not in (FunctionType, functools.partial):
        return False
    names = tuple(_names(value.__code__)) if kind is FunctionType else ()
    referents = _referents(value, names)
    evidence[id(value)] = (value, names, referents)
    return all(_collect(referent, evidence, depth + 1) for referent in referents)


def _names(code: CodeType) -> set[str]:
    """Every global that the code may read, and its attribute names too, which does no harm."""
    return set(code.co_names).union(*(_names(c) for c in code.co_consts if type(c) is CodeType))
