"""Checking a client's order against the app, whether it is running or not."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from skerry.core import facts
from skerry.core.admission import check_fits
from skerry.core.state import State
from skerry.model.errors import UsageError, suggest
from skerry.model.roles import Limits, Plan, Role


def flexing(
    state: State, name: str, count: int, relative: bool, limits: Callable[[Role], Limits]
) -> facts.Flexed:
    roles = {role.name: role for role in state.plan.roles if not role.is_worker}
    if name not in roles:
        fix = suggest(name, roles) if roles else "only an app started from a spec has roles"
        raise UsageError(f"there is no role {name!r}", fix=fix)
    role = roles[name]
    if (wanted := count + role.count * relative) < 0:
        raise UsageError(f"{name} has {role.count} instances, so it cannot lose {-count}")
    if wanted > role.count:
        check_fits(replace(role, count=wanted), limits(role), f"{wanted} of {name}")
    return facts.Flexed(name, wanted)


def check_homes(state: State, plan: Plan) -> None:
    """Refuse a plan under which an instance that is tied to its host could not go back there."""
    for role in plan.roles:
        if role.name in state.groups and (role.placement, role.spread) == ("strict", "host"):
            instances = state.groups[role.name].instances.values()
            homes = Counter(each.home for each in instances if each.home and each.wanted)
            if shared := min((home for home, count in homes.items() if count > 1), default=None):
                raise UsageError(
                    f"{role.name} cannot be spread by host",
                    why=f"{homes[shared]} of its instances must return to {shared}",
                    fix="use `placement: sticky`, under which all but one start empty elsewhere",
                )
