"""The `skerry` command. Each subcommand is a thin layer over the library."""

import contextlib
import gc
import io
import os
import sys
from argparse import Namespace
from typing import NoReturn

from skerry.cli.terminal import paint, working
from skerry.model.text import printable

_CHANGES = {"start": "starting", "stop": "stopping", "flex": "flexing", "upgrade": "upgrading"}
_QUESTIONS = ("list", "status", "explain", "endpoints", "plan")


def main() -> NoReturn:
    gc.disable()  # until the imports are done, which leave nothing to collect
    from skerry.cli.arguments import parse
    from skerry.model.errors import SkerryError, UsageError

    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # logs and reasons can hold any text
    options = Namespace(command="")
    try:
        status = _obey(options := parse(sys.argv[1:]))
        sys.stdout.flush()
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        status = 141
    except (SkerryError, OSError) as error:
        print(paint("error:", "red", sys.stderr), printable(str(error)), file=sys.stderr)
        status = 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        if options.command in _CHANGES:
            print(
                "\nskerry: no longer waiting; `skerry status` shows what was begun", file=sys.stderr
            )
        status = 130
    sys.exit(status or 0)


def _obey(options: Namespace) -> int | None:
    from skerry.cli import commands

    gc.freeze()  # which also spares them at exit
    gc.enable()
    with contextlib.ExitStack() as stack:
        if options.command in _CHANGES:
            stack.enter_context(working(_CHANGES[options.command]))
        elif options.command in _QUESTIONS and not getattr(options, "watch", False):
            stack.enter_context(working("asking the cluster"))
        return getattr(commands, f"do_{options.command}")(options)  # type: ignore[no-any-return]
