"""Hadoop's XML configuration, read as Hadoop reads it."""

import getpass
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Self
from xml.etree import ElementTree

from skerry.yarn.errors import ConfigError

_FILES = "core-site.xml", "hdfs-site.xml", "yarn-site.xml"
_XINCLUDE = "{http://www.w3.org/2001/XInclude}"
_RENAMED = {"fs.default.name": "fs.defaultFS"}
_VARIABLE = re.compile(r"\$\{([^${} ]+)\}")
_ENVIRONMENT = re.compile(r"env\.([^:-]+)(?:(:?-)(.*))?")
_ADDRESS = re.compile(r"(?:\[([^\]]+)\]|([^\s:/$]+))(?::(\d{1,5}))?")
_MOST_SUBSTITUTIONS = 20


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @classmethod
    def parse(cls, text: str, default_port: int, *, source: str) -> Self:
        match = _ADDRESS.fullmatch(text)
        if not match or int(match[3] or 0) > 65535:
            raise ConfigError(f"{source} is not an address: {text!r}", fix="write it as HOST:PORT")
        return cls(match[1] or match[2], int(match[3] or default_port))


class Config:
    """Hadoop's settings. Variables in a value are expanded when it is looked up."""

    def __init__(
        self, settings: Mapping[str, str] | None = None, directory: Path | None = None
    ) -> None:
        self.settings: Mapping[str, str] = dict(settings or {})  # as written
        self.directory = directory

    @classmethod
    def load(cls, directory: str | os.PathLike[str] | None = None) -> Self:
        """Read the site files in `directory`, or else where Hadoop's variables point."""
        folder = Path(directory or _usual_directory())
        files = [folder / name for name in _FILES if os.path.exists(folder / name)]
        if not files:
            raise ConfigError(
                f"there is no Hadoop configuration in {folder}",
                why=f"it has none of {', '.join(_FILES)}",
                fix="set HADOOP_CONF_DIR to the folder that has them",
            )
        settings: dict[str, str] = {}
        final = set()
        for file in files:
            for name, value, is_final in _read(file, ()):
                if value and name not in final:
                    settings[name] = value
                if is_final:
                    final.add(name)
        return cls(settings, folder)

    def updated(self, settings: Mapping[str, str]) -> Self:
        """A copy with these settings on top. As in Hadoop, `final` binds files and not code."""
        return type(self)({**self.settings, **settings}, self.directory)

    def get(self, key: str, default: str = "") -> str:
        value = self.settings.get(key, default)
        for _ in range(_MOST_SUBSTITUTIONS + 1):
            match = _VARIABLE.search(value)
            if not match or (found := self._variable(match[1])) is None:
                return value.strip()
            value = value[: match.start()] + found + value[match.end() :]
        raise ConfigError(
            f"{key} cannot be expanded",
            why=f"it needs more than {_MOST_SUBSTITUTIONS} substitutions",
            fix="look for a variable that refers to itself",
        )

    def get_list(self, key: str, default: str = "") -> list[str]:
        return [item.strip() for item in self.get(key, default).split(",") if item.strip()]

    def get_bool(self, key: str, default: bool = False) -> bool:
        return {"true": True, "false": False}.get(self.get(key).lower(), default)

    def get_int(self, key: str, default: int) -> int:
        try:
            return int(self.get(key) or default)
        except ValueError:
            raise ConfigError(f"{key} must be a whole number, not {self.get(key)!r}") from None

    def get_address(self, key: str, default_port: int, default_host: str = "") -> Address:
        if text := self.get(key) or default_host:
            return Address.parse(text, default_port, source=key)
        where = f" in {self.directory}" if self.directory else ""
        raise ConfigError(f"{key} is not set{where}", fix="copy the cluster's own site files")

    @property
    def uses_kerberos(self) -> bool:
        return self.get("hadoop.security.authentication").lower() == "kerberos"

    def resource_managers(self, server: str, default_port: int) -> list[Address]:
        """Where each ResourceManager has this server: `address` or `scheduler.address`."""
        prefix, suffixes = "yarn.resourcemanager", [""]
        if self.get_bool(f"{prefix}.ha.enabled"):
            suffixes = [f".{name}" for name in self.get_list(f"{prefix}.ha.rm-ids")]
            if not suffixes:
                raise ConfigError(f"{prefix}.ha.enabled is true, but {prefix}.ha.rm-ids is not set")
        addresses = []
        for suffix in suffixes:
            host = self.get(f"{prefix}.hostname{suffix}", "" if suffix else "0.0.0.0")
            addresses.append(self.get_address(f"{prefix}.{server}{suffix}", default_port, host))
        return addresses

    def _variable(self, name: str) -> str | None:
        if match := _ENVIRONMENT.fullmatch(name):
            variable, operator, fallback = match.groups()
            value = os.environ.get(variable)
            return fallback if value is None or (operator == ":-" and not value) else value
        if name == "user.name":  # these two are properties of every JVM
            return getpass.getuser()
        if name == "user.home":
            return str(Path.home())
        return self.settings.get(name)


def _usual_directory() -> Path:
    if folder := os.environ.get("HADOOP_CONF_DIR") or os.environ.get("YARN_CONF_DIR"):
        return Path(folder)
    if home := os.environ.get("HADOOP_HOME"):
        return Path(home, "etc/hadoop")
    if os.path.isdir("/etc/hadoop/conf"):
        return Path("/etc/hadoop/conf")
    raise ConfigError(
        "could not find Hadoop's configuration",
        why="none of HADOOP_CONF_DIR, YARN_CONF_DIR and HADOOP_HOME is set",
        fix="set HADOOP_CONF_DIR to the folder that has yarn-site.xml",
    )


def _read(file: Path, parents: tuple[Path, ...]) -> Iterator[tuple[str, str, bool]]:
    what = f"could not read {file}" + (f", which {parents[-1]} includes" if parents else "")
    if file.resolve() in map(Path.resolve, parents):
        raise ConfigError(what, why="it includes itself", fix="remove one of the includes")
    try:
        root = ElementTree.parse(file).getroot()
    except OSError as error:
        raise ConfigError(what, why=str(error.strerror), fix="check its path and mode") from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ConfigError(what, why=f"it is not valid XML: {error}", fix="correct it") from None
    if root.tag != "configuration" and not parents:
        raise ConfigError(what, why=f"its root is <{root.tag}>", fix="use <configuration>")
    yield from _properties(root, (*parents, file))


def _properties(
    element: ElementTree.Element, files: tuple[Path, ...]
) -> Iterator[tuple[str, str, bool]]:
    """Each property's name and value, and whether it is final."""
    if element.tag == "property":
        name, value, final = (
            element.findtext(part) or element.get(part, "") for part in ("name", "value", "final")
        )
        if name := name.strip():
            yield _RENAMED.get(name, name), value, final.strip() == "true"
    elif element.tag == f"{_XINCLUDE}include":
        target = files[-1].parent / re.sub("^file:(//)?", "", element.get("href", ""))
        fallback = element.find(f"{_XINCLUDE}fallback")
        if fallback is None or os.path.exists(target):
            yield from _read(target, files)
        else:
            yield from _properties(fallback, files)
    else:
        for child in element:
            yield from _properties(child, files)
