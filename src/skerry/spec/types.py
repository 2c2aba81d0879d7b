"""A spec, as Python types. The reader and the JSON Schema are both driven by these."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from skerry.model.roles import MAX_INSTANCES, Domain, Placement, Restart

# Wherever a string is allowed, a value arrives exactly as it was typed.
# Not `type` statements, since msgspec.inspect does not flatten the unions in those.
Text = str | int | float | bool
Command = str | list[Text]
Duration = str | float  # seconds, or like 500ms, 2m or 1h30m
Count = Annotated[int, Meta(ge=0, le=MAX_INSTANCES)]
Port = Annotated[int, Meta(ge=0, le=65535)]


class _Part(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Check(_Part, kw_only=True):
    """One of `tcp` (a port's name), `http` (a path, on `port`) and `command`."""

    tcp: str | None = None
    http: str | None = None
    port: str | None = None
    command: Command | None = None
    interval: Duration = 5.0
    timeout: Duration | None = None


class Secret(_Part, kw_only=True):
    """Read from a `file`, or from the variable `env`, when the spec is started or upgraded."""

    file: str | None = None
    env: str | None = None


class Template(_Part, kw_only=True):
    """A Jinja2 template, from a `file` or given as `text`."""

    file: str | None = None
    text: str | None = None


class Stop(_Part, kw_only=True):
    """An instance leaves its endpoints, waits `drain`, gets `signal`, and has `grace` to end."""

    drain: Duration | None = None
    grace: Duration = 10.0
    signal: str = "SIGTERM"


class Upgrade(_Part, kw_only=True):
    """How many instances may be extra, or down, while the role is replaced."""

    surge: Count | None = None
    unavailable: Count | None = None
    rollback: bool = True
    timeout: Duration | None = None


class Failures(_Part, kw_only=True):
    """Failures within `window` delay restarts, and more than `limit` of them end the app."""

    window: Duration = 300.0
    max_delay: Duration = 10.0
    limit: Count | None = None


class Health(_Part, kw_only=True):
    """The app ends if less than the fraction `min_ready` of the role is ready for `window`."""

    min_ready: Annotated[float, Meta(ge=0, le=1)]
    window: Duration = 600.0


class RoleSpec(_Part, kw_only=True):
    """A program, and how many instances of it to keep."""

    command: Command
    instances: Count = 1
    cpus: Annotated[float, Meta(gt=0, le=1_000_000)] = 1.0
    memory: str | int | None = None
    gpus: Count = 0
    image: str | None = None
    env: dict[str, Text] = {}
    ports: list[str] | dict[str, Port | None] = []
    files: list[str] | dict[str, str] = []
    templates: list[str] | dict[str, str | Template] = []
    secrets: dict[str, Secret] = {}
    ready: Check | None = None
    live: Check | None = None
    after: list[str] = []
    restart: Restart | None = None
    on_change: str = "restart"
    placement: Placement | None = None
    sticky_timeout: Duration = 30.0
    spread: Domain | None = None
    hosts: list[str] = []
    racks: list[str] = []
    labels: list[str] | dict[str, Text] = []
    gang: bool = False
    stop: Stop | None = None
    upgrade: Upgrade | None = None
    failures: Failures | None = None
    health: Health | None = None
    kubernetes: dict[str, Any] = {}
    slurm: dict[str, Any] = {}
    yarn: dict[str, Any] = {}
    mesos: dict[str, Any] = {}


class Spec(_Part, kw_only=True):
    """A Skerry app: named roles, each an unmodified program kept at a count."""

    name: str
    roles: dict[str, RoleSpec]
    secrets: dict[str, Secret] = {}
    lifetime: Duration | None = None
    folder: str | None = None


MANAGERS = ("kubernetes", "slurm", "yarn", "mesos")


def json_schema() -> dict[str, Any]:
    import msgspec.json

    schema = msgspec.json.schema(Spec)
    schema["$defs"]["Spec"]["patternProperties"] = {"^x-": {}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
