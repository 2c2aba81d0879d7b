"""Skerry's presence in a container: a supervisor, and the workers that it forks."""

import gc
import sys


def main(name: str) -> None:
    """Run the supervisor of this name, whose invitation is the first line of standard input."""
    gc.disable()  # until the imports are done, which leave nothing to collect
    import msgspec

    from skerry.evaluator.child import Forked
    from skerry.evaluator.supervisor import Supervisor
    from skerry.evaluator.worker import serve
    from skerry.model.errors import SkerryError
    from skerry.wire.messages import Invitation

    if not (line := sys.stdin.buffer.readline()):  # the driver ended before it had begun
        return
    invitation = msgspec.json.decode(line, type=Invitation)
    try:
        Supervisor(name, invitation).run()
        return
    except Forked as forked:
        worker = forked.start, forked.slate, forked.dialler
    except (SkerryError, ConnectionError) as error:
        sys.exit(f"skerry: {error}")
    serve(*worker)
