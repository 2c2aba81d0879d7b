"""Help, `init`, completion, and what a terminal and a pipe each get."""

import contextlib
import json
import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support import SLEEPER, app_of, get, spec_file, wait_until

import skerry
from skerry.cli.arguments import parse
from skerry.cli.grammar import COMMANDS

SKERRY = [sys.executable, "-m", "skerry"]


def on_terminal(*args, **variables):
    ours, theirs = pty.openpty()
    env = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"} | variables
    shown = b""
    with subprocess.Popen([*SKERRY, *args], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as screen:
            while data := screen.read(4096):
                shown += data
    return shown.decode()


def test_what_init_writes_runs_as_it_is_and_overwrites_nothing(cli):
    cli("init")
    assert "17,984 primes" in subprocess.check_output([sys.executable, "primes.py"], text=True)
    cli("start", "skerry.yaml")
    addresses = cli("endpoints", "hello", "--json")["web"]["http"]
    assert list(map(get, addresses)) == ["Hello from web.0\n", "Hello from web.1\n"]
    Path("primes.py").write_text("mine")
    Path("skerry.yaml").unlink()
    cli("init")
    assert (Path("primes.py").read_text(), Path("skerry.yaml").exists()) == ("mine", True)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_an_example_that_parses(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        parse([name, "--help"])
    example = capsys.readouterr().out.partition("example:")[2].partition(">")[0]
    assert parse(shlex.split(example)[1:]).command == name


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("stauts app", "did you mean 'status'"),
        ("status app --jsn", "did you mean '--json'"),
        ("--cluster local list", "after the command"),
        ("flex app", "skerry flex NAME ROLE N"),
        ("list everything", "one argument too many"),
        ("map app --workers many", "invalid int"),
    ],
)
def test_a_mistyped_command_gets_advice(line, advice):
    with pytest.raises(skerry.UsageError, match=advice):
        parse(line.split())


def test_bash_completes_commands_options_and_apps(cli):
    skerry.start(app_of(a=SLEEPER))
    script = f"""skerry() {{ {shlex.join(SKERRY)} "$@"; }}
        {cli("completion", "bash")}
        try() {{ COMP_WORDS=(skerry "$@"); COMP_CWORD=$#; _skerry; echo "${{COMPREPLY[*]}}"; }}
        try sta; try status ''; try status app --w; try list --cluster s; try plan ''"""
    found = subprocess.check_output(["bash", "-c", script], text=True)
    assert found.splitlines() == ["start status", "app", "--watch", "slurm", ""]


def test_only_a_terminal_gets_colour_and_motion(cli):
    slow = SLEEPER | {"ready": {"command": "sleep 1.5"}}
    assert "starting (1 s)" in on_terminal("start", spec_file(a=slow))
    assert "\x1b[32mready" in on_terminal("status", "app")
    assert "\x1b[32m" not in on_terminal("status", "app", NO_COLOR="1")
    assert "\x1b" not in cli("status", "app")


def test_terminal_codes_from_a_program_stay_text(cli):
    shout = r"printf '\033]0;title\007\033[2J'; exit 1"
    error = cli("start", spec_file(a={"command": shout}), expect=1)
    skerry.start(app_of(b=SLEEPER | {"ready": {"command": shout}}), wait=False)
    table = wait_until(lambda: "title" in (text := cli("status", "app")) and text)
    for text in error, table, cli("explain", "app", "b"):
        assert "\x1b" not in text
        assert r"\x1b[2J" in text


def test_watching_gives_each_change_until_the_app_ends():
    app = skerry.start(app_of(a=SLEEPER))
    command = [*SKERRY, "status", "app", "--watch", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watcher:
        seen = map(json.loads, watcher.stdout)
        assert next(seen)["roles"]["a"]["ready"] == 1
        app.flex("a", 2)
        assert any(status["roles"]["a"]["ready"] == 2 for status in seen)
        app.stop()
        assert [status["state"] for status in seen][-1] == "stopped"
    assert watcher.returncode == 0
    assert "app is stopped" in on_terminal("status", "app", "--watch")


def test_a_slip_is_answered_with_the_next_step(cli):
    skerry.start(app_of(a=SLEEPER)).stop()
    Path("Procfile").write_text("web: serve")
    for words, hint in [
        ("status ap", "did you mean 'app'?"),
        ("restart app", "`skerry stop NAME`, then"),
        ("upgrade app.yaml", "an argument is missing"),
        ("start Procfile", "`skerry convert`"),
    ]:
        assert hint in cli(*words.split(), expect=1 if "status" in words else 2)
    for words, hint in [
        (["upgrade", "app", spec_file(a=SLEEPER)], "saved, but app is stopped; `skerry start app`"),
        (["endpoints", "app"], "no ready instance"),
    ]:
        assert hint in subprocess.run([*SKERRY, *words], capture_output=True, text=True).stderr


def test_a_plan_puts_a_long_value_above_its_successor(cli):
    skerry.start(app_of(a=SLEEPER | {"env": {"A": "x" * 50}}))
    said = cli("plan", spec_file(a=SLEEPER | {"env": {"A": "y" * 50}}))
    assert f'env.A:\n    - "{"x" * 50}"\n    + "{"y" * 50}"' in said
