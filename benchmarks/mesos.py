#!/usr/bin/env python3
"""Compare Mesos clients against one scripted master: updates a second, and offer to launch.

    make bench-mesos ARGS='[--rounds 5] [--seconds 2] [--soak 1000000]'

The master runs here and takes every measurement; each client runs in a process of its own. An
update counts when it is acknowledged, and a launch when its ACCEPT has arrived. Rounds are
interleaved and the median is reported. Skerry's driver is then given `--soak` updates, and its
resident memory is read after each tenth.
"""

import argparse
import asyncio
import json
import logging
import os
import statistics
import subprocess
import sys
import time

import httptools
import psutil

OFFERS, BATCH, UNACKNOWLEDGED, WARM_UP = 300, 100, 1000, 200
AGENT = {"value": "0c2a9544-9d08-4837-b796-fb7c8a564ddb-S0"}
FRAMEWORK = {"value": "0c2a9544-9d08-4837-b796-fb7c8a564ddb-0000"}
RESOURCES = [
    {"name": name, "type": "SCALAR", "scalar": {"value": 8.0}, "allocation_info": {"role": "*"}}
    for name in ("cpus", "mem", "disk")
]
STATUS = {
    "task_id": {"value": "task-%09d"},
    "state": "TASK_RUNNING",
    "source": "SOURCE_EXECUTOR",
    "agent_id": AGENT,
    "executor_id": {"value": "executor"},
    "timestamp": 1798898513.049152,
    "uuid": "PNe5Kl3+QVVEi17ELA1MoA==",
    "container_status": {"network_infos": [{"ip_addresses": [{"ip_address": "127.0.0.1"}]}]},
}
clock = time.perf_counter


def task_for(offer: dict) -> dict:
    place = {"agent_id": offer["agent_id"], "resources": offer["resources"]}
    return {"name": "task", "task_id": offer["id"], "command": {"value": "true"}, **place}


def skerry_driver(address: str) -> None:
    from skerry import mesos

    class Scheduler(mesos.Scheduler):
        def resourceOffers(self, driver, offers):
            for offer in offers:
                driver.launchTasks(offer["id"], [task_for(offer)])

    mesos.MesosSchedulerDriver(Scheduler(), {"name": "bench"}, address).run()


def skerry_client(address: str) -> None:
    from skerry import mesos

    async def serve() -> None:
        async with mesos.SchedulerClient({"name": "bench"}, address) as client:
            async for event in client:
                if event["type"] == "UPDATE":
                    client.acknowledge(event["update"]["status"])
                elif event["type"] == "OFFERS":
                    for offer in event["offers"]["offers"]:
                        client.launch(offer["id"], [task_for(offer)])

    asyncio.run(serve())


def peer(package: str, address: str) -> None:
    """The two have one interface, and both acknowledge updates themselves."""

    def on_offers(offers):
        for offer in offers:
            offer.accept([task_for(offer.get_offer())])

    logging.disable(logging.WARNING)
    client = __import__(f"{package}.client").client.MesosClient([f"http://{address}"])
    client.on("OFFERS", on_offers)
    client.register()


CLIENTS = {
    "skerry driver": skerry_driver,
    "skerry asyncio": skerry_client,
    "avmesos": lambda address: peer("avmesos", address),
    "mesoshttp": lambda address: peer("mesoshttp", address),
}


def chunk(kind: str, **payload: object) -> bytes:
    """An event as Mesos frames it: one record in one chunk."""
    data = json.dumps({"type": kind, kind.lower(): payload}, separators=(",", ":")).encode()
    size = len(data % 0 if kind == "UPDATE" else data)  # once its number is filled in
    return b"%x\r\n%d\n%b\r\n" % (len(str(size)) + 1 + size, size, data)


HEARTBEAT = chunk("HEARTBEAT")


class Link(asyncio.Protocol):
    """It answers without parsing JSON, so as to leave the machine to the client."""

    def __init__(self, master: Master) -> None:
        self.master, self.parser = master, httptools.HttpRequestParser(self)
        self.body, self.unanswered = b"", 0

    def connection_made(self, transport) -> None:
        self.transport = transport

    def on_body(self, data: bytes) -> None:
        self.body += data

    def on_message_complete(self) -> None:
        body, self.body = self.body, b""
        if b'"ACKNOWLEDGE"' in body:
            self.master.acknowledged += 1
        elif b'"ACCEPT"' in body:
            self.master.launches.append(clock())
        elif b'"SUBSCRIBE"' in body:
            return self.master.subscribe(self.transport)
        self.unanswered += 1

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)
        self.transport.write(
            b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n" * self.unanswered
        )
        self.unanswered = 0
        self.master.heard.set()


