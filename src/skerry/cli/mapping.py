"""`skerry map`."""

import io
import os
import sys
import threading
from argparse import Namespace

from skerry.batch.commands import Commands
from skerry.batch.running import Batch
from skerry.batch.starting import start_batch
from skerry.model.errors import UsageError
from skerry.model.resources import parse_memory, positive_number, whole_number
from skerry.spec.roles import check_name

_PATIENCE_SECONDS = 2.0


def run_map(options: Namespace, timeout_seconds: float | None) -> None:
    if timeout_seconds == 0:
        raise UsageError("--timeout must be above 0", fix="leave it out for no limit")
    if os.path.isfile(options.name) and options.file is None and "." in options.name:
        fix = f"write `skerry map NAME {options.name}`"
        raise UsageError("a batch needs a name, by which its journal is found", fix=fix)
    workers = (os.process_cpu_count() or 1) if options.workers is None else options.workers
    batch = Batch(
        name=check_name(options.name, "NAME"),
        folder=os.getcwdb(),
        workers=whole_number(workers, "--workers", 1),
        cpus=positive_number(options.cpus, "--cpus"),
        gpus=whole_number(options.gpus, "--gpus"),
        memory_bytes=(None,) if options.memory is None else _sizes(options.memory),
        timeout_seconds=timeout_seconds,
        retries=whole_number(options.retries, "--retries"),
        commands=_read(options.file),  # last, since it may wait
    )
    for stream in sys.stdout, sys.stderr:  # whatever the locale, as if commands wrote to them
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    start_batch(batch, options.cluster, options.ship or (), detach=options.detach)
    if options.detach:
        print(f"{batch.name} is submitted; see `skerry logs {batch.name} -f`", file=sys.stderr)


def _sizes(text: str) -> tuple[int, ...]:
    sizes = tuple(parse_memory(size, "--memory") for size in text.split(","))
    if list(sizes) != sorted(set(sizes)):
        raise UsageError(f"the sizes in --memory {text} must rise", fix="write it like 4GiB,32GiB")
    return sizes


def _read(path: str | None) -> Commands:
    piped = path is None or path == "-"
    source = "standard input" if piped else str(path)
    message = f"skerry: reading commands from {source}, until it ends"
    notice = threading.Timer(_PATIENCE_SECONDS, print, [message], {"file": sys.stderr})
    notice.start()
    try:
        with open(0 if piped else source, "rb", closefd=not piped) as file:
            return Commands(file, source)
    except OSError as error:
        fix = "give a file with one shell command a line, or pipe them in"
        raise UsageError(f"{source} cannot be read", why=error.strerror or "", fix=fix) from None
    finally:
        notice.cancel()
