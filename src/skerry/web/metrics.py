"""An app's status in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from skerry.model.status import AppState, Status

_APP_STATES = *get_args(AppState.__value__), "unknown"
_STATES = "waiting starting ready unready unknown stopping stopped finished failed"
_HELP = {
    "driver_up": "1 if the app's driver answered.",
    "driver_starts_total": "Drivers that the app has had.",
    "app_state": "1 for the state that the app is in.",
    "upgrade_state": "1 for the state of the latest upgrade.",
    "role_desired_instances": "Instances that the role should have.",
    "role_instances": "Instances of the role in each state.",
    "role_requested_cpus": "CPUs that each instance asks for.",
    "role_requested_memory_bytes": "Memory that each instance asks for; 0 for no limit.",
    "role_requested_gpus": "GPUs that each instance asks for.",
    "instance_restarts_total": "Restarts of the instance in this run.",
    "instance_cpu_seconds_total": "CPU time of the instance's present container.",
    "instance_memory_bytes": "Resident memory of the instance's present container.",
    "tasks_finished_total": "Tasks that returned, raised or were cancelled.",
    "tasks_running": "Tasks that workers are running.",
    "tasks_waiting": "Tasks that have not begun.",
}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def render(status: Status) -> str:
    families: dict[str, list[str]] = {name: [] for name in _HELP}
    for name, labels, value in _samples(status):
        pairs = {"app": status.name, **labels}.items()
        text = ",".join(f'{key}="{str(label).translate(_ESCAPES)}"' for key, label in pairs)
        families[name].append(f"skerry_{name}{{{text}}} {value}\n")
    return "".join(
        f"# HELP skerry_{name} {_HELP[name]}\n"
        f"# TYPE skerry_{name} {'counter' if name.endswith('_total') else 'gauge'}\n"
        + "".join(lines)
        for name, lines in families.items()
        if lines
    )


def _samples(status: Status) -> Iterator[tuple[str, dict[str, object], float]]:
    vitals = status.vitals
    yield "driver_up", {}, int(status.driver is not None)
    if status.driver:
        yield "driver_starts_total", {}, status.driver.epoch
    for state in _APP_STATES:
        yield "app_state", {"state": state}, int(status.state == state)
    if status.upgrade:
        yield "upgrade_state", {"state": status.upgrade.state}, 1
    if vitals and vitals.tasks:
        yield "tasks_finished_total", {}, vitals.tasks.finished
        yield "tasks_running", {}, vitals.tasks.running
        yield "tasks_waiting", {}, vitals.tasks.waiting
    for name, role in status.roles.items():
        yield "role_desired_instances", {"role": name}, role.desired
        counts = Counter(instance.state for instance in role.instances)
        for state in _STATES.split():
            yield "role_instances", {"role": name, "state": state}, counts[state]
        if vitals and (request := vitals.requests.get(name)):
            yield "role_requested_cpus", {"role": name}, request.cpus
            yield "role_requested_memory_bytes", {"role": name}, request.memory_bytes
            yield "role_requested_gpus", {"role": name}, request.gpus
        for instance in role.instances:
            labels: dict[str, object] = {"role": name, "index": instance.index}
            yield "instance_restarts_total", labels, instance.restarts
            if vitals and (usage := vitals.usage.get(instance.container or "")):
                placed = labels | {"host": instance.host}
                yield "instance_cpu_seconds_total", placed, usage.cpu_seconds
                yield "instance_memory_bytes", placed, usage.memory_bytes
