"""Running trials in isolation, and showing them as the rows of docs/performance.md.

Every trial is a fresh process in its own PID and network namespaces, with no route out, so no peer
can reach out or leave a process behind. That needs root.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

clock = time.perf_counter
HEADER = "| Measure | Skerry | Lead | Peers |\n|---|--:|--:|---|"
_PATIENCE_SECONDS = 150
_CONTENDER = 1.5  # a peer that is further than this behind the best peer is run only once
_NAMES = {"concurrent": "Executor", "distributed": "Dask", "ray": "Ray", "parsl": "Parsl"}


class Measure(NamedTuple):
    title: str  # with its unit
    run: Callable[[str], float]  # given a system's name, in the trial's process
    peers: Sequence[str]
    more_is_better: bool = False
    python: Sequence[str] = (sys.executable,)


def repeat(seconds: float, step: Callable[[], object], least: int = 3) -> float:
    """Median duration of `step`, repeated for about this long."""
    times, end = [], clock() + seconds
    while clock() < end or len(times) < least:
        began = clock()
        step()
        times.append(clock() - began)
    return statistics.median(times)


def rate(batch: Callable[[int], object]) -> float:
    """Items a second, on the first doubling batch that takes a second."""
    count = 500
    while True:
        began = clock()
        batch(count)
        if (took := clock() - began) > 1:
            return count / took
        count *= 2


def expect(got: Iterable[Any], wanted: Iterable[Any]) -> None:
    if list(got) != list(wanted):
        raise AssertionError("wrong results")


def isolated_trial(name: str, measure: str, program: list[str]) -> float | None:
    isolate = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c"]
    script = 'ip link set lo up && YARDSTICK_LAUNCHED=$(date +%s.%N) "$@"'
    me = [*program, "--trial", name, measure]
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w+") as log:
        env = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONDONTWRITEBYTECODE": "",  # or start-up times would count compiling
            "PYTHONUNBUFFERED": "",
            "RAY_USAGE_STATS_ENABLED": "0",
            "SKERRY_HOME": f"{folder}/skerry",
        }
        child = subprocess.Popen(
            [*isolate, script, "sh", *me], cwd=folder, env=env, stdout=log, stderr=log
        )
        try:
            child.wait(_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            child.send_signal(signal.SIGKILL)
            child.wait()
        if (figure := Path(folder, "figure")).exists():
            return float(figure.read_text())
        log.seek(0)
        print(f"{name} failed {measure}: {log.read()[-600:]}", file=sys.stderr)
        return None


def compare(key: str, measure: Measure, systems: list[str], rounds: int) -> dict[str, float]:
    """Each system's median over interleaved rounds. One that fails is left out."""
    program = [*measure.python, os.path.abspath(sys.argv[0])]
    figures: dict[str, list[float]] = {name: [] for name in systems}
    for _ in range(rounds):
        for name in filter(figures.__contains__, systems):
            if (figure := isolated_trial(name, key, program)) is None:
                del figures[name]
            else:
                figures[name].append(figure)
        medians = {name: statistics.median(each) for name, each in figures.items()}
        costs = {n: _cost(measure, m) for n, m in medians.items() if n != "skerry"}
        limit = _CONTENDER * min(costs.values(), default=0)
        systems = [name for name in systems if costs.get(name, 0) <= limit]
    return medians


def _cost(measure: Measure, figure: float) -> float:
    return 1 / figure if measure.more_is_better else figure


def rounded(figure: float) -> str:
    short = float(f"{figure:.3g}")
    return f"{short:,.0f}" if short >= 100 else f"{short:g}"


def row(measure: Measure, figures: dict[str, float]) -> str:
    """The title, Skerry's figure, how many times better it is than the best peer's, and those."""
    ours = figures.pop("skerry")
    ranked = sorted(figures.items(), key=lambda peer: _cost(measure, peer[1]))
    lead = f"{_cost(measure, ranked[0][1]) / _cost(measure, ours):.2f}" if ranked else ""
    peers = "; ".join(f"{_NAMES.get(name, name)} {rounded(figure)}" for name, figure in ranked)
    return f"| {measure.title} | {rounded(ours)} | {lead} | {peers} |"


def main(measures: dict[str, Measure]) -> None:
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("--measures", default=",".join(measures), help="by default %(default)s")
    parser.add_argument("--peers", help="by default, all that can do the work")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--trial", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.trial:
        name, key = args.trial
        Path("figure").write_text(str(measures[key].run(name)))
        return
    print(HEADER)
    for key in args.measures.split(","):
        peers = [p for p in measures[key].peers if args.peers is None or p in args.peers.split(",")]
        figures = compare(key, measures[key], ["skerry", *peers], args.rounds)
        if "skerry" not in figures:
            sys.exit(f"Skerry failed {key}")
        print(row(measures[key], figures), flush=True)
