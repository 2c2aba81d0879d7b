"""The command line."""

import functools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import SLEEPER, WEB, alive, get, spec_file, wait_until

import skerry


def test_a_services_whole_life(cli, survivors):
    spec = spec_file(
        web=WEB | {"instances": 2}, db={"command": "echo up; : ${instance.data}; sleep 600"}
    )
    assert {change["action"] for change in cli("plan", spec, "--json")} == {"add"}
    assert cli("list", "--json") == []
    cli("start", spec)
    status = cli("status", "app", "--json")
    assert (status["name"], status["state"], alive(status["driver"]["pid"])) == (
        "app",
        "running",
        True,
    )
    web = status["roles"]["web"]
    assert (web["desired"], [(i["index"], i["state"], i["reason"]) for i in web["instances"]]) == (
        (2, [(0, "ready", None), (1, "ready", None)])
    )
    addresses = [f"127.0.0.1:{each['ports']['http']}" for each in web["instances"]]
    assert cli("endpoints", "app", "web", "--json") == {"web": {"http": addresses}}
    assert cli("endpoints", "app").split()[1::2] == addresses
    assert get(addresses[0]) == "1"
    assert "web.1" in cli("status", "app")
    assert "db.0 is ready on localhost" in cli("explain", "app", "db.0")

    for change, count in ("+2", 4), ("-3", 1), ("2", 2):
        cli("flex", "app", "web", change)
        assert len(cli("endpoints", "app").splitlines()) == count
    cli("stop", "app")
    cli("stop", "app")
    assert survivors() == []
    assert [(a["name"], a["state"], a["cluster"]) for a in cli("list", "--json")] == [
        ("app", "stopped", "local")
    ]
    assert (cli("logs", "app"), cli("logs", "app", "db.0")) == ("db.0 | up\n", "up\n")

    cli("flex", "app", "web", "3")
    cli("start", "app")
    assert len(cli("endpoints", "app").splitlines()) == 3
    assert "--yes" in cli("destroy", "app", expect=2)
    assert "Nothing was deleted" in cli("destroy", "app", expect=1, input="n\n")
    cli("destroy", "app", "--yes")
    assert (survivors(), os.listdir(f"{os.environ['SKERRY_HOME']}/apps")) == ([], [])
    assert "no app named app" in cli("status", "app", expect=1)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["flex", "app", "wbe", "2"], "did you mean 'web'"),
        (["flex", "app", "web", "-2"], "cannot lose 2"),
        (["flex", "app", "web", "many"], "not a count"),
        (["flex", "app", "web", "999999"], "the limit is"),
        (["logs", "app", "wbe"], "did you mean 'web'"),
        (["explain", "app", "web.4"], "no instance 4"),
        (["upgrade", "app", "bad.yaml"], "bad.yaml:1: roles.web.comand is not a known key"),
        (["upgrade", "app", "other.yaml"], "the spec is for other, not for app"),
        (["start", "missing.yaml"], "missing.yaml: it cannot be read"),
        (["status", "../app"], "not an app's name"),
    ],
)
def test_misuse_exits_with_2_and_changes_nothing(cli, args, message):
    Path("bad.yaml").write_text("{name: app, roles: {web: {comand: x}}}")
    Path("other.yaml").write_text("{name: other, roles: {web: {command: x}}}")
    app = skerry.start(spec_file(web=SLEEPER))
    before = app.status()
    assert message in cli(*args, expect=2)
    assert app.status() == before


def test_plan_shows_what_an_upgrade_would_change(cli):
    skerry.start(spec_file(a=SLEEPER, b=SLEEPER, c=SLEEPER, d=SLEEPER))
    spec = spec_file(
        a=SLEEPER, b=SLEEPER | {"env": {"A": 1}}, c=SLEEPER | {"instances": 2}, e=SLEEPER
    )
    assert [
        (c["role"], c["action"], c["after"], c["keys"]) for c in cli("plan", spec, "--json")
    ] == [
        ("a", "keep", 1, []),
        ("b", "replace", 1, ["env"]),
        ("c", "scale", 2, []),
        ("e", "add", 1, []),
        ("d", "remove", 0, []),
    ]
    assert "1 -> 2" in (text := cli("plan", spec))
    assert 'b changes:\n  env.A: unset -> "1"' in text


