"""A supervisor on this machine: the driver's child, or one that an earlier driver left."""

import abc
import asyncio
import contextlib
import signal
import subprocess
from collections.abc import Callable

import msgspec

from skerry.clusters.local.spawn import MARK, Spawned
from skerry.model.exits import Cause, Exit, describe_status
from skerry.wire.messages import Invitation

_TAIL_BYTES = 4096
_EXIT_SECONDS = 10
_POLL_SECONDS = 0.1

OnExit = Callable[[str, Exit], None]


class SupervisorProcess(abc.ABC):
    pid = 0

    def __init__(self, name: str, on_exit: OnExit) -> None:
        self.name, self._on_exit = name, on_exit
        self._loop = asyncio.get_running_loop()
        self._ended = asyncio.Event()

    @abc.abstractmethod
    def signal(self, number: int) -> None: ...

    async def close(self) -> None:
        self.signal(signal.SIGTERM)
        try:
            await asyncio.wait_for(self._ended.wait(), _EXIT_SECONDS)
        except TimeoutError:
            self.signal(signal.SIGKILL)
            await self._ended.wait()

    def _finish(self, exit: Exit) -> None:
        if self.pid and exit.status != 0:  # so it has not cleared up after its children
            from skerry.processes.trees import kill_marked

            kill_marked(MARK, self.name)
        self._ended.set()
        self._on_exit(self.name, exit)


class Started(SupervisorProcess):
    def __init__(self, spawned: Spawned, invitation: Invitation, on_exit: OnExit) -> None:
        super().__init__(spawned.name, on_exit)
        self._tail = b""
        if isinstance(spawned.outcome, OSError):
            exit = Exit(Cause.OWN_FAULT, f"could not be started: {spawned.outcome}")
            self._loop.call_soon(self._finish, exit)
            return
        self._process: subprocess.Popen[bytes] = spawned.outcome
        self.pid = self._process.pid
        assert self._process.stdin
        assert self._process.stdout
        with contextlib.suppress(BrokenPipeError), self._process.stdin as stdin:
            stdin.write(msgspec.json.encode(invitation) + b"\n")
        self._output = self._process.stdout
        self._loop.add_reader(self._output, self._read)

    def signal(self, number: int) -> None:
        if self.pid:
            self._process.send_signal(number)

    def _read(self) -> None:
        if data := self._output.read(1 << 16):
            self._tail = (self._tail + data)[-_TAIL_BYTES:]
            return
        self._loop.remove_reader(self._output)
        self._output.close()
        status = self._process.wait()
        detail = f"lost its supervisor, which {describe_status(status)}"
        cause = Cause.OWN_FAULT if status > 0 else Cause.HOST_LOST
        self._finish(Exit(cause, detail, status, self._tail.decode(errors="replace")))


class Adopted(SupervisorProcess):
    def __init__(self, name: str, pid: int, on_exit: OnExit) -> None:
        import psutil

        super().__init__(name, on_exit)
        self.pid, self._process = pid, None
        with contextlib.suppress(psutil.Error):
            if name in (process := psutil.Process(pid)).cmdline():  # or the number is another's now
                self._process = process
        self._loop.call_soon(self._poll)

    def signal(self, number: int) -> None:
        import psutil

        with contextlib.suppress(psutil.Error):
            if self._process:
                self._process.send_signal(number)

    def _poll(self) -> None:
        from skerry.processes.trees import is_running

        if self._process and is_running(self._process):
            self._loop.call_later(_POLL_SECONDS, self._poll)
        else:
            self._finish(Exit(Cause.HOST_LOST, "lost its supervisor"))
