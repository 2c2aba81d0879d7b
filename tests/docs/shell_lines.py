"""Checks a line of shell without running it."""

import os
import re
import shlex
import subprocess
import tomllib

from docs import manual
from skerry.cli.arguments import parse


def check_command(text):
    words = shlex.shlex(text.replace("\\\n", ""), posix=True, punctuation_chars=True)
    words.whitespace_split = True
    command = []
    for word in [*words, ";"]:
        if word.strip("();<>|&"):
            command += [word] if command or "=" not in word else []
            continue
        match command:
            case ["skerry", *arguments] if not {"--help", "--version"} & {*arguments}:
                parse(arguments)
            case ["make", *arguments]:
                subprocess.run(["make", "-n", *arguments], cwd=manual.ROOT, check=True)
            case ["pip", "install", *_, wanted]:
                project = tomllib.loads((manual.ROOT / "pyproject.toml").read_text())["project"]
                extras = re.findall(r"[\w-]+", wanted.partition("[")[2])
                assert {*extras} <= project["optional-dependencies"].keys()
            case [tool, *_] if tool.startswith("tools/"):
                assert os.access(manual.ROOT / tool, os.X_OK)
        command = []
