"""Containers as tasks, and tasks' ends as exits."""

import os
import re
import shlex
from typing import TYPE_CHECKING, cast

from skerry.clusters.mesos.offers import Match, address_of
from skerry.model.exits import Cause, Exit, supervisor_exit

if TYPE_CHECKING:
    from skerry.mesos import SchedulerClient, TaskInfo, TaskStatus
    from skerry.mesos.messages import TaskReference

_ALIVE = {"TASK_STAGING", "TASK_STARTING", "TASK_RUNNING", "TASK_KILLING", "TASK_UNREACHABLE"}
_KILL_SECONDS = 1.0
_SPARE_SECONDS = 2.0  # for the supervisor to report, after its role's grace
_CRASHED = re.compile(r"terminated with signal (?!Killed|Terminated)")
_CAUSES = {
    "REASON_CONTAINER_LIMITATION_MEMORY": Cause.OUT_OF_MEMORY,
    "REASON_CONTAINER_LIMITATION_DISK": Cause.OWN_FAULT,
    "REASON_CONTAINER_LIMITATION": Cause.OWN_FAULT,
    "REASON_CONTAINER_LAUNCH_FAILED": Cause.OWN_FAULT,
    "REASON_EXECUTOR_REGISTRATION_TIMEOUT": Cause.OWN_FAULT,
    "REASON_CONTAINER_PREEMPTED": Cause.PREEMPTED,
    "REASON_AGENT_DRAINING": Cause.PREEMPTED,
    "REASON_MAX_COMPLETION_TIME_REACHED": Cause.EXPIRED,
    "REASON_INVALID_OFFERS": Cause.PREEMPTED,
    "REASON_MASTER_DISCONNECTED": Cause.PREEMPTED,
    "REASON_AGENT_DISCONNECTED": Cause.PREEMPTED,
    "REASON_AGENT_REMOVED": Cause.HOST_LOST,
    "REASON_AGENT_RESTARTED": Cause.HOST_LOST,
    "REASON_GC_ERROR": Cause.HOST_LOST,
    "REASON_RECONCILIATION": Cause.HOST_LOST,
    "TASK_DROPPED": Cause.OWN_FAULT,  # for any other reason, its agent refused it
    "TASK_ERROR": Cause.OWN_FAULT,
    "TASK_KILLED": Cause.PREEMPTED,
}


def new_id(match: Match) -> str:
    """It names its agent, without which Mesos cannot tell a lost task from an unreachable one."""
    return f"{match.ask.container}~{os.urandom(3).hex()}~{match.offer['agent_id']['value']}"


def reference(id: str) -> TaskReference:
    return {"task_id": {"value": id}, "agent_id": {"value": id.rpartition("~")[2]}}


def kill(client: SchedulerClient, id: str) -> None:
    """Without the agent, Mesos would call an unreachable task unknown, as if it had ended."""
    client.kill(**reference(id), kill_policy=_policy(_KILL_SECONDS))


def describe(match: Match, id: str, script: str) -> TaskInfo:
    address = shlex.quote(address_of(match.offer))
    variables = f"name={shlex.quote(id)}; export SKERRY_ADDRESS={address}"
    own = {
        "name": match.ask.container,
        "resources": match.resources,
        "command": {"value": f"{variables}\n{script}"},
    }
    # For an agent that is drained. Otherwise Mesos would allow three seconds.
    usual = {"kill_policy": _policy(match.ask.grace_seconds + _SPARE_SECONDS)}
    return cast("TaskInfo", usual | match.ask.managers.get("mesos", {}) | reference(id) | own)


def has_ended(status: TaskStatus) -> bool:
    return status["state"] not in _ALIVE


def status_code(status: TaskStatus) -> int | None:
    found = re.search(r"exited with status (\d+)", status.get("message", ""))
    return int(found[1]) if found else None


def exit_of(status: TaskStatus, output: str) -> Exit:
    state, message = status["state"], status.get("message", "").strip()
    cause = _CAUSES.get(status.get("reason", "")) or _CAUSES.get(state)
    if (state == "TASK_KILLED" and status.get("healthy") is False) or (
        cause is None and _CRASHED.search(message)
    ):
        cause = Cause.OWN_FAULT
    if cause is None and (code := status_code(status)) is not None:
        return supervisor_exit(code, output)
    cause = cause or Cause.HOST_LOST
    summary = message.splitlines()[0] if message else status.get("reason", "no reason was given")
    return Exit(cause, f"ended as {state}: {summary}", output=output * cause.is_failure)


def _policy(grace_seconds: float) -> dict[str, object]:
    return {"grace_period": {"nanoseconds": round(grace_seconds * 1e9)}}
