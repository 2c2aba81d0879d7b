"""Readiness and liveness checks, none of which blocks the supervisor."""

import contextlib
import errno
import os
import re
import socket
import time
from collections.abc import Callable, Sequence

from skerry.evaluator.nursery import Nursery, execute
from skerry.files.logs import Redactor
from skerry.model.exits import describe_status
from skerry.wire.messages import Probe

_LEAST_PATIENCE_SECONDS = 2.0
_LINGER_SECONDS = 0.1


class Prober:
    """Checks again and again, telling `report` of the problem or of None."""

    def __init__(
        self,
        probe: Probe,
        nursery: Nursery,
        folder: bytes,
        env: dict[bytes, bytes],
        secrets: Sequence[bytes],
        report: Callable[[str | None], None],
    ) -> None:
        self.hurried = True  # while the program starts, so that readiness is noticed soon
        self._probe, self._nursery, self._reactor = probe, nursery, nursery.reactor
        self._folder, self._env, self._secrets, self._report = folder, env, secrets, report
        self._began_at = time.monotonic()
        self._cancelled = False
        patience = max(probe.interval_seconds, _LEAST_PATIENCE_SECONDS)
        self._patience_seconds = min(patience, probe.timeout_seconds)
        self._attempt: contextlib.ExitStack | None = None
        self._schedule()

    def cancel(self) -> None:
        self._cancelled = True
        if self._attempt:
            self._finish(self._attempt, None)

    def _schedule(self) -> None:
        delay = self._probe.interval_seconds
        if self.hurried:
            least = 0.05 if self._probe.argv else 0.01
            delay = min(delay, max(least, (time.monotonic() - self._began_at) / 8))
        self._reactor.after(delay, self._try)

    def _try(self) -> None:
        if self._cancelled:
            return
        probe = self._probe
        attempt = self._attempt = contextlib.ExitStack()
        self._reactor.after(self._patience_seconds, self._give_up, attempt)
        try:
            self._run(attempt) if probe.argv else self._connect(attempt)
        except OSError as error:
            self._finish(attempt, f"its check failed: {error}")

    def _give_up(self, attempt: contextlib.ExitStack) -> None:
        if attempt is self._attempt:  # it may only be slow, so the next gets longer
            waited, limit = self._patience_seconds, self._probe.timeout_seconds
            self._patience_seconds = min(waited * 2, limit)
            self._finish(attempt, f"its check took over {waited:g} s")

    def _finish(self, attempt: contextlib.ExitStack, problem: str | None) -> None:
        if attempt is self._attempt:
            self._attempt = None
            attempt.close()
            if not self._cancelled:
                self._report(problem)
                self._schedule()

    def _run(self, attempt: contextlib.ExitStack) -> None:
        output, redactor = bytearray(), Redactor(self._secrets)

        def read() -> None:
            with contextlib.suppress(BlockingIOError):
                if data := os.read(pipe, 1 << 16):
                    output[:] = (output + redactor.feed(data))[-4096:]
                else:
                    self._reactor.unwatch(pipe)

        def done() -> None:
            read()
            self._reactor.unwatch(pipe)
            os.close(pipe)
            output.extend(redactor.feed(b""))
            said = output.decode(errors="replace").strip().rpartition("\n")[2]
            problem = f"its check {describe_status(process.status or 0)}" + f": {said}" * bool(said)
            self._finish(attempt, problem if process.status else None)

        process = self._nursery.fork(
            lambda mark: execute(self._probe.argv, self._folder, self._env, mark), done, streams=1
        )
        [pipe] = process.pipes
        self._reactor.watch(pipe, read)
        attempt.callback(process.signal)

    def _connect(self, attempt: contextlib.ExitStack) -> None:
        probe, answer = self._probe, bytearray()
        sock = attempt.enter_context(socket.socket())
        attempt.callback(self._reactor.unwatch, sock.fileno())
        sock.setblocking(False)

        def connected(code: int) -> None:
            if code == errno.ECONNREFUSED:
                self._finish(attempt, f"it is not listening on port {probe.port}")
            elif code:
                self._finish(attempt, f"port {probe.port}: {os.strerror(code).lower()}")
            elif not probe.path:
                self._finish(attempt, None)
            else:
                request = f"GET {probe.path} HTTP/1.1\r\nHost: {probe.host}:{probe.port}\r\n"
                with contextlib.suppress(OSError):  # reading will say what went wrong
                    sock.send(f"{request}Connection: close\r\n\r\n".encode())
                self._reactor.watch(sock.fileno(), read)

        def read() -> None:
            data = b""
            with contextlib.suppress(OSError):
                data = sock.recv(1 << 16)
            if b"\n" not in answer:
                answer.extend(data[:256])
                if b"\n" in answer:
                    # Hanging up at once would make the server log a broken pipe for each check.
                    self._reactor.after(_LINGER_SECONDS, judge)
            if not data:
                judge()

        def judge() -> None:
            status = re.match(rb"HTTP/\S+ (\d{3})", answer)
            said = f"answered {status[1].decode()}" if status else "got no HTTP answer"
            passed = status and 200 <= int(status[1]) < 400
            self._finish(attempt, None if passed else f"GET {probe.path} {said}")

        def writable() -> None:
            connected(sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))

        code = sock.connect_ex((probe.host, probe.port))
        if code == errno.EINPROGRESS:
            self._reactor.watch(sock.fileno(), writable, write=True)
        else:
            connected(code)
