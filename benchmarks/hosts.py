#!/usr/bin/env python3
"""Time pools whose two workers are on another host: a network namespace at the end of a link.

    make bench-hosts ARGS='[--peers ray] [--measures round_trip,submit_late] [--rounds 3]'

Skerry and Dask use TLS; Ray is left unencrypted. The link is a veth pair, or for the `late`
measures two TUN devices, between which a process holds each packet for half a millisecond.
"""

import contextlib
import fcntl
import os
import select
import struct
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NoReturn

import pools
import systems
import trials
from systems import WORKERS, System
from trials import Measure, clock, expect

NEAR, FAR = "10.77.0.1", "10.77.0.2"
THERE = ["ip", "netns", "exec", "far"]
_ONE_WAY_SECONDS = 0.0005
_TUNSETIFF, _BARE_TUN = 0x400454CA, 0x1001


def shell(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)


def tun(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _BARE_TUN))
    return device


def delay(*ends: int) -> NoReturn:
    held: deque[tuple[float, int, bytes]] = deque()
    while True:
        for end in select.select(ends, [], [], max(held[0][0] - clock(), 0) if held else None)[0]:
            held.append((clock() + _ONE_WAY_SECONDS, sum(ends) - end, os.read(end, 1 << 16)))
        while held and held[0][0] <= clock():
            with contextlib.suppress(OSError):  # that end is not up yet
                os.write(*held.popleft()[1:])


def link(*, late: bool) -> None:
    """All of it ends with the trial's own namespaces."""
    shell("mkdir -p /run/netns; mount -t tmpfs tmpfs /run/netns; ip netns add far")
    if late:
        ends = tun("here"), tun("there")
        if not os.fork():
            delay(*ends)
    else:
        shell("ip link add here type veth peer name there")
    shell("ip link set there netns far")
    for ip, device, address in ("ip", "here", NEAR), ("ip -n far", "there", FAR):
        shell(f"{ip} addr add {address}/24 dev {device}; {ip} link set {device} mtu 9000 up")
    shell("ip -n far link set lo up")


def far_skerry() -> contextlib.AbstractContextManager[System]:
    """The local cluster's virtual hosts, with their supervisors moved to the other namespace."""
    from skerry.clusters.local import allocator

    (python := Path("python")).write_text(
        f'#!/bin/sh\nexec {" ".join(THERE)} {sys.executable} "$@"'
    )
    python.chmod(0o755)
    allocator.LOOPBACK, sys.executable = NEAR, str(python.absolute())
    return systems.start_skerry(cluster="local?hosts=1")


@contextlib.contextmanager
def far_distributed() -> Iterator[System]:
    import ssl

    import distributed

    from skerry.wire import tls

    ssl.SSLContext.sslsocket_class = tls.Socket  # or its scheduler loses links that are healthy
    with systems.start_distributed(0, host=NEAR, security=True) as system:
        client = distributed.get_client()
        Path("cert").write_text(client.security.tls_worker_cert)
        Path("key").write_text(client.security.tls_worker_key)
        options = f"--nworkers {WORKERS} --nthreads 1 --host {FAR} --no-dashboard"
        options += " --tls-ca-file cert --tls-cert cert --tls-key key"
        subprocess.Popen([*THERE, "dask", "worker", client.scheduler.address, *options.split()])
        yield system


@contextlib.contextmanager
def far_ray() -> Iterator[System]:
    import ray

    with systems.start_ray(0, NEAR) as system:
        head = ray.get_runtime_context().gcs_address
        options = f"--address {head} --num-cpus {WORKERS} --node-ip-address {FAR}"
        subprocess.run([*THERE, "ray", "start", *options.split()], check=True)
        yield system


def network() -> str:
    import os

    return os.readlink("/proc/self/ns/net")


def of(title: str, measure: Callable[[System], float], *, late: bool = False) -> Measure:
    def run(name: str) -> float:
        link(late=late)
        os.environ["PYTHONPATH"] = os.path.dirname(pools.__file__)
        with globals()[f"far_{name}"]() as system:
            pools.warm(system, WORKERS)
            expect([system.call(network) == network()], [False])
            return measure(system)

    return Measure(title, run, ["ray", "distributed"], "a second" in title)


MEASURES = {
    "round_trip": of("One empty task, µs", pools.round_trip),
    "submit": of("Empty tasks a second", pools.empty),
    "round_trip_late": of("One empty task, 1 ms of delay, µs", pools.round_trip, late=True),
    "submit_late": of("Empty tasks a second, 1 ms of delay", pools.empty, late=True),
}
for label in "1MiB", "64MiB", "1GiB":
    measure = partial(pools.carry, kind="numpy", size=pools.SIZES[label])
    MEASURES[f"numpy_{label}"] = of(f"{label} of numpy there and back, ms", measure)

if __name__ == "__main__":
    trials.main(MEASURES)
