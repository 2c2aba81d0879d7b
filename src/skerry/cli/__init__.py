"""The `skerry` command. Each subcommand is a thin layer over the library."""

import argparse
import sys
from typing import NoReturn

from skerry.model.version import VERSION


def main() -> NoReturn:
    parser = argparse.ArgumentParser(prog="skerry", description="Run jobs on your cluster.")
    parser.add_argument("--version", action="version", version=f"skerry {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    run = commands.add_parser("run", help="run a driver function, and print its result")
    run.add_argument("target", metavar="SCRIPT.py:FUNCTION")
    run.add_argument("args", nargs="*", metavar="ARG", help="passed to the function, as strings")
    run.add_argument("--cluster", help="default: SKERRY_CLUSTER, or local")
    options = parser.parse_args()

    from skerry.cli.script import run_script
    from skerry.model.errors import SkerryError, UsageError

    try:
        sys.exit(run_script(options.target, options.args, options.cluster))
    except SkerryError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
