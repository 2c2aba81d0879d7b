"""An app's control process. Pools and services are built on the names exported here."""

from typing import TYPE_CHECKING

from skerry.model import lazy

if TYPE_CHECKING:
    from skerry.driver import events as events
    from skerry.driver.contexts import Context as Context
    from skerry.driver.driver import Driver as Driver
    from skerry.driver.engine import Charter as Charter
    from skerry.driver.engine import Engine as Engine
    from skerry.driver.handles import Evaluator as Evaluator
    from skerry.driver.handles import Request as Request
    from skerry.driver.handles import card_of as card_of
    from skerry.driver.jobs import Call as Call
    from skerry.driver.jobs import Job as Job
    from skerry.driver.queue import TaskQueue as TaskQueue
    from skerry.driver.tasks import Task as Task

lazy.export(
    __name__,
    {
        "events": "events",
        "driver": "Driver",
        "engine": "Charter Engine",
        "contexts": "Context",
        "handles": "Evaluator Request card_of",
        "jobs": "Call Job",
        "queue": "TaskQueue",
        "tasks": "Task",
    },
)
