"""From a file, a mapping or a `Spec` to all that is needed to run it."""

import contextlib
import graphlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from skerry.core.admission import check_fits
from skerry.model.definitions import Definition
from skerry.model.errors import SpecError, UsageError, suggest
from skerry.model.roles import Limits, Plan, Restart, Role
from skerry.spec import documents, reading
from skerry.spec.roles import Compiled, RoleCompiler, check_name, ports_of, seconds
from skerry.spec.types import Spec

type SpecSource = Spec | Mapping[str, Any] | str | os.PathLike[str]
MAX_ROLES = 1000
MAX_APP_INSTANCES = 1_000_000


class Deployment:
    def __init__(self, roles: list[Compiled], lifetime_seconds: float | None) -> None:
        self.roles = roles
        self.plan = Plan(tuple(each.role for each in roles), lifetime_seconds)
        self.definitions: dict[str, Definition] = {c.role.revision: c.definition for c in roles}


class Loaded:
    """A spec whose keys and types are right. Its errors name its file and line."""

    def __init__(self, source: SpecSource) -> None:
        self._reader = reading.Reader()
        self._file = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        with self._located():
            if self._file is None:
                document, base = documents.from_python(source), Path.cwd()
            else:
                document, base = _read(Path(self._file)), Path(self._file).absolute().parent
            spec = self._reader.read(document)
            check_name(spec.name, "name")
            folder = os.path.normpath(base / os.path.expanduser(spec.folder or ""))
            if not os.path.isdir(folder):
                raise SpecError(f"names {folder}, which is not a folder", key="folder")
            self.spec = replace(spec, folder=folder)

    def compile(
        self, default_restart: Restart, salt: bytes, limits: Callable[[Role], Limits]
    ) -> Deployment:
        spec = self.spec
        with self._located():
            if not 0 < len(spec.roles) <= MAX_ROLES:
                raise SpecError(f"must have from 1 to {MAX_ROLES:,} roles", key="roles")
            if (total := sum(role.instances for role in spec.roles.values())) > MAX_APP_INSTANCES:
                what = f"have {total:,} instances in all; the limit is {MAX_APP_INSTANCES:,}"
                raise SpecError(what, key="roles", fix="ask for fewer")
            ports = {check_name(name, "a role's name"): ports_of(spec, name) for name in spec.roles}
            if "driver" in spec.roles:
                raise SpecError(
                    "is the name of Skerry's own log", key="roles.driver", fix="rename it"
                )
            _check_order(spec)
            folder = Path(spec.folder or "")
            roles = [
                RoleCompiler(spec, name, folder, ports).compile(default_restart, salt)
                for name in spec.roles
            ]
            for each in roles:
                try:
                    check_fits(each.role, known := limits(each.role), "")
                    if each.uses_heap and not (
                        known.default_memory or each.role.resources.memory_bytes
                    ):
                        raise UsageError("uses ${instance.heap_mb}", fix="give the role a memory")
                except UsageError as error:
                    key = f"roles.{each.role.name}"
                    raise SpecError(
                        error.what.strip(), key=key, why=error.why, fix=error.fix
                    ) from None
            lifetime = None if spec.lifetime is None else seconds(spec.lifetime, "lifetime")
        return Deployment(roles, lifetime)

    def secret_variables(self) -> list[str]:
        everywhere = [self.spec.secrets, *(role.secrets for role in self.spec.roles.values())]
        return sorted({s.env for secrets in everywhere for s in secrets.values() if s.env})

    @contextlib.contextmanager
    def _located(self) -> Iterator[None]:
        try:
            yield
        except SpecError as error:
            key, lines = error.key.partition("[")[0], self._reader.lines
            while key and key not in lines:
                key = key.rpartition(".")[0]
            place = (self._file or "the spec") + (f":{lines[key]}" if lines.get(key) else "")
            error.what = f"{place}: {error.what}"
            error.args = (error.what,)
            raise


def load_spec(source: SpecSource) -> Spec:
    """Read a YAML or JSON file, or check a mapping. Relative paths then start from its `folder`."""
    return Loaded(source).spec


def _read(path: Path) -> documents.Node:
    try:
        with path.open("rb") as file:
            content = file.read(documents.MAX_BYTES + 1)
    except OSError as error:
        raise SpecError("it cannot be read", why=error.strerror or "") from None
    if len(content) > documents.MAX_BYTES:
        raise SpecError(
            f"it is over {documents.MAX_BYTES >> 20} MiB", fix="move large text to files"
        )
    return (documents.from_json if path.suffix.lower() == ".json" else documents.from_yaml)(content)


def _check_order(spec: Spec) -> None:
    for name, role in spec.roles.items():
        if unknown := [other for other in role.after if other not in spec.roles]:
            what = f"names {unknown[0]!r}, which is not a role"
            raise SpecError(what, key=f"roles.{name}.after", fix=suggest(unknown[0], spec.roles))
    try:
        graphlib.TopologicalSorter(
            {name: role.after for name, role in spec.roles.items()}
        ).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        what = f"makes a cycle: {' after '.join(cycle)}"
        raise SpecError(what, key=f"roles.{cycle[0]}.after", fix="remove one of these") from None
