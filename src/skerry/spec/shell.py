"""Turning a command into arguments, so that the shell takes each reference's value as it is."""

import re
from collections.abc import Callable, Sequence

from skerry.spec.references import PATTERN, expand

_INERT = re.compile(r"[\w@%+=:,./-]+", re.ASCII)  # the shell gives these no meaning
_DOCUMENT = r"""(?ms)<<-? *(['"\\]?)(\w+)\b.*?"""
_BUILT_IN = (
    ": . ! { [ [[ alias bg break case cd command continue echo eval exec exit export false fg for"
    " getopts hash if jobs kill printf pwd read readonly return set shift source test time times"
    " trap true type ulimit umask unalias unset until wait while"
)


def command_line(
    command: str | Sequence[str], value: Callable[[str], str], env: dict[str, str]
) -> list[str]:
    """For a string, this may add variables to `env`."""
    if not isinstance(command, str):
        return [expand(argument, value) for argument in command]

    def word(match: re.Match[str]) -> str:
        if not match[1]:
            return "${"
        if _INERT.fullmatch(text := value(match[1])):
            return text
        before = command[: match.start()]
        document = _open_document(before)
        if document == "'" and "\n" not in text:  # where the shell expands nothing
            return text
        # The shell never parses what a variable holds, so not even a misjudged quote can run it.
        env[name := f"SKERRY_VALUE_{len(env)}"] = text
        quote = '"' if document else _open_quote(re.sub(_DOCUMENT + r"\n\t*\2$", "", before))
        return {"": '"${}"', '"': "${{{}}}", "'": "'\"${}\"'"}[quote].format(name)

    script = PATTERN.sub(word, command).strip()
    return ["/bin/sh", "-c", "exec " * _is_one_program(script) + script]


def _open_document(script: str) -> str:
    """Whether this text ends inside a here-document: `'` for a quoted one, `"` for the other."""
    if not (opened := re.search(_DOCUMENT + r"\Z", re.sub(_DOCUMENT + r"\n\t*\2$", "", script))):
        return ""
    return "" if "\n" not in opened[0] else "'" if opened[1] else '"'


def _open_quote(script: str) -> str:
    """The quote that is open at the end of this text, if any."""
    stack = [""]
    script = re.sub(r"(?m)^\s*#.*", "", script)  # an apostrophe in a comment opens nothing
    for token in re.findall(r"(?s)\\.|\$\(|.", script):
        top = stack[-1]
        if top == "'":
            stack = stack[:-1] if token.endswith("'") else stack
        elif (top, token) in (('"', '"'), ("$(", ")"), ("(", ")"), ("`", "`")):
            stack.pop()
        elif token in ("$(", "`") or (top != '"' and token in ('"', "'", "(")):
            stack.append(token)
    return stack[-1] if stack[-1] in ('"', "'") else ""


def _is_one_program(script: str) -> bool:
    """If so, it can take the shell's place, and so have the instance's pid and its signals."""
    bare = re.sub(r"""(?s)\\.|'[^']*'|"(?:\\.|[^"\\])*"|[<>]&""", "_", script)
    first = "".join(bare.split()[:1])
    is_special = first in _BUILT_IN.split() or "=" in first or first.startswith(("#", "<", ">"))
    return bool(first) and not is_special and not re.search(r"[;&|()`\n]", bare)
