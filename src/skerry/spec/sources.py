"""What a spec reads from the caller's machine: files, templates and secrets."""

import hashlib
import os
from pathlib import Path, PurePosixPath

from skerry.model.errors import SpecError
from skerry.spec.documents import MAX_BYTES
from skerry.spec.types import RoleSpec, Secret, Template

MAX_FILES = 100_000
_MAX_SECRET_BYTES = 100_000  # a variable cannot hold much more


def files(role: RoleSpec, folder: Path, key: str) -> dict[str, str]:
    """Each file's path here, by its name in the instance's folder."""
    given = role.files
    pairs = given.items() if isinstance(given, dict) else [(_default_name(f), f) for f in given]
    found: dict[str, str] = {}
    for name, source in pairs:
        path, name = folder / os.path.expanduser(source), _inside(name, key, may_be_root=True)
        if not path.exists():
            raise SpecError(
                f"names {source}, which does not exist", key=key, why=f"looked for {path}"
            )
        members = [(name, str(path))] if not path.is_dir() else _walk(name, path, key)
        for member, member_path in members:
            if found.setdefault(member, member_path) != member_path:
                raise SpecError(f"has two files named {member}", key=key, fix="write NAME: PATH")
            if not (os.path.isfile(member_path) and os.access(member_path, os.R_OK)):
                raise SpecError(f"names {member_path}, which is not a readable file", key=key)
    return found


def digest(found: dict[str, str]) -> str:
    whole = hashlib.sha256()
    for name, path in sorted(found.items()):
        with open(path, "rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        whole.update(repr((name, os.access(path, os.X_OK), content)).encode())
    return whole.hexdigest()[:32] if found else ""


def templates(role: RoleSpec, folder: Path, key: str) -> dict[str, str]:
    given = role.templates
    if isinstance(given, list):
        given = {_default_name(f).removesuffix(".j2").removesuffix(".jinja"): f for f in given}
    found = {}
    for name, source in given.items():
        if isinstance(source, str):
            is_text = any(sign in source for sign in ("\n", "{{", "{%", "${"))
            source = Template(text=source) if is_text else Template(file=source)
        at = f"{key}.{name}"
        if (source.file is None) == (source.text is None):
            raise SpecError("needs one of file and text", key=at)
        text = source.text if source.file is None else _read(folder, source.file, at, MAX_BYTES)
        found[_inside(name, key)] = text or ""
    return found


def secret(source: Secret, folder: Path, key: str) -> str:
    if (source.file is None) == (source.env is None):
        raise SpecError("needs one of file and env", key=key)
    if source.file is not None:
        value = _read(folder, source.file, key, _MAX_SECRET_BYTES)
        # An editor's last newline is no part of a password, but it is part of a PEM file.
        value = value if "\n" in value.rstrip("\n") else value.rstrip("\n")
    elif (variable := os.environ.get(source.env or "")) is None:
        raise SpecError(
            f"needs the variable {source.env}, which is not set", key=key, fix="export it"
        )
    else:
        value = variable
    if "\0" in value or (not value.isprintable() and any("\ud800" <= c <= "\udfff" for c in value)):
        raise SpecError("is not text", key=key, fix="encode it, for example as Base64")
    return value


def _read(folder: Path, source: str, key: str, limit_bytes: int) -> str:
    path = folder / os.path.expanduser(source)
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit_bytes + 1)
    except OSError as error:
        raise SpecError(f"cannot be read from {path}", key=key, why=error.strerror or "") from None
    except UnicodeDecodeError:
        raise SpecError(
            f"names {path}, which is not UTF-8", key=key, fix="save it as UTF-8"
        ) from None
    if len(text) > limit_bytes:
        raise SpecError(f"names {path}, which is over {limit_bytes:,} bytes", key=key)
    return text


def _walk(name: str, path: Path, key: str) -> list[tuple[str, str]]:
    members = []
    for parent, _, names in os.walk(path, followlinks=True):
        inner = PurePosixPath(name, os.path.relpath(parent, path))
        members += [(str(inner / each), os.path.join(parent, each)) for each in names]
        if len(members) > MAX_FILES:
            raise SpecError(f"names {path}, which has over {MAX_FILES:,} files", key=key)
    return members


def _default_name(source: str) -> str:
    """A path below the spec's folder keeps its place; any other is known by its last part."""
    path = PurePosixPath(source)
    return path.name if path.is_absolute() or {"..", "~"} & set(path.parts) else str(path)


def _inside(name: str, key: str, *, may_be_root: bool = False) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not (path.parts or may_be_root):
        what = f"has the name {name!r}, which would leave the instance's folder"
        raise SpecError(what, key=key, fix="use a relative name without `..`")
    return str(path)
