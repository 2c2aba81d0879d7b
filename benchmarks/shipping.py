#!/usr/bin/env python3
"""Time a pool's first result on each real manager, when it ships an environment of about 1 GiB.

    make bench-shipping ARGS="slurm yarn"

The environment is that of packing.py, and each time is a new process's, for one worker. The cold
run finds empty caches and a new cluster; the cached one follows it. venv-pack has no manager to
wait for: it packs, its archive is copied and unpacked on this machine, and its Python starts.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from packing import PACK, make_environment
from trials import clock, rounded

WITH_CLUSTER = Path(__file__).resolve().parents[1] / "tools/with-cluster"
MANAGERS = {
    "slurm": "Unpacked in the shared folder. By default Slurm ships nothing.",
    "mesos": "Unpacked in the shared folder.",
    "kubernetes": "Through a volume, anew for each pool. By default the image has the packages.",
    "yarn": "Through HDFS, to a cache on each node.",
}
FIRST_RESULT = """
import os, sys, time, skerry

def whereabouts():
    import pip
    assert "skerry-packages" in pip.__file__
    return os.environ.get("NM_HOST", "")

with skerry.Pool(1, environment="pack", memory="512MiB", hosts=sys.argv[1:]) as pool:
    host = pool.submit(whereabouts).result()
    print(time.perf_counter(), host)
"""
BY_HAND = """set -e
"$0" -c "$1"
cp out/env.tar copy.tar
tar xf copy.tar -C node
node/bin/python -c 'import pip'
"""


def on_this_cluster(python: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "SKERRY_HOME": f"{folder}/home"}
        host: list[str] = []  # each YARN node has its own cache, so both runs must use one
        for _ in "cold", "cached":
            os.sync()
            began = clock()  # all processes share this clock
            command = [python, "-c", FIRST_RESULT, *host]
            ended, *host = subprocess.check_output(command, cwd=folder, env=env, text=True).split()
            print(float(ended) - began)


def with_venv_pack(python: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        for name in "out", "node":
            Path(folder, name).mkdir()
        os.sync()
        began = clock()
        subprocess.run(["sh", "-c", BY_HAND, python, PACK["venv-pack"]], cwd=folder, check=True)
        return clock() - began


def main(managers: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        python = make_environment(folder)
        print("| | Cold, s | Cached, s | How it travels |\n|---|--:|--:|---|")
        by_hand = rounded(with_venv_pack(python))
        print(f"| venv-pack | {by_hand} | | Copied and unpacked, with no manager. |", flush=True)
        for name in managers:
            trial = WITH_CLUSTER, name, sys.executable, __file__, "--trial", python
            cold, cached = (rounded(float(t)) for t in subprocess.check_output(trial).split())
            print(f"| {name} | {cold} | {cached} | {MANAGERS[name]} |", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--trial", python]:
            on_this_cluster(python)
        case names if set(names) <= set(MANAGERS):
            main(names or list(MANAGERS))
        case _:
            sys.exit(f"usage: shipping.py [{' | '.join(MANAGERS)}]...")
