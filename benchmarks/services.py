#!/usr/bin/env python3
"""Time Skerry's services beside supervisord, with default settings, through their commands.

    make bench-services ARGS='[--rounds 5]'

Both keep 100 instances of `sleep`. Rounds are interleaved, and the median is reported.
"""

import argparse
import contextlib
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from skerry.testing import Simulation

INSTANCES = 100
IDLE_SECONDS = 10
clock = time.perf_counter
MEASURES = {
    "start": "ms from the command until all instances are reported running",
    "restart": "ms from kill -9 of an instance until its program runs again",
    "status": "ms for the status command",
    "idle_cpu": "percent of a core, for the manager's own processes",
    "idle_memory": "MiB of proportional memory, for the manager's own processes",
}


def command(*args: str) -> str:
    program = Path(sys.executable).with_name(args[0])
    return subprocess.run([program, *args[1:]], capture_output=True, text=True).stdout


class Skerry:
    def start(self) -> None:
        roles = f"roles: {{sleeper: {{command: [sleep, 86400], instances: {INSTANCES}}}}}"
        Path("app.yaml").write_text(f"name: bench\n{roles}")
        command("skerry", "start", "app.yaml")

    def running(self) -> list[int]:
        status = command("skerry", "status", "bench")
        return list(map(int, re.findall(r" ready +\S+ +(\d+)", status)))

    def stop(self) -> None:
        command("skerry", "stop", "bench")


class Supervisord:
    def start(self) -> None:
        from supervisor.xmlrpc import SupervisorTransport, xmlrpclib

        socket = Path("socket").absolute()
        Path("supervisord.conf").write_text(
            f"[supervisord]\nchildlogdir={socket.parent}\n[unix_http_server]\nfile={socket}\n"
            f"[supervisorctl]\nserverurl=unix://{socket}\n[rpcinterface:supervisor]\n"
            "supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface\n"
            f"[program:sleeper]\ncommand=sleep 86400\nnumprocs={INSTANCES}\n"
            "process_name=%(process_num)d\n"
        )
        command("supervisord", "-c", "supervisord.conf")
        # Its command does not wait, so it is asked in the quickest way that it has.
        server = xmlrpclib.ServerProxy(
            "http://x", SupervisorTransport(serverurl=f"unix://{socket}")
        )
        while {each["statename"] for each in server.supervisor.getAllProcessInfo()} != {"RUNNING"}:
            time.sleep(0.02)

    def running(self) -> list[int]:
        status = command("supervisorctl", "-c", "supervisord.conf", "status")
        return list(map(int, re.findall(r"RUNNING +pid (\d+)", status)))

    def stop(self) -> None:
        command("supervisorctl", "-c", "supervisord.conf", "shutdown")


def timed(action: Callable[[], object]) -> float:
    began = clock()
    action()
    return (clock() - began) * 1e3


def marked(mark: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("SKERRY_HOME") == mark and process.pid != os.getpid():
                found.append(process)
    return found


def kill_and_wait(pid: int) -> None:
    parent, before = psutil.Process(pid).ppid(), set(psutil.pids())
    os.kill(pid, signal.SIGKILL)
    while True:
        for new in set(psutil.pids()) - before:
            with contextlib.suppress(psutil.Error):
                if (process := psutil.Process(new)).name() == "sleep" and process.ppid() == parent:
                    return
        time.sleep(0.001)


def cpu_seconds(processes: list[psutil.Process]) -> float:
    threads = (path for p in processes for path in Path(f"/proc/{p.pid}/task").iterdir())
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def trial(system: Skerry | Supervisord) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["SKERRY_HOME"] = folder
        try:
            figures = {"start": timed(system.start)}
            pids = system.running()
            if len(pids) != INSTANCES:
                raise AssertionError(f"{len(pids)} instances are running")
            figures["status"] = statistics.median(timed(system.running) for _ in range(7))
            own = [process for process in marked(folder) if process.pid not in pids]
            before = cpu_seconds(own)
            time.sleep(IDLE_SECONDS)
            figures["idle_cpu"] = (cpu_seconds(own) - before) / IDLE_SECONDS * 100
            figures["idle_memory"] = sum(p.memory_full_info().pss for p in own) / 2**20
            restarts = []
            for pid in pids[:5]:
                time.sleep(0.37)  # so that the kills fall at different points of a polling loop
                restarts.append(timed(lambda pid=pid: kill_and_wait(pid)))
            return figures | {"restart": statistics.median(restarts)}
        finally:
            system.stop()
            psutil.wait_procs(marked(folder), timeout=60)


def placing(instances: int) -> float:
    simulation = Simulation(f"local?hosts={instances // 10}&cpus=10", checked=False)
    role = {"command": "serve ${instance.data}", "instances": instances, "ports": ["main"]}
    began = time.process_time()
    simulation.start({"name": "bench", "roles": {"role": role}})
    simulation.run(9)
    took = time.process_time() - began
    if simulation.status().roles["role"].ready != instances:
        raise AssertionError("not all are ready")
    return took * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    for name in "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED", "SKERRY_CLUSTER":
        os.environ.pop(name, None)
    systems = Skerry(), Supervisord()
    results = [[trial(system) for system in systems] for _ in range(rounds)]
    for measure, meaning in MEASURES.items():
        print(f"{measure}: {meaning}")
        for system, trials in zip(systems, zip(*results, strict=True), strict=True):
            figure = statistics.median(each[measure] for each in trials)
            print(f"  {type(system).__name__.lower():16} {figure:>12,.2f}")
    print("placing: ms of CPU to bring instances to ready in simulation, at ten a host")
    sizes = 1000, 10_000
    for size, *times in zip(
        sizes, *(list(map(placing, sizes)) for _ in range(rounds)), strict=True
    ):
        print(f"  {size:<16,} {statistics.median(times):>12,.2f}")


if __name__ == "__main__":
    main()
