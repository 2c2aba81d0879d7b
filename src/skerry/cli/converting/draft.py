"""The spec that the formats add their roles to, and its YAML."""

import math
import re
from collections.abc import Container
from pathlib import Path
from typing import Any

import yaml

from skerry.cli.converting.settings import Setting, printable
from skerry.model.errors import SpecError, UsageError
from skerry.model.resources import Host, Resources
from skerry.model.roles import Limits
from skerry.spec import documents
from skerry.spec.loading import Loaded
from skerry.spec.types import RoleSpec, Spec

type Role = dict[str, Any]
NO_COMMAND = "echo 'This role needs a command.' >&2; exit 1"
QUEUE = "give it with --cluster 'yarn?queue=NAME'"


class Draft:
    def __init__(self) -> None:
        self.app: dict[str, Any] = {}
        self.roles: dict[str, Role] = {}

    def name(self, given: Setting) -> str:
        """The first file names the app: by this setting, or else after its folder."""
        wanted = given.text().strip("/") or given.folder.name
        name: str = self.app.setdefault("name", valid_name(wanted))
        if name != wanted:
            given.changed(f"the app is named {name}")
        return name

    def add_role(self, wanted: str, source: Setting) -> str:
        name = valid_name(wanted, taken={"driver", *self.roles})
        if name != wanted:
            source.changed(f"the role is named {name}")
        self.roles[name] = {}
        return name

    def order(self, role: str, dependencies: Setting, names: dict[str, str]) -> list[str]:
        """Puts it after the roles that are named. `names` has each role by its old name."""
        after = []
        for each in dependencies:
            if each.text() in names:
                after.append(names[each.text()])
            else:
                each.leave("it is not in this file")
        self.roles[role]["after"] = after
        return after

    def folder(self, source: Setting) -> Path:
        """Where relative paths start: beside the first file that has any."""
        return Path(self.app.setdefault("folder", str(source.folder)))

    def to_yaml(self) -> str:
        roles = {name: _tidy(role, RoleSpec) for name, role in self.roles.items()}
        spec = _tidy(self.app, Spec) | {"roles": roles}
        if spec.get("folder") == str(Path.cwd()):
            del spec["folder"]
        text = yaml.dump(spec, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 30)
        try:
            if len(text.encode()) > documents.MAX_BYTES:
                raise SpecError(f"it would be over {documents.MAX_BYTES >> 20} MiB")
            documents.from_yaml(text.encode())
            Loaded(spec).compile("always", b"", lambda role: _anything(role.resources))
        except SpecError as error:
            why = printable(error.what.removeprefix("the spec: "))
            fix = "correct or remove the setting that this comes from"
            raise UsageError("it cannot be made into a valid spec", why=why, fix=fix) from None
        return text


def _anything(resources: Resources) -> Limits:
    return Limits("any cluster", (Host("any", capacity=resources),), complete=False)


def memory(mebibytes: float | None) -> str | None:
    if mebibytes is None:
        return None
    count = math.ceil(mebibytes)
    return f"{count}MiB" if count % 1024 else f"{count // 1024}GiB"


def image(given: Setting) -> str:
    given.changed("only Kubernetes runs a role in its image, and without the entry point")
    return given.text()


def fixed_port(given: Setting, number: int) -> int:
    given.changed("the port is fixed, so a host has one instance, and so does the local cluster")
    return number


def valid_name(wanted: str, taken: Container[str] = ()) -> str:
    words = re.findall(r"[A-Za-z0-9_-]+", wanted)
    name = stem = "-".join(words).lstrip("-_")[:63] or "app"
    number = 1
    while name in taken:
        name = f"{stem[:56]}-{(number := number + 1)}"
    return name


def _tidy(values: dict[str, Any], kind: type[RoleSpec | Spec]) -> dict[str, Any]:
    """In the manual's order, without what is empty."""
    order = sorted(values, key=kind.__struct_fields__.index)
    return {key: values[key] for key in order if values[key] not in (None, "", [], {})}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        if re.search("[\x85\u2028\u2029]", value):  # line breaks, to YAML, unless escaped
            style = '"'
        return super().represent_scalar(tag, value, style or ("|" if "\n" in value else None))

    def represent_data(self, data: Any) -> yaml.Node:
        node = super().represent_data(data)
        if isinstance(node, yaml.SequenceNode):
            node.flow_style = len(str(data)) < 80 and "\n" not in "".join(data)
        return node
