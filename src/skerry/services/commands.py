"""Turns a role's definition into what one instance's supervisor is told to run."""

import os
import sys
from collections.abc import Mapping

from skerry.clusters.base import Site
from skerry.core import effects
from skerry.model.definitions import Definition, Test
from skerry.model.threads import thread_variables
from skerry.spec import references, shell
from skerry.store.record import Record
from skerry.wire import messages

# With no check, an instance is ready once it has run this long. That catches a program that fails
# at once. An upgrade looks for longer, since it is about to stop an instance that works.
SETTLE_SECONDS = 0.2
UPGRADE_SETTLE_SECONDS = 1.0


def start_message(
    start: effects.Start, record: Record, site: Site, secrets: dict[str, str], *, local: bool
) -> messages.Start:
    definition, grant = record.definitions[start.revision], start.grant
    name = f"{start.role}.{start.index}"
    paths = site.paths(grant, name, definition)
    data = paths.data if definition.holds_data else ""
    scope = references.Scope(
        start.index,
        grant.address,
        data,
        start.ports,
        start.views,
        secrets,
        grant.usable_mb,
        grant.published_address,
    )
    sandboxed = bool(definition.files or definition.templates)
    env = _environment(definition, record.name, start, os.environ if local else {})
    if local:  # elsewhere, the runtime that was shipped has seen to these
        env["PATH"] = _before(os.path.dirname(sys.executable), "PATH", os.defpath)
        env |= {"PYTHONPATH": _before(definition.folder, "PYTHONPATH")} if sandboxed else {}
    env |= {key: references.expand(text, scope.value) for key, text in definition.env.items()}

    def command_line(command: str | tuple[str, ...]) -> list[bytes]:
        return list(map(_encode, shell.command_line(command, scope.value, env)))

    def probe(test: Test | None) -> messages.Probe | None:
        if test is None:
            return None
        times = test.interval_seconds, test.timeout_seconds
        if test.command:
            return messages.Probe(*times, argv=command_line(test.command))
        return messages.Probe(*times, grant.address, start.ports[test.port], test.path)

    command = messages.Command(
        command_line(definition.command),
        log=os.fsencode(paths.log),
        echo=record.attached or site.ships_logs,
        data=os.fsencode(data),
        sandbox=sandboxed,
        files=os.fsencode(definition.files and paths.files),
        templates=_render(definition, scope, record),
        secrets=[value.encode() for value in secrets.values()],
        hidden=list(map(os.fsencode, record.hidden)),
        ready=probe(definition.ready),
        live=probe(definition.live),
        settle_seconds=UPGRADE_SETTLE_SECONDS if start.upgrading else SETTLE_SECONDS,
        on_trial=start.on_trial,
        stop_signal=definition.stop_signal,
        change_signal=definition.change_signal,
        seen=start.seen,
    )
    folder = paths.sandbox if sandboxed else paths.folder
    variables = {_encode(key): _encode(value) for key, value in env.items()}
    memory_bytes = int(grant.resources.memory_bytes)
    return messages.Start(
        grant.container, grant.host, command, os.fsencode(folder), variables, memory_bytes
    )


def _environment(
    definition: Definition, app: str, start: effects.Start, inherited: Mapping[str, str]
) -> dict[str, str]:
    grant = start.grant
    env = thread_variables(grant.resources.cpus, {**inherited, **definition.env})
    env |= {"SKERRY_NAME": app, "SKERRY_ROLE": start.role, "SKERRY_INDEX": str(start.index)}
    env |= {"SKERRY_HOST": grant.host, "SKERRY_RACK": grant.rack}
    env["PYTHONUNBUFFERED"] = "1"  # so that what it prints reaches the log at once
    if grant.devices is not None:
        env["CUDA_VISIBLE_DEVICES"] = ",".join(grant.devices)
    return env


def _encode(text: str) -> bytes:
    """As the spec had it, whatever the driver's locale."""
    return text.encode(errors="surrogateescape")


def _before(entry: str, variable: str, default: str = "") -> str:
    return os.pathsep.join(filter(None, (entry, os.environ.get(variable, default))))


def _render(definition: Definition, scope: references.Scope, record: Record) -> dict[str, bytes]:
    if not definition.templates:
        return {}
    from skerry.spec import templates

    ports = {
        name: [port for port, _ in record.state.groups[name].role.ports] for name in scope.roles
    }
    return {
        name: templates.render(f"the template {name}", source, scope, {**ports}).encode()
        for name, source in definition.templates.items()
    }