class Master:
    def __init__(self) -> None:
        self.heard, self.stream = asyncio.Event(), None
        self.updated, self.acknowledged, self.launches = 0, 0, []

    def subscribe(self, stream) -> None:
        self.stream = stream
        stream.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nMesos-Stream-Id: 1\r\n\r\n")
        stream.write(chunk("SUBSCRIBED", framework_id=FRAMEWORK, heartbeat_interval_seconds=15))

    def send(self, *events: bytes) -> None:
        """The peers see an event only once the next begins, so a heartbeat always follows."""
        self.stream.write(b"".join([*events, HEARTBEAT]))

    async def hear(self) -> None:
        self.heard.clear()
        async with asyncio.timeout(30):
            await self.heard.wait()

    async def time_launches(self, count: int) -> list[float]:
        seconds = []
        for number in range(count):
            own = {"id": {"value": f"offer-{number}"}, "framework_id": FRAMEWORK, "agent_id": AGENT}
            offer = chunk("OFFERS", offers=[{**own, "hostname": "a", "resources": RESOURCES}])
            await asyncio.sleep(0.002)  # so that each offer finds the client idle
            offered = clock()
            self.send(offer)
            while not self.launches:
                await self.hear()
            seconds.append(self.launches.pop() - offered)
        return seconds

    async def update(self, count: int = sys.maxsize, seconds: float = float("inf")) -> float:
        """Sends updates until either limit, and gives how many were acknowledged a second."""
        began, first, update = clock(), self.updated, chunk("UPDATE", status=STATUS)
        while self.updated < first + count and clock() - began < seconds:
            self.send(*[update % (self.updated + number) for number in range(BATCH)])
            self.updated += BATCH
            while self.updated - self.acknowledged >= UNACKNOWLEDGED:
                await self.hear()
        while self.acknowledged < self.updated:
            await self.hear()
        return (self.updated - first) / (clock() - began)


async def trial(name: str, measure) -> tuple[float, ...]:
    master, loop = Master(), asyncio.get_running_loop()
    async with await loop.create_server(lambda: Link(master), "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with subprocess.Popen([sys.executable, __file__, "--client", name, address]) as client:
            try:
                await master.hear()
                await master.update(WARM_UP)
                await master.time_launches(20)
                return await measure(master, psutil.Process(client.pid))
            finally:
                client.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--soak", type=int, default=1_000_000)
    parser.add_argument("--client", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.client:
        return CLIENTS[options.client[0]](options.client[1])
    for name in "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED":
        os.environ.pop(name, None)

    async def speeds(master: Master, _: psutil.Process) -> tuple[float, ...]:
        cuts = statistics.quantiles(await master.time_launches(OFFERS), n=100)
        return await master.update(seconds=options.seconds), cuts[49] * 1e3, cuts[98] * 1e3

    async def sizes(master: Master, client: psutil.Process) -> tuple[float, ...]:
        found = []
        for _ in range(10):
            await master.update(options.soak // 10)
            found.append(client.memory_info().rss / 2**20)
        return tuple(found)

    rounds = [{n: asyncio.run(trial(n, speeds)) for n in CLIENTS} for _ in range(options.rounds)]
    table = {
        name: [statistics.median(each[name][column] for each in rounds) for column in range(3)]
        for name in CLIENTS
    }
    print(f"{'':16}{'updates/s':>10}{'offer to launch: median':>26}{'99th':>9}")
    for name, (rate, median, tail) in table.items():
        print(f"{name:16}{rate:10,.0f}{median:23.3f} ms{tail:6.2f} ms")
    ours, peers = table["skerry driver"], [table["avmesos"], table["mesoshttp"]]
    ratios = ours[0] / max(each[0] for each in peers), min(each[1] for each in peers) / ours[1]
    print("the driver beside the best peer: updates {:.1f}x, launches {:.1f}x".format(*ratios))
    memory = " ".join(f"{size:.1f}" for size in asyncio.run(trial("skerry driver", sizes)))
    print(f"resident MiB over {options.soak:,} updates: {memory}")


if __name__ == "__main__":
    main()
