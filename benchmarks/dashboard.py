#!/usr/bin/env python3
"""Time a busy pool with and without an open dashboard.

    make bench-dashboard ARGS='[--rounds 50] [--workers 2]'

`skerry ui` runs on the pool's own machine, beside a viewer that asks for what the page does, as
often. Both share the pool's CPUs; a browser's drawing is not included. Each round times one second
with them and one with both suspended, in alternating order, since a machine's own speed drifts by
more than they cost. The supervisor's measuring, which is held to 0.5% of a CPU, goes on in both.
"""

import argparse
import contextlib
import http.client
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator

import skerry

NAME = "busy"
BATCH = 400


def view(url: str) -> None:
    """The page's three loops. It prints once all have been answered, and dies if one is not."""
    port, token = re.search(r":(\d+)/#token=(.+)", url).groups()
    answered = threading.Barrier(3, lambda: print(flush=True))

    def get(path: str):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(port))) as link:
            link.request("GET", f"/api/{path}", headers={"Authorization": f"Bearer {token}"})
            return json.load(link.getresponse())

    def status(after: object) -> object:
        if not get("status")["vitals"]:
            raise RuntimeError("the driver did not answer")
        samples = get(f"samples?after={after}")
        return samples[-1]["time"] if samples else after

    def poll(step: Callable[[object], object]) -> None:
        cursor = step(0)
        answered.wait()
        while True:
            time.sleep(1)
            cursor = step(cursor)

    threading.excepthook = lambda _: os._exit(1)
    for path in "events?", "logs?instance=driver&":
        step = lambda after, path=path: get(f"{path}after={after}")["next"]  # noqa: E731
        threading.Thread(target=poll, args=[step], daemon=True).start()
    poll(status)


@contextlib.contextmanager
def dashboard() -> Iterator[list[subprocess.Popen[str]]]:
    with contextlib.ExitStack() as stack:

        def start(*args: str) -> tuple[subprocess.Popen[str], str]:
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
            process = stack.enter_context(subprocess.Popen([sys.executable, *args], **pipes))
            stack.callback(process.kill)
            return process, process.stdout.readline().strip()

        server, url = start("-m", "skerry", "ui", NAME)
        viewer, _ = start(__file__, "--view", url)
        yield [server, viewer]
        if viewer.poll() is not None:
            sys.exit("the viewer failed, so this round measured nothing")


def spin(n: int) -> int:
    sum(range(40_000))
    return n


def submitting(pool: skerry.Pool) -> list[int]:
    """Tasks that do nothing, so that the driver, which answers the dashboard, is the limit."""
    return [future.result() for future in [pool.submit(abs, n) for n in range(BATCH)]]


def computing(pool: skerry.Pool) -> list[int]:
    """Tasks of about a millisecond, so that the CPUs are."""
    return list(pool.map(spin, range(BATCH)))


def rate(load: Callable[[skerry.Pool], list[int]], pool: skerry.Pool) -> float:
    began, done = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < 1:
        if load(pool) != list(range(BATCH)):
            sys.exit("wrong results")
        done += BATCH
    return done / seconds


def compare(load: Callable[[skerry.Pool], list[int]], options: argparse.Namespace) -> str:
    rates: dict[bool, list[float]] = {False: [], True: []}
    with skerry.Pool(options.workers, name=NAME, cluster="local") as pool, dashboard() as processes:
        rate(load, pool)
        for number in range(options.rounds):
            for watch in (False, True) if number % 2 else (True, False):
                for process in processes:
                    process.send_signal(signal.SIGCONT if watch else signal.SIGSTOP)
                rates[watch].append(rate(load, pool))
    costs = [1 - seen / alone for alone, seen in zip(*rates.values(), strict=True)]
    alone, seen = map(statistics.mean, rates.values())
    error = statistics.stdev(costs) / len(costs) ** 0.5
    return (
        f"| {load.__name__} | {alone:,.0f} | {seen:,.0f} | {1 - seen / alone:.1%} ± {error:.1%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--view", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.view:
        return view(options.view)
    print("| Load | Tasks a second, alone | Watched | Slower by, and its standard error |")
    print("|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as os.environ["SKERRY_HOME"]:
        for load in submitting, computing:
            print(compare(load, options), flush=True)


if __name__ == "__main__":
    main()
