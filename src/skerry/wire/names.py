"""Which of the caller's globals a function or a class needs."""

import dis
import functools
import re
import sys
from types import CodeType, FunctionType, GenericAlias, ModuleType, UnionType
from typing import Any

from cloudpickle import list_registry_pickle_by_value

from skerry.wire.received import SCRIPTS, Key
from skerry.wire.reducers import annotations_of

# For each key, the namespace that has the name, or the class.
type Wants = dict[Key, Any]

_SCRIPTS = frozenset(SCRIPTS)
_HINTS = (type, ModuleType, GenericAlias, UnionType)
_GLOBAL_OPERATIONS = frozenset({"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"})


def module_of(function: FunctionType) -> str | None:
    """The name under which its globals are mirrored. Those made for `exec` are not."""
    name = function.__globals__.get("__name__")
    if not isinstance(name, str):
        return None
    if getattr(sys.modules.get(name), "__dict__", None) is function.__globals__:
        return name
    # A profiler runs a script outside the real `__main__`.
    return f"{name}@{id(function.__globals__)}" if name in SCRIPTS else None


def is_imported(value: Any) -> bool:
    """A quick yes for most functions and classes that travel by name. A no proves nothing."""
    try:
        found = sys.modules[module := value.__module__].__dict__[value.__qualname__]
    except AttributeError, KeyError, TypeError:
        return False
    return found is value and module not in SCRIPTS and list_registry_pickle_by_value() <= _SCRIPTS


def own_name(value: Any) -> Wants:
    """The global under which a script defines this function or class, if it does."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
    if module in SCRIPTS:
        home = getattr(sys.modules.get(module), "__dict__", {})
        if home.get(name) is value:
            return {(module, name): home}
    return {}


def used_by(function: FunctionType, module: str) -> Wants:
    keys: list[Key] = [(module, name) for name in globals_in(function.__code__)]
    return dict.fromkeys(keys, function.__globals__) | in_hints(module, annotations_of(function))


def in_hints(module: str, annotations: object) -> Wants:
    """The script's types that quoted annotations name, which `get_type_hints` looks up."""
    if not (annotations and isinstance(annotations, dict) and module in SCRIPTS):
        return {}
    home = getattr(sys.modules.get(module), "__dict__", {})
    quoted = " ".join(re.findall("'.*?'", repr([*annotations.values()])))
    return {(module, name): home for name in re.findall(r"\w+", quoted) if is_hint(home.get(name))}


def is_hint(value: object) -> bool:
    kind = type(value)
    return issubclass(kind, _HINTS) or kind.__module__ == "typing"


@functools.lru_cache(4096)
def globals_in(code: CodeType) -> tuple[str, ...]:
    names: list[str] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in _GLOBAL_OPERATIONS:
            names.append(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":  # it may be relative
            names.append("__package__")
    for constant in code.co_consts:
        if type(constant) is CodeType:
            names += globals_in(constant)
    return tuple(dict.fromkeys(names))
