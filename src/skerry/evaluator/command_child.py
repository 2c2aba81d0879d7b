"""An unmodified program, with its sandbox, its log and its probes."""

import contextlib
import os
import shutil
import signal
import time
from collections.abc import Callable
from typing import NoReturn

from msgspec.structs import replace

from skerry.evaluator.child import Child
from skerry.evaluator.nursery import Nursery, execute
from skerry.evaluator.probes import Prober
from skerry.evaluator.uplink import Uplink
from skerry.files.folders import make_private, remove_tree
from skerry.files.logs import LogWriter, Redactor
from skerry.model.exits import Cause, Exit
from skerry.wire import messages

_MISSES = 2  # in a row, for a ready instance to count as unready
_KILL_GRACE_SECONDS = 2.0
# A port may be answered by a stranger who took it, or by a proxy such as Docker's. Only waiting
# tells them apart, since a program that has lost its port soon fails.
_FOREIGN_LISTENER_SECONDS = 3.0


class CommandChild(Child):
    slowest_patrol_seconds = 1.0

    def __init__(
        self, start: messages.Start, nursery: Nursery, uplink: Uplink, done: Callable[[Exit], None]
    ) -> None:
        super().__init__(
            replace(start, folder=os.path.abspath(start.folder)), nursery, uplink, done
        )
        start = self.start
        assert isinstance(start.program, messages.Command)
        self._command = command = start.program
        self.echoes = command.echo
        self._ready = self._served = self._ending = False
        self._detail, self._misses = "", 0
        self._began_at = self._lived_at = time.monotonic()
        self._foreign_since: float | None = None
        self._new_data = bool(command.data) and not os.path.isdir(command.data)
        for folder in command.data, command.sandbox and start.folder:
            if folder:
                make_private(os.fsdecode(folder))
        self._write_templates()
        self._env = {k: v for k, v in os.environb.items() if k not in command.hidden} | start.env
        self._redactor = Redactor(command.secrets)
        self._log = LogWriter(os.path.join(os.environb.get(b"SKERRY_LOGS", b""), command.log))
        self._probers: list[Prober] = []
        self._adopt(nursery.fork(self._become, self._ended, streams=1))
        if command.ready:
            self._probe(command.ready, self._readiness)
        else:
            nursery.reactor.after(command.settle_seconds, self._readiness, None)
        self.report()

    def report(self) -> None:
        state = self._ready, self._detail, self._command.seen, self._new_data
        self._uplink.send(messages.Alive(self.start.container, self.process.pid, *state))

    def update(self, command: messages.Command) -> None:
        """Give it the addresses that have changed, if it can take them."""
        if command.seen != self._command.seen and command.change_signal and self._served:
            old, self._command = self._command, command
            try:
                self._write_templates()
            except OSError as error:
                self._command = old
                self._log.write(f"skerry: cannot rewrite the templates: {error}\n".encode())
            else:
                self.process.signal(signal.Signals[command.change_signal])
        self.report()

    def stop(self, grace_seconds: float, verdict: Exit) -> None:
        if self.process.status is None:
            self.verdict = self.verdict or verdict
        self._end_probes()
        if grace_seconds:
            self._nursery.ask_to_end(self.process, signal.Signals[self._command.stop_signal])
        super().stop(grace_seconds, verdict)

    def _become(self, mark: str) -> NoReturn:
        try:
            if files := self._command.files:  # here, so that large ones keep nobody else waiting
                shutil.copytree(
                    os.fsdecode(files), os.fsdecode(self.start.folder), dirs_exist_ok=True
                )
        except BaseException as error:
            os.write(2, f"skerry: cannot copy the role's files: {error}\n".encode())
            os._exit(126)
        execute(self._command.argv, self.start.folder, self._env, mark)

    def _write_templates(self) -> None:
        for name, content in self._command.templates.items():
            path = os.path.join(self.start.folder, os.fsencode(name))
            make_private(os.fsdecode(os.path.dirname(path)))
            with open(
                os.open(path + b"~", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o700), "wb"
            ) as f:
                f.write(content)
            os.replace(path + b"~", path)

    def _probe(self, probe: messages.Probe, tell: Callable[[str | None], None]) -> None:
        surroundings = self.start.folder, self._env, self._command.secrets
        self._probers.append(Prober(probe, self._nursery, *surroundings, tell))

    def _readiness(self, problem: str | None) -> None:
        if self._ending or self.process.status is not None:
            return
        probe = self._command.ready
        if probe and not self._served and not (probe.argv or probe.path):
            problem = self._whose_port(probe.port) if problem is None else problem
        self._misses = self._misses + 1 if problem else 0
        ready = not problem or (self._ready and self._misses < _MISSES)
        detail = "" if ready else self._redactor.redact_text(problem or "")
        if (ready, detail) != (self._ready, self._detail):
            self._ready, self._detail = ready, detail
            self.report()
        if ready and not self._served:
            self._served, self._lived_at = True, time.monotonic()
            for prober in self._probers:
                prober.hurried = False
            if self._command.live:
                self._probe(self._command.live, self._liveness)
        elif probe and self._command.on_trial and not self._served:
            if time.monotonic() - self._began_at >= probe.timeout_seconds:
                why = f"was not ready within {probe.timeout_seconds:g} s: {detail}"
                self.stop(_KILL_GRACE_SECONDS, Exit(Cause.OWN_FAULT, why, timed_out=True))

    def _whose_port(self, port: int) -> str | None:
        if self._nursery.families.listens(self.process.pid, port):
            return None
        self._foreign_since = self._foreign_since or time.monotonic()
        trusted = time.monotonic() - self._foreign_since >= _FOREIGN_LISTENER_SECONDS
        return None if trusted else f"another process is listening on port {port}"

    def _liveness(self, problem: str | None) -> None:
        assert self._command.live
        self._probers[-1].hurried = False
        limit, now = self._command.live.timeout_seconds, time.monotonic()
        if problem is None:
            self._lived_at = now
        elif now - self._lived_at >= limit:
            why = (
                f"failed its liveness check for {limit:g} s: {self._redactor.redact_text(problem)}"
            )
            self.stop(_KILL_GRACE_SECONDS, Exit(Cause.OWN_FAULT, why))

    def _end_probes(self) -> None:
        self._ending = True
        for prober in self._probers:
            prober.cancel()
        if self._ready:
            self._ready, self._detail = False, "it is being stopped"
            self.report()

    def _filter(self, data: bytes) -> bytes:
        data = self._redactor.feed(data)
        self._log.write(data)
        return data

    def _judge(self, natural: Exit) -> Exit:
        self._ready = False
        self._end_probes()
        self._log.close()
        if self._command.sandbox:
            with contextlib.suppress(OSError, RecursionError):
                remove_tree(os.fsdecode(self.start.folder))
        if self.verdict:
            return replace(self.verdict, status=natural.status, output=natural.output)
        return replace(natural, cause=Cause.FINISHED) if natural.status == 0 else natural
