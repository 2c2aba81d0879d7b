import asyncio
import gc
import os

import msgspec
from prometheus_client.parser import text_string_to_metric_families
from support import SLEEPER, app_of, echo, hold, holders, until, wait_until

import skerry
from skerry.evaluator.meter import Meter
from skerry.model.status import InstanceStatus, RoleStatus, Tasks, Usage, Vitals
from skerry.web import metrics
from skerry.wire import messages

# Its child does the work, as a shell's would.
BUSY = "python -c 'hoard = b\"x\" * (64 << 20)\nwhile True: pass'; true"


def parse(text):
    families = text_string_to_metric_families(text)
    return [sample for family in families for sample in family.samples]


def test_usage_covers_descendants_and_is_set_beside_the_request(output_of):
    app = skerry.start(app_of(busy={"command": BUSY, "memory": "256MiB"}, idle=SLEEPER))
    assert app.status().vitals is None

    def measured():
        status = app.status(vitals=True)
        found = [status.vitals.usage.get(r.instances[0].container) for r in status.roles.values()]
        return all(found) and found[0].memory_bytes > 64 << 20 and found[0].cpus and found

    busy, idle = wait_until(measured)
    assert busy.cpu_seconds > idle.cpu_seconds
    assert idle.memory_bytes < 32 << 20
    samples = parse(output_of("", "-m", "skerry", "metrics", "app"))
    values = {s.name: s.value for s in samples if s.labels.get("role", "busy") == "busy"}
    assert values["skerry_role_requested_memory_bytes"] == 256 << 20
    assert values["skerry_instance_memory_bytes"] > 64 << 20
    assert values["skerry_driver_up"] == 1
    app.stop()
    assert 'skerry_driver_up{app="app"} 0\n' in metrics.render(app.status(vitals=True))


def test_tasks_are_counted_even_after_their_evaluator_is_forgotten(tmp_path):
    gate = tmp_path / "gate"

    async def main(driver):
        [first] = await driver.request()
        await asyncio.gather(*(first.run(echo, n) for n in range(3)))
        await first.close()
        del first
        await asyncio.sleep(0)
        gc.collect()
        [second] = await driver.request()
        tasks = second.run(hold, gate), second.run(echo, 1), second.run(echo, 2)
        await until(lambda: os.path.exists(gate))
        await asyncio.gather(*tasks)

    app = skerry.submit(main, name="job")
    holders(gate)
    assert app.status(vitals=True).vitals.tasks == Tasks(finished=3, running=1, waiting=2)
    gate.touch()
    app.result()


def test_a_supervisor_stops_measuring_when_nobody_asks_again():
    class Idle:
        def __init__(self):
            self.reactor = self.families = self

        def after(self, seconds, *call):
            timers.append(call)

        def refresh(self):
            pass

    def ring():
        function, *args = timers.pop()
        function(*args)

    timers, sent = [], []
    meter = Meter({}, Idle(), sent.append)
    meter.watch(3600)
    ring()
    meter.watch(-1)
    ring()
    assert (sent, timers) == ([messages.Heartbeat({})], [])

    meter.watch(-1)
    meter.watch(3600)  # after a lapse, it does not wait for the last round's slow timer
    ring()
    timers.pop()
    ring()
    assert (len(sent), timers) == (2, [])


def test_the_request_to_measure_is_a_harmless_recall_to_an_older_supervisor():
    class Recall(messages.Tagged, frozen=True):
        container: str
        ticket: int

    sent = msgspec.msgpack.encode(messages.Recall("", 0, measure_seconds=10))
    assert msgspec.msgpack.decode(sent, type=Recall) == Recall("", 0)


def test_any_host_name_survives_as_a_label():
    host = 'a"b\\c\nd} 1'
    role = RoleStatus(1, 1, True, [InstanceStatus(0, "ready", host, container="c")])
    vitals = Vitals(0, usage={"c": Usage(0.5, 2.0, 100)})
    text = metrics.render(skerry.Status("app", "running", roles={"web": role}, vitals=vitals))
    assert {sample.labels.get("host") for sample in parse(text)} == {None, host}
