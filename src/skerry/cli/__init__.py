"""The `skerry` command. Each subcommand is a thin layer over the library."""

import os
import sys
from typing import NoReturn

from skerry.cli.arguments import parse


def main() -> NoReturn:
    options = parse(sys.argv[1:])

    from skerry.cli import commands
    from skerry.model.errors import SkerryError, UsageError

    try:
        status = getattr(commands, f"do_{options.command}")(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        status = 141
    except (SkerryError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        status = 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        if options.command in ("start", "stop", "flex", "upgrade"):
            print(
                "\nskerry: no longer waiting; `skerry status` shows what was begun", file=sys.stderr
            )
        status = 130
    sys.exit(status or 0)
