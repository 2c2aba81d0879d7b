"""An app's control process. Pools and services are built on the names exported here."""

from skerry.driver import events
from skerry.driver.driver import Driver, run
from skerry.driver.engine import Charter, Engine
from skerry.driver.handles import Context, Evaluator, Request
from skerry.driver.jobs import Call, Job
from skerry.driver.queue import TaskQueue
from skerry.driver.tasks import Task

__all__ = [
    "Call",
    "Charter",
    "Context",
    "Driver",
    "Engine",
    "Evaluator",
    "Job",
    "Request",
    "Task",
    "TaskQueue",
    "events",
    "run",
]
