"""Skerry's presence in a container: a supervisor, and the workers that it forks."""

import gc
import importlib
import os
import sys


def main(name: str, program: str, invited: bytes = b"") -> None:
    """Run the supervisor of this name, whose invitation may come as a line of standard input.

    It loads what its `program` needs before it waits for that: `worker` or `command_child`.
    """
    gc.disable()  # until the imports are done, which leave nothing to collect
    import msgspec

    from skerry.evaluator.supervisor import supervise
    from skerry.evaluator.worker_child import Forked
    from skerry.model.errors import SkerryError
    from skerry.wire.messages import Invitation

    importlib.import_module(f"{__name__}.{program}")
    if not (line := invited or sys.stdin.buffer.readline()):  # the driver ended before it had begun
        return
    try:
        supervise(name, msgspec.json.decode(line, type=Invitation))
        return
    except Forked as forked:
        worker = forked.args
    except (SkerryError, OSError) as error:
        sys.exit(f"skerry: {error}")

    from skerry.evaluator.worker import serve

    if folder := worker[0].folder:
        os.chdir(folder)
    serve(*worker)
