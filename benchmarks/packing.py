#!/usr/bin/env python3
"""Time packing an environment of about 1 GiB, and unpacking it as a node does, beside venv-pack.

    make bench-packing

It holds two copies of the benchmarks' packages. Both make plain tar files. Skerry's include the
interpreter, and venv-pack's only links to it.
"""

import os
import shutil
import statistics
import subprocess
import sysconfig
import tempfile
import venv
from pathlib import Path

from trials import HEADER, Measure, clock, row

ROUNDS = 3
SKERRY = """
import pathlib, skerry.staging
for archive in skerry.staging.prepare("pack", cache=pathlib.Path("out")).archives:
    archive.build()
"""
PACK = {
    "skerry": SKERRY,
    # It refuses an editable install, so it is told to leave those files as they are.
    "venv-pack": "import venv_pack.core as core; core.check_no_editable_packages = id;"
    " import sys; core.pack(sys.prefix, 'out/env.tar', force=True)",
}
UNPACK = "import pathlib, subprocess\nfor tar in pathlib.Path('out').glob('**/*.tar'):"
UNPACK += " subprocess.run(['tar', 'xf', tar, '-C', 'node'], check=True)"


def make_environment(folder: str) -> str:
    venv.create(folder, symlinks=True)
    ours = sysconfig.get_path("purelib")
    theirs = sysconfig.get_path("purelib", vars={"base": folder})
    for place in theirs, f"{theirs}/again":
        shutil.copytree(ours, place, dirs_exist_ok=True)
    return f"{folder}/bin/python"


def trial(python: str, pack: str) -> tuple[float, ...]:
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for name in "out", "node":
            Path(folder, name).mkdir()
        for script in pack, pack, UNPACK:
            os.sync()
            began = clock()
            subprocess.run([python, "-c", script], cwd=folder, check=True)
            times.append(clock() - began)
        size = sum(tar.stat().st_size for tar in Path(folder, "out").glob("**/*.tar"))
    return *times, size / 2**20


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        python = make_environment(folder)
        rounds = [{name: trial(python, pack) for name, pack in PACK.items()} for _ in range(ROUNDS)]
    print(HEADER)
    for at, title in enumerate(["Packing, s", "Packing again, s", "Unpacking, s", "Size, MiB"]):
        figures = {name: statistics.median(each[name][at] for each in rounds) for name in PACK}
        print(row(Measure(title, float, ()), figures))


if __name__ == "__main__":
    main()
