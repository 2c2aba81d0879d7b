"""Container priorities that carry a role, as in Apache Slider.

YARN serves smaller numbers first, so every request that is tied to a place outranks those that
could go anywhere. A container keeps its priority, so a later attempt can still tell its role.
"""

from skerry.model.errors import UsageError

UNLOCATED = 1 << 30


def container_priority(role: int, *, located: bool) -> int:
    if not 0 <= role < UNLOCATED:
        raise UsageError(f"a role's id must be from 0 to {UNLOCATED - 1}, not {role}")
    return role if located else role | UNLOCATED


def role_of(priority: int) -> int:
    return _checked(priority) & ~UNLOCATED


def is_located(priority: int) -> bool:
    return not _checked(priority) & UNLOCATED


def _checked(priority: int) -> int:
    if not 0 <= priority < 2 * UNLOCATED:
        raise UsageError(f"a priority must be from 0 to {2 * UNLOCATED - 1}, not {priority}")
    return priority
