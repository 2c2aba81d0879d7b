"""The commands and scripts that start Python in a container."""

import os
import shlex
import sys
from pathlib import Path

from skerry.staging import hook
from skerry.staging.contents import Contents
from skerry.staging.hook import BOOT, PACKAGES, PYTHON

_CALL_MAIN = "m = sys.argv.pop(1); __import__(m); sys.modules[m].main(*sys.argv[1:])"
_OWN_PYTHON_FIRST = (
    "os.environ['PATH'] = os.path.dirname(sys.executable) + ':' + os.getenv('PATH', os.defpath)"
)

# A shell does the checks, since an interpreter for another platform could not say what is wrong.
_START = """\
#!/bin/sh
refuse() {{ printf 'skerry: %s\\n  why: %s\\n  try: %s\\n' "$@" >&2; exit 1; }}
packed={platform}
found=$(command -p uname -sm)
[ "$found" = "$packed" ] || refuse "the environment cannot run on this node" \\
    "it was packed on $packed, and this node is $found" "submit from a $found machine"
[ -x {python}/bin/python ] || refuse "the environment has no Python that runs on this node" \\
    "its bin/python is not executable, or links to an interpreter that is not here" \\
    'use environment="pack", which ships the interpreter'
unset PYTHONHOME
export PATH="$PWD/{packages}/bin:$PWD/{python}/bin:$PATH"
exec python -P -c {call} "$@"
"""

_WRAPPER = f"""\
#!/bin/sh
root=$(CDPATH= cd -L -- "${{0%/*}}/../.." && pwd -L)
export PYTHONPATH="$root/{PACKAGES}/{BOOT}${{PYTHONPATH:+:$PYTHONPATH}}"
exec "$root/{PYTHON}/bin/python" "$@"
"""

PYTHON_NAMES = ("python", "python3", "python{}.{}".format(*sys.version_info))
SHIPPED_COMMAND = ("/bin/sh", f"{PACKAGES}/start")


def shared_command(modules_from: str | None) -> tuple[str, ...]:
    folders = [modules_from, *sys.path] if modules_from else sys.path
    import_path = [os.path.abspath(folder) for folder in folders]
    boot = f"import os, sys; sys.path[:] = {import_path!a}; {_OWN_PYTHON_FIRST}; {_CALL_MAIN}"
    return sys.executable, "-P", "-c", boot


def add_start(packages: Contents) -> None:
    system = os.uname()
    packages.texts["start"] = _START.format(
        platform=shlex.quote(f"{system.sysname} {system.machine}"),
        python=PYTHON,
        packages=PACKAGES,
        call=shlex.quote(f"import sys; {_CALL_MAIN}"),
    )


def add_hook(contents: Contents, folder: str) -> None:
    # As text, so that installing Skerry again does not change the interpreter's digest.
    contents.texts[f"{folder}/sitecustomize.py"] = Path(hook.__file__).read_text("utf-8")


def add_wrapper(packages: Contents) -> None:
    """Lead an interpreter to the hook from outside, where its archive is not ours to change."""
    add_hook(packages, BOOT)
    for name in PYTHON_NAMES:
        packages.texts[f"bin/{name}"] = _WRAPPER
