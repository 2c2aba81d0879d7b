#!/usr/bin/env python3
"""Time `skerry map` beside xargs, GNU parallel and HyperQueue, and then on a million lines.

    make bench-batch ARGS='[--commands 10000] [--rounds 3]'

Run as root: it moves into PID and network namespaces of its own, with loopback only. All run the
same lines through a shell, two at a time, and every run is checked. Skerry and xargs are close, so
they get interleaved rounds, and the median is reported. The other two take long, and run once.
"""

import argparse
import contextlib
import io
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from systems import WORKERS, start_hyperqueue
from trials import clock, expect

MAP = [sys.executable, "-m", "skerry", "map", f"--workers={WORKERS}", "--cluster=local"]
MILLION = 1_000_000


def timed(*command: str) -> tuple[float, str]:
    began = clock()
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return clock() - began, done.stderr


def skerry(lines: list[str]) -> float:
    seconds, said = timed(*MAP, f"run-{os.urandom(4).hex()}", "jobs.txt")
    expect(said.splitlines()[-1:], [f"skerry: {len(lines):,} succeeded"])
    return seconds


def xargs(lines: list[str]) -> float:
    return timed("xargs", f"-P{WORKERS}", "-a", "jobs.txt", "-d", "\n", "-n1", "sh", "-c")[0]


def parallel(lines: list[str]) -> float:
    seconds, _ = timed("parallel", f"-j{WORKERS}", "--joblog", "joblog", "-a", "jobs.txt")
    expect([len(Path("joblog").read_text().splitlines())], [len(lines) + 1])
    return seconds


def hyperqueue(lines: list[str]) -> float:
    """Without the time to start its server and worker, or to build the job."""
    from hyperqueue import Job
    from hyperqueue.ffi.protocol import ResourceRequest

    share = ResourceRequest(cpus=max(len(os.sched_getaffinity(0)) // WORKERS, 1))
    job = Job()
    for line in lines:
        job.program(["sh", "-c", line], stdout=None, stderr=None, resources=share)
    with start_hyperqueue() as client, contextlib.redirect_stderr(io.StringIO()):  # its bar
        began = clock()
        expect([client.wait_for_jobs([client.submit(job)])], [True])
        return clock() - began


def compare(count: int, rounds: int) -> None:
    lines = [f"true {number}" for number in range(count)]
    Path("jobs.txt").write_text("\n".join(lines))
    close = [(skerry(lines), xargs(lines)) for _ in range(rounds)]
    ours, theirs = map(statistics.median, zip(*close, strict=True))
    times = {"skerry map": ours, "xargs -P": theirs}
    times |= {"parallel --joblog": parallel(lines), "HyperQueue": hyperqueue(lines)}
    print(f"{count:,} short commands: commands a second, and time over Skerry's")
    for name, seconds in times.items():
        print(f"  {name:20} {count / seconds:8,.0f} {seconds / ours:8.2f}", flush=True)


def million(*, done: int) -> None:
    """Stops it after 5,000 commands. The first `done` lines are put in its journal beforehand."""
    from skerry import clusters
    from skerry.batch.journal import Journal

    name = f"million-{done}"
    lines = [f": convert in/{number:07}.png out/{number:07}.jpg" for number in range(MILLION)]
    journal = Journal(clusters.resolve("local").site(name).store, os.getcwdb())
    for line in lines[:done]:
        journal.add(line.encode())
    journal.save()
    lines[done], lines[done + 5000] = "echo first", "echo enough"
    Path("million.txt").write_text("\n".join(lines))
    began = clock()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*MAP, name, "million.txt"], **pipes) as process:
        expect([process.stdout.readline()], [b"first\n"])
        seconds = clock() - began
        expect([process.stdout.readline()], [b"enough\n"])
        family = [process, *psutil.Process(process.pid).children(recursive=True)]
        driver, *others = (peak_mib(each.pid) for each in family)
        process.send_signal(signal.SIGINT)
    what = f"{done:,} done before"
    print(f"  {what:20} {seconds:8.2f} {driver:8.0f} {driver + sum(others):8.0f}", flush=True)


def peak_mib(pid: int) -> float:
    try:
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    except OSError, IndexError:  # a command, which has ended
        return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commands", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not shutil.which("parallel"):
        sys.exit("GNU parallel is not installed: try tools/install-packages parallel")
    if not args.isolated:
        isolate = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        shell = ["sh", "-c", 'ip link set lo up && "$@"', "sh"]
        os.execvp("unshare", [*isolate, *shell, sys.executable, *sys.argv, "--isolated"])
    for name in "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED":
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ |= {"SKERRY_HOME": folder, "PARALLEL_HOME": folder, "PARALLEL_SHELL": "/bin/sh"}
        compare(args.commands, args.rounds)
        print(f"{MILLION:,} lines: seconds to the first result; peak MiB in the driver, and in all")
        million(done=0)
        million(done=990_000)


if __name__ == "__main__":
    main()
