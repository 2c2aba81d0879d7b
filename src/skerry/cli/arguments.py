"""Parsing a command line by the grammar."""

import argparse
import functools
from collections.abc import Sequence
from typing import Any, NoReturn

from skerry.cli.grammar import COMMANDS, Command, options_of
from skerry.model.errors import UsageError, suggest
from skerry.model.version import VERSION

_DESTINATIONS = {"ROLE[.INDEX]": "role", "N|+N|-N": "count", "ARG...": "args", "FILE...": "files"}


class _Parser(argparse.ArgumentParser):
    def __init__(self, words: str, description: str, epilog: str) -> None:
        super().__init__(
            words,
            description=description,
            epilog=epilog,
            # Asking the terminal for its width would import more than most commands need.
            formatter_class=functools.partial(argparse.RawDescriptionHelpFormatter, width=80),
            allow_abbrev=False,
            add_help=False,
        )

    def error(self, message: str) -> NoReturn:
        if "required" in message:  # argparse names the last, whichever was left out
            message = "an argument is missing"
        usage = " ".join(self.format_usage().split()[1:])
        raise UsageError(message, fix=f"{usage}\n       `{self.prog} --help` has an example")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    name, *rest = arguments or ["--help"]
    if name == "help":
        name, *rest = *rest[:1], "--help"
    if name in ("-h", "--help", "-V", "--version"):
        print(_overview() if name in ("-h", "--help") else f"skerry {VERSION}")
        raise SystemExit(0 if arguments else 2)
    if name == "complete":  # for shells, with words that may be anything
        return argparse.Namespace(command=name, words=rest)
    if name not in COMMANDS:
        fix = "options come after the command" if name[:1] == "-" else suggest(name, COMMANDS)
        fix = "`skerry stop NAME`, then `skerry start NAME`" if name == "restart" else fix
        raise UsageError(f"there is no command {name!r}", fix=fix)
    parser, known = _parser(name, COMMANDS[name]), argparse.Namespace(command=name)
    # A function's arguments may look like options, and come before or after ours.
    parse = parser.parse_known_args if name == "run" else parser.parse_known_intermixed_args
    known, unknown = parse(rest, known)
    if name == "run":
        known.args = [word for word in [*known.args, *unknown] if word != "--"]
    elif flag := next((word for word in unknown if word.startswith("-")), None):
        flags = [option.flags[-1] for option in options_of(COMMANDS[name])] or ["--help"]
        raise UsageError(f"{name} has no option {flag}", fix=suggest(flag, flags))
    elif unknown:
        parser.error(f"{unknown[0]!r} is one argument too many")
    return known


def _parser(name: str, command: Command) -> _Parser:
    summary = f"{command.summary[0].upper()}{command.summary[1:]}."
    parser = _Parser(f"skerry {name}", summary, f"example:\n  skerry {command.example}")
    parser.usage = " ".join(["%(prog)s", *command.arguments.split(), "[OPTIONS]"])
    # Adding to the parser itself would import its colours, which takes 5 ms on Python 3.14.
    group = parser.add_argument_group("options")
    group.add_argument("-h", "--help", action="help", help="show this help message and exit")
    for word in command.arguments.split():
        bare = word[1:-1] if word.startswith("[") else word
        destination = _DESTINATIONS.get(bare, "target" if "|" in bare else bare.lower())
        count = "*" if bare.endswith("...") else "?" if bare != word else None
        default: list[str] | None = [] if count == "*" else None
        group.add_argument(
            destination, metavar=bare, nargs=count, default=default, help=argparse.SUPPRESS
        )
    for flags, value, help, more in options_of(command):
        shape: dict[str, Any] = {"metavar": value} if value else {"action": "store_true"}
        group.add_argument(*flags, help=help, **shape | more)
    return parser


def _overview() -> str:
    commands = "".join(f"  {name:12}{command.summary}\n" for name, command in COMMANDS.items())
    return (
        "Skerry runs jobs and services on your cluster.\n\n"
        f"usage: skerry COMMAND [ARGUMENTS] [OPTIONS]\n\ncommands:\n{commands}\n"
        "Begin with `skerry init`. `skerry COMMAND --help` gives its options and an example.\n"
        "Exit status: 0 for success, 1 for failure, 2 for misuse or a bad spec."
    )
