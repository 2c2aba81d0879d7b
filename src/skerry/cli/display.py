"""Answers as text."""

import sys
import time
from collections.abc import Iterable, Sequence

from skerry.cli.terminal import is_terminal, paint
from skerry.model.events import Event
from skerry.model.status import ENDED, Change, InstanceStatus, Status
from skerry.model.text import printable

_COLOURS = dict.fromkeys(("ready", "running", "finished", "add"), "green")
_COLOURS |= dict.fromkeys(("failed", "unready", "damaged", "remove"), "red")
_COLOURS |= dict.fromkeys(("stopped", "keep"), "dim")


def summary(app: Status) -> str:
    counts = "" if app.state in ENDED else _counts(app)
    return f"{_state(app)}: {counts}".removesuffix(": ")


def _state(app: Status) -> str:
    return f"{app.name} {'has' if app.state in ('failed', 'finished') else 'is'} {app.state}"


def apps(found: Sequence[Status]) -> str:
    rows = [
        (
            app.name,
            app.state,
            app.cluster.partition("?")[0],
            _counts(app) or (app.reason or "").partition("\n")[0],
        )
        for app in found
    ]
    return _table(("NAME", "STATE", "CLUSTER", "READY"), rows)


def status(app: Status, *, worst_first: bool = False) -> str:
    driver = f", with driver {app.driver.pid} on {app.driver.host}" if app.driver else ""
    lines = [f"{_state(app)} on {app.cluster}{driver}"]
    if app.reason:
        lines.append(f"  why: {app.reason}")
    if (upgrade := app.upgrade) and upgrade.state != "done":
        lines.append(f"  upgrade: {': '.join(filter(None, (upgrade.state, upgrade.reason)))}")
    rows = [
        (
            f"{name}.{i.index}",
            i.state,
            i.host or "-",
            i.pid or "-",
            _ports(i),
            i.restarts,
            i.reason or "",
        )
        for name, role in app.roles.items()
        for i in role.instances
    ]
    lines = list(map(printable, lines))
    if worst_first:
        rows.sort(key=lambda row: _COLOURS.get(row[1]) == "green")
    if app.roles:
        header = "INSTANCE", "STATE", "HOST", "PID", "PORTS", "RESTARTS", "REASON"
        lines += [f"  ready: {_counts(app)}", "", _table(header, rows)]
    return "\n".join(lines)


def endpoints(found: dict[str, dict[str, list[str]]]) -> str:
    return "\n".join(
        f"{role}.{port} {address}"
        for role, ports in found.items()
        for port, addresses in ports.items()
        for address in addresses
    )


def explanation(role: str, instances: Sequence[InstanceStatus]) -> str:
    lines = []
    for each in instances:
        place = f" on {each.host}" if each.host else ""
        process = f", as process {each.pid}" if each.pid else ""
        lines.append(f"{role}.{each.index} is {each.state}{place}{process}")
        if each.reason:
            lines.append(f"  why: {each.reason}")
        if each.ports:
            lines.append(f"  ports: {_ports(each)}")
        if exit := each.last_exit:
            lines.append(f"  last exit ({exit.cause}): it {exit.with_output()}")
        for happening in each.history:
            lines.append(f"  {_when(happening.time)}  {happening.text}")
    return printable("\n".join(lines)) or f"{role} has no instances"


def event(event: Event, app: str) -> str:
    subject = event.role or event.host or app
    subject += "" if event.index is None else f".{event.index}"
    return printable(f"{_when(event.time)}  {event.kind:14}  {subject} {event.text}")


def _when(seconds: float) -> str:
    return time.strftime("%b %d %H:%M:%S", time.localtime(seconds))


def changes(found: Sequence[Change]) -> str:
    rows = [
        (
            c.role,
            c.action,
            c.after if c.before == c.after else f"{c.before} -> {c.after}",
            c.resources,
            ", ".join(c.keys),
        )
        for c in found
    ]
    table = _table(("ROLE", "ACTION", "INSTANCES", "EACH", "CHANGED"), rows)
    details = (
        f"\n\n{c.role} changes:\n{_indented(map(_stacked, c.differences))}"
        for c in found
        if c.differences
    )
    requests = (
        f"\n\n{c.role} asks for each instance with:\n{_indented(c.request.splitlines())}"
        for c in found
        if c.request
    )
    return table + "".join((*details, *requests))


def _stacked(difference: str) -> str:
    """Long values are easier to compare one above the other."""
    key, _, values = difference.partition(": ")
    if len(difference) < 80 or values.count(" -> ") != 1:
        return difference
    return f"{key}:\n    - " + values.replace(" -> ", "\n    + ")


def _indented(lines: Iterable[str]) -> str:
    return printable("\n".join(f"  {line}" for line in lines))


def _counts(app: Status) -> str:
    return ", ".join(
        f"{name} {sum(i.state in ('ready', 'finished') for i in role.instances)}/{role.desired}"
        for name, role in app.roles.items()
    )


def _ports(instance: InstanceStatus) -> str:
    return ",".join(f"{name}={number}" for name, number in instance.ports.items()) or "-"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[_one_line(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [list(map(str.ljust, row, widths, strict=True)) for row in cells]
    if is_terminal(sys.stdout) and (key := {"STATE", "ACTION"}.intersection(header)):
        column = header.index(key.pop())
        for line, row in zip(lines[1:], cells[1:], strict=True):
            line[column] = paint(line[column], _COLOURS.get(row[column], "yellow"), sys.stdout)
    top, *rest = ("  ".join(line).rstrip() for line in lines)
    return "\n".join([paint(top, "bold", sys.stdout), *rest])


def _one_line(text: str) -> str:
    return text if text.isprintable() else printable(" ".join(text.split()))
