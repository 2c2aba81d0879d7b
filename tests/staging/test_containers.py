"""Runtimes are prepared in real environments, unpacked as a manager would, and started."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import msgspec
import pytest

import skerry

AWKWARD = """a b'"$x%"""
ARGUMENTS = ["it's", '"$HOME" }}', ""]
PREPARE = """
import json, pathlib, sys
from skerry.staging import prepare
runtime = prepare(sys.argv[1], files=["notes.txt"], cache=pathlib.Path(sys.argv[2]))
built = {archive.name: str(archive.build()) for archive in runtime.archives}
print(json.dumps([built, runtime.command("probe", *sys.argv[3:])]))
"""
PROBE = """
import json, os, subprocess, sys

def run(*command):
    return subprocess.check_output(command, cwd="/", text=True).strip()

def main(*args):
    compiled = []
    sys.addaudithook(lambda event, args: event == "compile" and compiled.append(str(args[1])))
    import by_hook, by_path, installed, skerry.staging, sqlite3, ssl
    child = "import probe, installed; print(installed.NAME)"
    print(json.dumps({
        "args": args,
        "compiled": [name for name in compiled if name.endswith(".py")],
        "children": [run(python, "-c", child) for python in (sys.executable, "python")],
        "script": run("greet"),
        "variables": [name for name in os.environ if name.startswith(("PYTHON", "LD_"))],
        "first": os.path.basename(sys.path[0]),
        "notes": open("files/notes.txt").read(),
    }))
"""
FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, *_):
        if name == "by_hook":
            return importlib.util.spec_from_file_location(name, {!r})
