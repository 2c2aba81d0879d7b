"""The executor driver, under the names that Mesos gives its callbacks and calls."""

import base64

from skerry.mesos.driver import Driver, Status, check_bytes
from skerry.mesos.errors import Unreachable
from skerry.mesos.events import ExecutorEvent
from skerry.mesos.executor_client import ExecutorClient, check_status
from skerry.mesos.messages import AgentInfo, ExecutorInfo, FrameworkInfo, Id, TaskInfo, TaskStatus


class Executor:
    """Callbacks run one at a time on the driver's thread, so give long work a thread of its own."""

    def registered(
        self,
        driver: MesosExecutorDriver,
        executorInfo: ExecutorInfo,
        frameworkInfo: FrameworkInfo,
        slaveInfo: AgentInfo,
    ) -> None:
        """The first subscription."""

    def reregistered(self, driver: MesosExecutorDriver, slaveInfo: AgentInfo) -> None:
        """The agent is back, and has been sent the updates that it missed."""

    def disconnected(self, driver: MesosExecutorDriver) -> None:
        """Either `reregistered` or `shutdown` follows."""

    def launchTask(self, driver: MesosExecutorDriver, task: TaskInfo) -> None:
        """The task holds its resources until a terminal update is sent."""

    def launchTaskGroup(self, driver: MesosExecutorDriver, tasks: list[TaskInfo]) -> None:
        """Unless it is overridden, this launches each task by itself."""
        for task in tasks:
            self.launchTask(driver, task)

    def killTask(self, driver: MesosExecutorDriver, taskId: Id) -> None:
        """End the task, and then send a terminal update."""

    def frameworkMessage(self, driver: MesosExecutorDriver, data: bytes) -> None:
        """The scheduler has sent this."""

    def shutdown(self, driver: MesosExecutorDriver) -> None:
        """End every task and send its update. The driver ends when this returns."""

    def error(self, driver: MesosExecutorDriver, message: str) -> None:
        """The driver has been aborted, and `driver.failure` is the exception."""


class MesosExecutorDriver(Driver[ExecutorClient]):
    """Every method may be called from any thread, and only `join` and `run` wait."""

    def __init__(self, executor: Executor) -> None:
        super().__init__()
        self._executor = executor
        self._was_registered = False

    def stop(self) -> Status:
        """`join` then returns once the agent has acknowledged every update."""
        return self._stop()

    def sendStatusUpdate(self, status: TaskStatus) -> Status:
        check_status(status)
        return self._call(ExecutorClient.update, status)

    def sendFrameworkMessage(self, data: bytes) -> Status:
        return self._call(ExecutorClient.message, check_bytes(data))

    def _make_client(self) -> ExecutorClient:
        return ExecutorClient()

    def _dispatch(self, event: ExecutorEvent) -> None:
        executor = self._executor
        match event["type"]:
            case "LAUNCH":
                executor.launchTask(self, event["launch"]["task"])
            case "LAUNCH_GROUP":
                executor.launchTaskGroup(self, event["launch_group"]["task_group"]["tasks"])
            case "KILL":
                executor.killTask(self, event["kill"]["task_id"])
            case "MESSAGE":
                executor.frameworkMessage(self, base64.b64decode(event["message"]["data"]))
            case "SUBSCRIBED" if self._was_registered:
                executor.reregistered(self, event["subscribed"]["agent_info"])
            case "SUBSCRIBED":
                self._was_registered, given = True, event["subscribed"]
                own, framework = given["executor_info"], given["framework_info"]
                executor.registered(self, own, framework, given["agent_info"])
            case "DISCONNECTED":
                executor.disconnected(self)
            case "SHUTDOWN":
                executor.shutdown(self)
                self._stop()

    def _on_error(self, message: str) -> None:
        if self._was_registered and isinstance(self.failure, Unreachable):
            self._executor.shutdown(self)  # with the agent gone, nothing else will end the tasks
        else:
            self._executor.error(self, message)
