"""What starting a spec, or upgrading to it, would do."""

from collections.abc import Iterator
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import msgspec

from skerry import clusters
from skerry.client import launching
from skerry.clusters import directory
from skerry.clusters.base import Cluster
from skerry.core import effects, facts, plans
from skerry.core.fleet import Fleet
from skerry.core.state import State
from skerry.model.resources import format_memory
from skerry.model.roles import Ask, Plan, Role
from skerry.model.status import Change
from skerry.store import private
from skerry.store.record import Ledger

if TYPE_CHECKING:
    from skerry.spec.loading import SpecSource

_DERIVED = {"revision", "count", "declared", "holds_data", "files"}
_SHOWN_CHARACTERS = 200


def plan(
    spec: "SpecSource", cluster: str | Cluster | None = None, *, requests: bool = False
) -> list[Change]:
    """Check a spec, and say what starting it or upgrading to it would do. It changes nothing.

    With `requests`, each role has what the manager would be sent for one of its instances.
    """
    from skerry.spec.loading import Loaded

    loaded = Loaded(spec)
    resolved = clusters.resolve(cluster or directory.cluster_of(loaded.spec.name))
    site = resolved.site(loaded.spec.name)
    record = Ledger(site.store).record
    attached = bool(record and record.attached)
    deployment = launching.compile_spec(
        loaded, site, resolved, record, attached=attached, write=False
    )
    before = {role.name: role for role in record.state.plan.roles} if record else {}
    changes = []
    for each in deployment.roles:
        role, old = each.role, before.pop(each.role.name, None)
        count = plans.count_after(old, role)
        change = Change(role.name, "add", old.count if old else 0, count, str(role.resources))
        if old and record:
            program = _differences(record.definitions[old.revision], each.definition)
            policy = {k: v for k, v in _differences(old, role).items() if k not in _DERIVED}
            found, replaced = policy | program, old.revision != role.revision
            if replaced and record.definitions[old.revision].secrets:
                for name, value in private.read_secrets(site.store, old.revision).items():
                    if each.secrets.get(name, value) != value:
                        found.setdefault("secrets", []).append(f"secrets.{name}: a new value")
            change.keys = sorted(found)
            change.differences = [line for key in change.keys for line in found[key]]
            change.action = "replace" if replaced else "scale" if count != old.count else "keep"
        if requests:
            change.request = resolved.preview(site.name, _first_ask(role))
        changes.append(change)
    changes += [Change(name, "remove", old.count, 0) for name, old in before.items()]
    lifetimes = record and record.state.lifetime_seconds, deployment.plan.lifetime_seconds
    if record and (lines := list(_lines("lifetime_seconds", *lifetimes))):
        totals = sum(each.before for each in changes), sum(each.after for each in changes)
        changes.append(Change("(app)", "keep", *totals, "", ["lifetime_seconds"], lines))
    return changes


def _first_ask(role: Role) -> Ask:
    """From the core itself, so that it cannot differ from the real one."""
    alone = msgspec.structs.replace(role, count=1, after=(), refers=())
    decided = Fleet(State("starting")).step(facts.Planned(Plan((alone,))), 0)
    return next(each.asks[0] for each in decided if isinstance(each, effects.Request))


def _differences(old: msgspec.Struct, new: msgspec.Struct) -> dict[str, list[str]]:
    pairs = {key: (getattr(old, key), getattr(new, key)) for key in old.__struct_fields__}
    return {key: list(_lines(key, *pair)) for key, pair in pairs.items() if pair[0] != pair[1]}


def _lines(path: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, msgspec.Struct) and isinstance(new, msgspec.Struct):
        old, new = msgspec.structs.asdict(old), msgspec.structs.asdict(new)
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            yield from _lines(f"{path}.{key}", old.get(key), new.get(key))
    elif old != new:
        texts = [_text(path, value) for value in (old, new)]
        is_long = max(map(len, texts)) > _SHOWN_CHARACTERS
        alike = sum(takewhile(bool, map(str.__eq__, *texts, strict=False)))
        first = max(alike - _SHOWN_CHARACTERS // 4, 0) * is_long
        yield f"{path}: {_excerpt(texts[0], first)} -> {_excerpt(texts[1], first)}"


def _text(path: str, value: Any) -> str:
    if path == "resources.memory_bytes":
        return format_memory(value) if value else "unset"
    return "unset" if value is None else msgspec.json.encode(value, order="deterministic").decode()


def _excerpt(text: str, first: int) -> str:
    last = first + _SHOWN_CHARACTERS
    return "..." * bool(first) + text[first:last] + "..." * (last < len(text))
