"""Starting children, and noticing when each has ended with everything that it started."""

import contextlib
import functools
import os
import resource
import signal
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

from skerry import processes
from skerry.evaluator.reactor import Reactor

if TYPE_CHECKING:
    from skerry.processes.trees import Families

MARK = "SKERRY_CONTAINER"
_FILE_LIMITS = resource.getrlimit(resource.RLIMIT_NOFILE)  # the user's, which children get
_RECHECK_SECONDS = 0.05
_UNKILLABLE_SECONDS = 5.0


class Process:
    """A child in a session of its own."""

    def __init__(self, pid: int, mark: str, pipes: Sequence[int], done: Callable[[], None]) -> None:
        self.pid, self.mark, self.pipes, self.done = pid, mark, pipes, done
        self.status: int | None = None
        self.ended_at = 0.0
        self.suspension: object | None = None  # a new one each time that a signal stops it
        self.on_suspended: Callable[[], None] = lambda: None
        # While it has a grace to end in: its descendants, which may outlast it until then.
        self.spared: set[int] | None = None

    def signal(self, number: int = signal.SIGKILL) -> None:
        if self.status is None:
            processes.send(os.kill, self.pid, number)


class Nursery:
    def __init__(self, reactor: Reactor) -> None:
        self.reactor = reactor
        self._processes: dict[int, Process] = {}
        self._asked: dict[Process, int] = {}  # to end, with a signal that is yet to be sent
        processes.keep_orphans()
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (_FILE_LIMITS[1],) * 2)
        reactor.on_signal(signal.SIGCHLD, self._reap)
        # Loaded once the first children are up, and before the first death has to wait for it.
        reactor.after(_RECHECK_SECONDS, lambda: self.families)

    @functools.cached_property
    def families(self) -> Families:
        from skerry.processes.trees import Families

        return Families()

    def fork(
        self, become: Callable[[str], NoReturn], done: Callable[[], None], *, streams: int
    ) -> Process:
        """The child calls `become` with its mark. With one stream, its two outputs share a pipe."""
        mark = os.urandom(8).hex()
        pipes: list[tuple[int, int]] = []
        try:
            for _ in range(streams):
                pipes.append(os.pipe())
            pid = self.reactor.fork()
        except OSError:
            for descriptor in (end for pipe in pipes for end in pipe):
                os.close(descriptor)
            raise
        if pid == 0:
            try:
                os.setsid()
                processes.die_with_parent()
                processes.keep_orphans()
                os.dup2(pipes[0][1], 1)
                os.dup2(pipes[-1][1], 2)
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                resource.setrlimit(resource.RLIMIT_NOFILE, _FILE_LIMITS)
                become(mark)
            except Exception as error:  # it must never go on as a second supervisor
                os.write(2, f"skerry: {error!r}\n".encode())
                os._exit(126)
        for readable, writable in pipes:
            os.close(writable)
            os.set_blocking(readable, False)
        process = self._processes[pid] = Process(pid, mark, [pipe[0] for pipe in pipes], done)
        return process

    def ask_to_end(self, process: Process, number: int) -> None:
        """Signal the whole tree, and let it outlive its root until `kill`."""
        if not self._asked:  # finding the trees takes as long for one as for a thousand
            self.reactor.after(0, self._signal_asked)
        self._asked.setdefault(process, number)

    def _signal_asked(self) -> None:
        self.families.refresh()
        asked, self._asked = self._asked, {}
        for process, number in asked.items():
            if process.status is None and process.spared is None:
                process.spared = {member.pid for member in self.families.of(process.pid)}
                for pid in process.pid, *process.spared - {process.pid}:
                    processes.send(os.kill, pid, number)

    def kill(self, process: Process) -> None:
        self._asked.pop(process, None)
        process.signal()
        if process.spared is not None:
            process.spared = None
            if process.status is not None and process.pid in self._processes:
                process.ended_at = time.monotonic()
                self._kill_group(process)
                self._reap()

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                if not (process := self._processes.get(ended[0])):
                    continue
                process.suspension = object() if os.WIFSTOPPED(ended[1]) else None
                if process.suspension:
                    process.on_suspended()
                elif not os.WIFCONTINUED(ended[1]):
                    process.status = os.waitstatus_to_exitcode(ended[1])
                    process.ended_at = time.monotonic()
                    if process.spared is None:
                        self._kill_group(process)
        if not (dead := [p for p in self._processes.values() if p.status is not None]):
            return
        # A living child keeps its own orphans, so any that have come to us belong to a dead one.
        strays = self.families.children() - self._processes.keys()
        lingering = {p: mine for p in dead if (mine := {s for s in strays if _spares(p, s)})}
        doomed = strays.difference(*lingering.values())
        for pid in doomed:
            processes.send(os.kill, pid)
        if doomed:
            self.reactor.after(_RECHECK_SECONDS, self._reap)
        for process in dead:
            stuck = time.monotonic() - process.ended_at > _UNKILLABLE_SECONDS
            if process not in lingering and (stuck or not doomed):
                if self._processes.pop(process.pid, None):
                    self._kill_group(process)
                    process.done()

    def _kill_group(self, process: Process) -> None:
        processes.send(os.killpg, process.pid)
        if not processes.KEEPS_ORPHANS:
            from skerry.processes.trees import kill_marked

            kill_marked(MARK, process.mark)


def _spares(process: Process, pid: int) -> bool:
    with contextlib.suppress(OSError):
        return process.spared is not None and (
            pid in process.spared or os.getsid(pid) == process.pid
        )
    return False


def execute(argv: Sequence[bytes], folder: bytes, env: dict[bytes, bytes], mark: str) -> NoReturn:
    """Become a program, in a forked child."""
    try:
        for number in signal.SIGPIPE, signal.SIGXFSZ:  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        os.chdir(folder)
        os.execvpe(argv[0], list(argv), env | {MARK.encode(): mark.encode()})
    except BaseException as error:
        what = (
            f"enter {os.fsdecode(folder)!r}"
            if not os.path.isdir(folder)
            else f"run {os.fsdecode(argv[0])!r}"
        )
        os.write(2, f"skerry: cannot {what}: {getattr(error, 'strerror', error)}\n".encode())
    finally:
        os._exit(127)
