"""Matching offers to requests. No I/O."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from skerry.core.admission import tally
from skerry.model.resources import MIB, Host, Resources
from skerry.model.roles import Ask

if TYPE_CHECKING:
    from skerry.mesos import Offer, Resource

_USUAL_PORT = 5051
_WORDS = {"cpus": "CPUs", "mem": "memory", "gpus": "GPUs"}

Peers = Counter[tuple[str, str, str]]  # containers by role, and "host" or "rack" with its name


class Match(NamedTuple):
    ask: Ask
    offer: Offer
    host: Host
    resources: list[Resource]  # for its task, each part as it was offered
    ports: tuple[tuple[str, int], ...]


def match(
    offers: Sequence[Offer],
    asks: Iterable[Ask],
    peers: Peers,
    chance: random.Random,
    spares_gpus: bool = False,
) -> tuple[list[Match], dict[str, dict[str, str]]]:
    """What to launch, and for each container that is left, why each host would not do.

    Requests go round the offers in turn. One that must wait blocks no other. With `spares_gpus`,
    work that needs no GPU keeps off agents that offer some, unless it names them. Agents that are
    due for maintenance come last.
    """
    stocks, peers = [_Stock(offer) for offer in offers], Counter(peers)
    matches, left = [], {}
    hopeless: dict[object, dict[str, str]] = {}
    sound = sum("unavailability" not in offer for offer in offers)
    stocks.sort(key=lambda stock: "unavailability" in stock.offer)
    for ask in asks:
        shape = ask.role, ask.resources, ask.where, ask.ports
        if shape not in hopeless:
            obstacles = {}
            for at, stock in enumerate(stocks):
                obstacle = stock.obstacle(ask, peers)
                if spares_gpus and stock.has_gpus and not (ask.resources.gpus or ask.where.hosts):
                    obstacle = obstacle or "kept for work with GPUs"
                if not obstacle:
                    matches.append(stock.take(ask, chance))
                    peers.update(places(ask.role, stock.host))
                    first, end = (0, sound) if at < sound else (sound, len(stocks))
                    stocks[first:end] = [*stocks[at + 1 : end], *stocks[first : at + 1]]
                    break
                obstacles[stock.host.name] = obstacle
            else:
                hopeless[shape] = obstacles
        if shape in hopeless:
            left[ask.container] = hopeless[shape]
    return matches, left


def no_room(ask: Ask, obstacles: Sequence[str], roles: str) -> str:
    if not obstacles:
        return (
            f"Mesos has offered the role {roles} no room: it is full, or the role's share is used"
        )
    return f"no offer had room for {ask.resources}: {tally(obstacles)}"


def places(role: str, host: Host) -> list[tuple[str, str, str]]:
    return [(role, "host", host.name), (role, "rack", host.rack)]


def host_of(offer: Offer) -> Host:
    """Named for its agent's address and not its id, which changes when it is set up again."""
    url = offer.get("url", {})
    port = url.get("address", {}).get("port", _USUAL_PORT)
    number = url.get("path", "").partition("(")[2].removesuffix(")")
    name = offer["hostname"] + f"-{port}" * (port != _USUAL_PORT)
    name += f"-{number}" * (number not in ("", "1"))  # one of several in a process
    values = {
        each["name"]: each["text"]["value"] if "text" in each else f"{each['scalar']['value']:g}"
        for each in offer.get("attributes", ())
        if "text" in each or "scalar" in each
    }
    labels = frozenset((*values, *(f"{key}={value}" for key, value in values.items())))
    return Host(name, values.get("rack", "default"), labels)


def address_of(offer: Offer) -> str:
    return str(offer.get("url", {}).get("address", {}).get("ip") or offer["hostname"])


def capacity_of(resources: Iterable[Resource]) -> Resources:
    totals = _totals(filter(_is_plain, resources))
    return Resources(totals["cpus"], totals["mem"] * MIB, totals["gpus"])


def _is_plain(resource: Resource) -> bool:
    return "revocable" not in resource and "disk" not in resource


def _totals(resources: Iterable[Resource]) -> Mapping[str, float]:
    totals = dict.fromkeys(_WORDS, 0.0)
    for each in resources:
        if each["name"] in totals:
            totals[each["name"]] = round(totals[each["name"]] + each["scalar"]["value"], 3)
    return totals


def needs(resources: Resources) -> dict[str, float]:
    """Mesos keeps three decimals."""
    cpus, megabytes = max(round(resources.cpus, 3), 0.001), -(-resources.memory_bytes // MIB)
    return {"cpus": cpus, "mem": megabytes, "gpus": resources.gpus}


class _Stock:
    """What is left of one offer."""

    def __init__(self, offer: Offer) -> None:
        self.offer, self.host = offer, host_of(offer)
        plain = filter(_is_plain, offer.get("resources", ()))
        # What is reserved for us goes first, since nobody else can use it.
        self._parts = sorted(
            (part.copy() for part in plain), key=lambda part: -len(part.get("reservations", ()))
        )
        self._ports = [
            (range(span["begin"], span["end"] + 1), part)
            for part in self._parts
            if part["name"] == "ports"
            for span in part["ranges"].get("range", ())
        ]
        self.has_gpus = bool(_totals(self._parts)["gpus"])
        self._used_ports: set[int] = set()

    def obstacle(self, ask: Ask, peers: Peers) -> str | None:
        if excluded := ask.where.excludes(self.host):
            return excluded
        if any(peers[place] for place in places(ask.role, self.host) if place[1] == ask.spread):
            return f"{'running' if ask.spread == 'host' else 'in a rack with'} another {ask.role}"
        has = _totals(self._parts)
        for name, amount in needs(ask.resources).items():
            if amount > has[name]:
                return f"short of {_WORDS[name]}"
        for _, number in ask.ports:
            if number and not self._has_port(number):
                return f"not offering port {number}"
        free = sum(len(span) for span, _ in self._ports) - len(self._used_ports)
        return "short of ports" if len(ask.ports) > free else None

    def take(self, ask: Ask, chance: random.Random) -> Match:
        taken: list[Resource] = []
        for name, amount in needs(ask.resources).items():
            for part in (part for part in self._parts if part["name"] == name):
                if share := min(amount, left := part["scalar"]["value"]):
                    taken.append({**part, "scalar": {"value": share}})
                    part["scalar"] = {"value": round(left - share, 3)}
                    amount = round(amount - share, 3)
        ports, before = dict[str, int](), dict(ask.last_ports)
        for name, fixed in sorted(ask.ports, key=lambda port: (not port[1], port[0] not in before)):
            number = fixed or before.get(name, 0)
            while not self._has_port(number):
                number = chance.choice(chance.choice(self._ports)[0])
            self._used_ports.add(ports.setdefault(name, number))
            part = next(part for span, part in self._ports if number in span)
            taken.append({**part, "ranges": {"range": [{"begin": number, "end": number}]}})
        return Match(ask, self.offer, self.host, taken, tuple(ports.items()))

    def _has_port(self, number: int) -> bool:
        return number not in self._used_ports and any(number in span for span, _ in self._ports)
