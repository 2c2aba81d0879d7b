#!/usr/bin/env python3
"""Time each command from its launch to its end, beside a floor.

    make bench-commands

The floor is a bare `python -c pass`, run in turn with the command; for a whole log, it is `cat`.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from trials import clock, rounded

SKERRY, BARE = str(Path(sys.executable).with_name("skerry")), [sys.executable, "-c", "pass"]
READING = "status app", "endpoints app", "explain app a.0", "events app --tail 10", "plan app.yaml"


def took(command: list[str]) -> float:
    began = clock()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return (clock() - began) * 1e3


def skerry(words: str) -> list[str]:
    return [SKERRY, *words.split()]


def show(title: str, command: list[str], undo: str = "", floor: list[str] = BARE, rounds: int = 9):
    ours, floors = [], []
    for _ in range(rounds):
        ours.append(took(command))
        floors.append(took(floor))
        if undo:
            took(skerry(undo))
    name = "python" if floor is BARE else floor[0]
    own, least = statistics.median(ours), statistics.median(floors)
    print(f"| {title} | {rounded(own)} | {name} {rounded(least)} | {own / least:.1f} |", flush=True)


def with_instances(count: int) -> None:
    role = f"{{command: [sleep, 86400], instances: {count}}}"
    Path("app.yaml").write_text(f"name: app\nroles: {{a: {role}}}")
    among, rounds = f"{count:,} instance{'s' * (count > 1)}", 5 if count == 1 else 1
    try:
        show(f"`start`, {among}", skerry("start app.yaml"), "stop app", rounds=rounds)
        took(skerry("start app"))
        for words in READING:
            show(f"`{words.split()[0]}`, {among}", skerry(words))
        show(f"`flex +1`, {among}", skerry("flex app a +1"), "flex app a -1", rounds=3)
        show(f"`stop`, {among}", skerry("stop app"), "start app" * (count == 1), rounds=rounds)
    finally:
        took(skerry("stop app --force"))


def with_a_past(app: Path) -> None:
    show("`list`, 1 app", skerry("list"))
    known = app.parent.with_name("clusters")
    for number in range(999):
        (twin := app.with_name(f"app{number}")).mkdir(0o700)
        shutil.copy(app / "record.json", twin)
        shutil.copy(known / app.name, known / twin.name)
    show("`list`, 1,000 apps", skerry("list"))
    with open(log := app / "logs/a.0.log", "w") as file:
        file.writelines(f"{number:0127}\n" * 1024 for number in range(8192))
    show("`logs --tail 10` of 1 GiB", skerry("logs app a.0 --tail 10"))
    show("`logs` of 1 GiB", skerry("logs app a.0"), floor=["cat", str(log)], rounds=3)
    shutil.rmtree(app.parent)
    shutil.rmtree(known)


def main() -> None:
    for name in "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED":
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SKERRY_HOME"] = f"{folder}/home"
        os.chdir(folder)
        print("| Command | ms | Floor, ms | Times the floor |\n|---|--:|--:|--:|")
        show("`import skerry`", [sys.executable, "-c", "import skerry"])
        show("`--help`", skerry("--help"))
        with_instances(1)
        with_a_past(Path(folder, "home/apps/app"))
        with_instances(1000)


if __name__ == "__main__":
    main()
