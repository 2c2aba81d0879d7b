"""A supervisor that is a child of the driver."""

import asyncio
import contextlib
import subprocess
from collections.abc import Callable

import msgspec

from skerry.clusters.local.spawn import MARK, Spawned
from skerry.model.exits import Cause, Exit, describe_status
from skerry.wire.messages import Invitation

_TAIL_BYTES = 4096
_EXIT_SECONDS = 10


class SupervisorProcess:
    def __init__(
        self, spawned: Spawned, invitation: Invitation, on_exit: Callable[[str, Exit], None]
    ) -> None:
        self.name = spawned.name
        self._on_exit = on_exit
        self._loop = asyncio.get_running_loop()
        self._ended = asyncio.Event()
        self._tail = b""
        if isinstance(spawned.outcome, OSError):
            exit = Exit(Cause.OWN_FAULT, f"could not be started: {spawned.outcome}")
            self._ended.set()
            self._loop.call_soon(on_exit, self.name, exit)
            return
        self._process: subprocess.Popen[bytes] = spawned.outcome
        assert self._process.stdin
        assert self._process.stdout
        with contextlib.suppress(BrokenPipeError), self._process.stdin as stdin:
            stdin.write(msgspec.json.encode(invitation) + b"\n")
        self._output = self._process.stdout
        self._loop.add_reader(self._output, self._read)

    def kill(self) -> None:
        if not self._ended.is_set():
            self._process.kill()

    async def close(self) -> None:
        if not self._ended.is_set():
            self._process.terminate()
        try:
            await asyncio.wait_for(self._ended.wait(), _EXIT_SECONDS)
        except TimeoutError:
            self.kill()
            await self._ended.wait()

    def _read(self) -> None:
        if data := self._output.read(1 << 16):
            self._tail = (self._tail + data)[-_TAIL_BYTES:]
            return
        self._loop.remove_reader(self._output)
        self._output.close()
        status = self._process.wait()
        if status != 0:
            from skerry.processes.trees import kill_marked

            kill_marked(MARK, self.name)
        self._ended.set()
        detail = f"lost its supervisor, which {describe_status(status)}"
        output = self._tail.decode(errors="replace")
        self._on_exit(self.name, Exit(Cause.HOST_LOST, detail, status, output))