sys.meta_path.append(Finder)
"""
EXPECTED = {
    "args": ARGUMENTS,
    "compiled": [],
    "children": ["installed", "installed"],
    "script": "installed",
    "variables": [],
    "first": "skerry-modules",
    "notes": "noted",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Caller:
    """A project with a small venv: a package, a console script and both kinds of editable."""

    def __init__(self, root, python):
        self.root, self.home, self.venv = root, root / "caller", root / "caller/my venv"
        output(python, "-m", "venv", "--without-pip", self.venv)
        [site] = self.venv.glob("lib/*/site-packages")
        shutil.copytree(Path(msgspec.__file__).parent, site / "msgspec")
        shutil.copytree(Path(skerry.__file__).parent, self.home / "src/skerry")
        shebang = f"#!/bin/sh\n'''exec' \"{self.venv}/bin/python\" \"$0\" \"$@\"\n' '''\n"
        write(self.venv, {"bin/greet": f"{shebang}import installed; print(installed.NAME)"})
        (self.venv / "bin/greet").chmod(0o755)
        write(self.home, {"src/by_path.py": "", "elsewhere/by_hook.py": ""})
        write(self.home / "app", {"run.py": PREPARE, "probe.py": PROBE, "notes.txt": "noted"})
        installs = {
            "installed.py": "NAME = 'installed'",
            "by_path.pth": str(self.home / "src"),
            "by_hook.pth": "import finder",
            "finder.py": FINDER.format(str(self.home / "elsewhere/by_hook.py")),
            "by_hook-1.dist-info/direct_url.json": '{"dir_info": {"editable": true}}',
            "by_hook-1.dist-info/RECORD": "by_hook.pth,,\n",
        }
        write(site, installs)
        self.site = site

    def prepare(self, environment):
        command = self.venv / "bin/python", "run.py", environment, self.root / "cache", *ARGUMENTS
        return json.loads(output(*command, cwd=self.home / "app"))

    def unpack(self, built, name):
        """Like YARN, links each archive from a folder of its own. Times are not restored."""
        container = self.root / AWKWARD / name
        container.mkdir(parents=True)
        for link, archive in built.items():
            folder = self.root / "unpacked" / Path(archive).name
            if not folder.exists():
                folder.mkdir(parents=True)
                output("tar", "-xmf", archive, "-C", folder)
            (container / link).symlink_to(folder)
        return container


def start(command, container):
    return json.loads(output(*command, cwd=container, env={"PATH": "/usr/bin:/bin"}))


@pytest.fixture(scope="module", params=[sys.executable, "/usr/bin/python3"], ids=["own", "system"])
def caller(request, tmp_path_factory):
    ask = [request.param, "-c", "import sysconfig; print(sysconfig.get_config_var('SOABI'))"]
    if not shutil.which(request.param) or output(*ask).strip() != sysconfig.get_config_var("SOABI"):
        pytest.skip("the system's Python cannot load this one's extensions")
    root = tmp_path_factory.mktemp("staging")
    yield Caller(root, request.param)
    shutil.rmtree(root)


def test_a_packed_environment_runs_at_an_awkward_path(caller):
    built, command = caller.prepare("pack")
    container = caller.unpack(built, "plain")
    assert start(command, container) == EXPECTED
    assert not list(container.glob("skerry-python/lib*/python3*/test"))
    assert not list(container.glob("skerry-python/**/*.a"))


def test_a_packed_environment_runs_read_only_with_the_original_hidden(caller):
    if not shutil.which("unshare") or subprocess.call(["unshare", "--mount", "true"]):
        pytest.skip("hiding folders needs root")
    built, command = caller.prepare("pack")
    base = output(caller.venv / "bin/python", "-c", "import sys; print(sys.base_prefix)").strip()
    originals = Path("/usr/lib").glob("python3*") if base == "/usr" else [base]
    hide = """
        mount --bind -o ro "$1" "$1"; shift
        while [ "$1" != -- ]; do mount -t tmpfs none "$1"; shift; done; shift
        exec "$@"
    """
    folders = caller.root / "unpacked", caller.home, *originals
    hidden = ["unshare", "--mount", "sh", "-ec", hide, "sh", *folders, "--", *command]
    assert start(hidden, caller.unpack(built, "hidden")) == EXPECTED


def test_a_change_ships_only_its_own_archive(caller):
    def changed_by(folder):
        before, _ = caller.prepare("pack")
        write(folder, {"added.py": ""})
        after, _ = caller.prepare("pack")
        return [name for name in after if after[name] != before[name]]

    assert changed_by(caller.site) == ["skerry-packages"]
    assert changed_by(caller.home / "app") == ["skerry-modules"]


def test_another_platform_is_refused_by_name(caller):
    built, command = caller.prepare("pack")
    here = f"{os.uname().sysname} {os.uname().machine}"
    script = output("tar", "-xOf", built["skerry-packages"], "start")
    container = caller.root / "foreign"
    write(container, {"skerry-packages/start": script.replace(here, "Plan9 mips")})
    done = subprocess.run(command, cwd=container, capture_output=True, text=True)
    assert done.returncode == 1
    assert f"packed on Plan9 mips, and this node is {here}" in done.stderr


def test_a_supplied_archive_gets_skerry_and_what_it_needs(caller):
    theirs = caller.root / "theirs"
    output(caller.venv / "bin/python", "-m", "venv", "--without-pip", theirs)
    write(next(theirs.glob("lib/*/site-packages")), {"installed.py": "NAME = 'theirs'"})
    write(theirs, {"bin/greet": "#!/usr/bin/env python\nimport probe; print('greeted')"})
    (theirs / "bin/greet").chmod(0o755)
    output("tar", "-czf", caller.root / "theirs.tgz", "-C", theirs, ".")
    metadata = {
        "skerry-1.dist-info/METADATA": "Name: skerry\nRequires-Dist: msgspec>=0.19\n",
        "msgspec-1.dist-info/METADATA": "Name: msgspec\n",
        "msgspec-1.dist-info/RECORD": "msgspec/__init__.py,,\n",
    }
    write(caller.site, metadata)

    built, command = caller.prepare(caller.root / "theirs.tgz")
    seen = start(command, caller.unpack(built, "supplied"))
    assert not [
        name for name in seen["compiled"] if "/skerry-python/" not in name and AWKWARD in name
    ]
    differences = {"children": ["theirs"] * 2, "script": "greeted", "compiled": seen["compiled"]}
    assert seen == EXPECTED | differences