def test_a_first_start_that_keeps_failing_ends_with_its_last_output(cli, survivors):
    error = cli(
        "start", spec_file(web={"command": "echo no licence; exit 3"}, db=SLEEPER), expect=1
    )
    assert "web.0 keeps failing: it exited with status 3" in error
    assert "no licence" in error
    assert cli("status", "app", "--json")["state"] == "failed"
    assert "No such file" in cli("start", spec_file(web={"command": ["no-such-program"]}), expect=1)


def test_a_wait_says_why_and_can_time_out(cli):
    spec = spec_file(web=SLEEPER | {"instances": 2})
    error = cli("start", spec, "--cluster", "local?cpus=1", "--timeout", "2s", expect=1)
    assert "web has 1 of 2 ready (web.1: no host has room" in error.splitlines()[-1]
    assert "short of CPUs" in cli("explain", "app", "web.1")


def test_of_several_starts_one_wins(survivors):
    command = [sys.executable, "-m", "skerry", "start", spec_file(web=SLEEPER)]
    racers = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(4)]
    said = [racer.communicate()[1] for racer in racers]
    assert sorted(racer.returncode for racer in racers) == [0, 1, 1, 1]
    assert sum("already running" in each for each in said) == 3
    assert [process.name() for process in survivors()].count("sleep") == 1


def test_run_streams_output_and_exits_with_the_result(cli):
    first = {"command": "echo one ${instance.index}", "instances": 2}
    out = cli(
        "run", spec_file(first=first, last={"command": ["printf", "two"], "after": ["first"]})
    )
    assert sorted(out.splitlines()[:2]) == ["first.0 | one 0", "first.1 | one 1"]
    assert out.splitlines()[2:] == ["last.0 | two"]
    assert cli("status", "app", "--json")["state"] == "finished"
    assert "exited with status 7" in cli(
        "run", spec_file(a={"command": "exit 7"}, b=SLEEPER), expect=1
    )


def test_what_the_terminal_cannot_encode_is_escaped(cli, monkeypatch):
    cli("run", spec_file(job={"command": "echo 日"}))
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert cli("logs", "app", "job.0") == "\\u65e5\n"


def test_an_attached_app_under_nohup_outlasts_a_hang_up(python):
    spec = spec_file(job={"command": "echo up; until [ -e go ]; do sleep .05; done; echo done"})
    ignore = functools.partial(signal.signal, signal.SIGHUP, signal.SIG_IGN)
    attached = python("", "-m", "skerry", "run", spec, preexec_fn=ignore)
    assert attached.stdout.readline() == "up\n"
    attached.send_signal(signal.SIGHUP)
    Path("go").touch()
    assert (attached.stdout.read(), attached.wait(30)) == ("done\n", 0)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_attached_app_ends_with_its_driver(python, cli, survivors, number, status):
    spec = spec_file(web={"command": "echo up; sleep 600"})
    attached = python("", "-m", "skerry", "run", spec)
    assert attached.stdout.readline() == "up\n"
    assert cli("status", "app", "--json")["driver"]["pid"] == attached.pid
    attached.send_signal(number)
    assert attached.wait(30) == status
    wait_until(lambda: not survivors())
    assert cli("status", "app", "--json")["state"] in ("stopped", "failed")
    assert cli("run", spec_file(web={"command": "echo again"})) == "again\n"


def test_logs_are_followed_until_the_app_ends(python):
    app = skerry.start(
        spec_file(
            web={"command": "seq 5; until [ -e go ]; do sleep .05; done; echo more; sleep 600"}
        )
    )
    follower = python("", "-m", "skerry", "logs", "app", "web.0", "-f", "-n", "2")
    assert [follower.stdout.readline() for _ in range(2)] == ["4\n", "5\n"]
    Path("go").touch()
    assert follower.stdout.readline() == "more\n"
    app.stop()
    assert follower.wait(30) == 0
