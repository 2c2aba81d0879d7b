"""CPUs, memory and GPUs, and the hosts that have them."""

import math
import re

from msgspec import Struct

from skerry.model.errors import UsageError

_UNITS = "KMGTP"
_SIZE = rf"(?i)\s*(\d{{1,20}}(?:\.\d{{1,20}})?)\s*(?a:([{_UNITS}])i?)?b?\s*"
MIB = 1 << 20
_MOST_BYTES = 1 << 60
_MOST_SECONDS = 1e15
_SECONDS = {
    name: seconds
    for names, seconds in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hour hours", 3600),
        ("d day days", 86400),
    )
    for name in names.split()
}


def parse_memory(size: str | int, key: str = "memory") -> int:
    """Bytes in `512MiB`, `2g` or `2 GB`. Every unit is a power of 1024; none means bytes."""
    match = re.fullmatch(_SIZE, str(size))
    if not match:
        raise UsageError(f"{key}={size!r} is not a size", fix="write it like 512MiB or 2GiB")
    number, unit = match.groups()
    count = int(float(number) * 1024 ** (_UNITS.index(unit.upper()) + 1 if unit else 0))
    if count < MIB:
        raise UsageError(
            f"{key}={size!r} is too small for any program",
            why=f"it means {count:,} bytes",
            fix="give the unit, as in 512MiB or 2GiB",
        )
    if count > _MOST_BYTES:
        raise UsageError(
            f"{key}={size!r} is too large for any host", fix="write it like 512MiB or 2GiB"
        )
    return count


def parse_seconds(duration: str | float) -> float | None:
    """Seconds in `90`, `250ms`, `1.5 min` or `1h30m`, or None if it is not a duration."""
    if isinstance(duration, int | float) and not isinstance(duration, bool):
        return float(duration) if 0 <= duration < _MOST_SECONDS else None
    text = str(duration).strip().lower()
    part = (
        rf"(\d{{1,9}}(?:\.\d{{1,20}})?)\s*({'|'.join(sorted(_SECONDS, key=len, reverse=True))})\s*"
    )
    text += "s" * text[-1:].isdigit() * (not re.search("[a-z]", text))
    if len(text) > 64 or not re.fullmatch(f"(?:{part})+", text):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))


def format_memory(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 10) // 10, len(_UNITS))
    return f"{round(count / 1024**power, 2):g}{_UNITS[power - 1]}iB"


def whole_number(value: object, key: str, least: int = 0) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise UsageError(f"{key} must be a whole number, {least} or more, not {value!r}")
    return int(value.__index__())


def positive_number(value: object, key: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise UsageError(f"{key} must be a number above 0, not {value!r}")
    return value


class Resources(Struct, frozen=True):
    """What a container asks for, or what a host has, which may be infinite."""

    cpus: float = 1
    memory_bytes: float = 0  # in a request, 0 leaves it to the cluster
    gpus: float = 0

    @classmethod
    def parse(cls, cpus: float, memory: str | int | None, gpus: int) -> Resources:
        memory_bytes = 0 if memory is None else parse_memory(memory)
        return cls(positive_number(cpus, "cpus"), memory_bytes, whole_number(gpus, "gpus"))

    def lacks(self, wanted: Resources) -> str | None:
        """The first resource that there is too little of."""
        if wanted.cpus > self.cpus:
            return "CPUs"
        if wanted.memory_bytes > self.memory_bytes:
            return "memory"
        return "GPUs" if wanted.gpus > self.gpus else None

    def plus(self, other: Resources, times: int = 1) -> Resources:
        return Resources(
            round(self.cpus + times * other.cpus, 6),  # or tenths would drift
            self.memory_bytes + times * other.memory_bytes,
            self.gpus + times * other.gpus,
        )

    def __str__(self) -> str:
        parts = []
        if self.cpus < math.inf:
            parts.append(f"cpus={self.cpus:g}")
        if 0 < self.memory_bytes < math.inf:
            parts.append(f"memory={format_memory(self.memory_bytes)}")
        if 0 < self.gpus < math.inf:
            parts.append(f"gpus={self.gpus:g}")
        return " ".join(parts) or "no limit"


class Host(Struct, frozen=True):
    name: str
    rack: str = "default"
    labels: frozenset[str] = frozenset()
    capacity: Resources = Resources(math.inf, math.inf, 0)
