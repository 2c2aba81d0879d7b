"""What a real instance is given, and how it is watched and ended."""

import contextlib
import json
import os
import signal
import socket
import stat
import subprocess
from pathlib import Path

import pytest
from support import (
    SERVER,
    SLEEPER,
    WEB,
    alive,
    app_of,
    get,
    instances,
    logged,
    notes,
    pids,
    ready,
    wait_until,
)

import skerry


def test_arguments_and_variables_arrive_byte_for_byte(monkeypatch, tmp_path):
    home = tmp_path / """a b'c"d$e%f""" / ("deep" * 30)
    monkeypatch.setenv("SKERRY_HOME", str(home))
    odd = "%2F %(name)s {x} $$ ${HOME} '\"\n é"
    show = "import json, os, sys; print(json.dumps([*sys.argv[1:], os.environ['ODD']]))"
    role = {"command": ["python", "-c", show, odd, "${instance.data}"], "restart": "never"}
    app = skerry.start(app_of(job=role | {"env": {"ODD": odd + "${instance.index}"}}))
    app.result()
    [line] = logged(app)
    assert json.loads(line) == [odd, f"{home}/apps/app/data/localhost/job.0", odd + "0"]


def test_data_lasts_through_a_kill_and_a_stop_on_its_own_host():
    db = {"command": "echo run >> ${instance.data}/runs; wc -l < ${instance.data}/runs; sleep 600"}
    app = skerry.start(app_of(db=db | {"instances": 2, "ports": ["main"]}), "local?hosts=3")
    before = instances(app, "db")
    os.kill(before[1].pid, signal.SIGKILL)
    ready(app, "db", [before[1].pid])
    assert "SIGKILL" in str(app.explain("db", 1)[0].last_exit)
    app.stop()
    app.start()
    assert [(i.host, i.ports) for i in instances(app, "db")] == [(i.host, i.ports) for i in before]
    assert (logged(app, "db", 0), logged(app, "db", 1)) == (["1", "2"], ["1", "2", "3"])


def test_a_sticky_instance_that_must_move_says_so_and_keeps_its_old_data():
    db = {
        "command": "touch ${instance.data}/x; sleep 600",
        "placement": "sticky",
        "sticky_timeout": 0.2,
    }
    skerry.start(app_of(db=db | {"instances": 2}), "local?hosts=2").stop()
    app = skerry.connect("app", "local?hosts=1")
    app.start()
    assert [i.reason for i in instances(app, "db")] == [
        None,
        "it came up empty on host-1; its data is still on host-2",
    ]
    assert Path(os.environ["SKERRY_HOME"], "apps/app/data/host-2/db.1/x").exists()


def test_files_and_templates_arrive_as_they_were_at_the_start():
    Path("site").mkdir()
    Path("site/run.sh").write_text("#!/bin/sh\ncat site/page conf/peers; sleep 600\n")
    Path("site/run.sh").chmod(0o755)
    Path("site/page").write_text("first\n")
    Path("peers.j2").write_bytes(
        b"\xef\xbb\xbf{% for p in roles.web %}{{ p.ports.a }} {% endfor %}\r\n"
    )
    web = {"command": ["site/run.sh"], "files": ["site"], "templates": {"conf/peers": "peers.j2"}}
    app = skerry.start(app_of(web=web | {"instances": 2, "ports": ["a"]}))
    Path("site/page").write_text("second\n")
    app.stop()
    assert os.listdir(f"{os.environ['SKERRY_HOME']}/apps/app/work") == []
    app.start()
    ports = "".join(f"{each.ports['a']} " for each in instances(app, "web"))
    assert logged(app, "web", 0) == ["first", ports] * 2


def test_secrets_and_keys_show_nowhere_and_their_files_are_private(cli, monkeypatch, survivors):
    monkeypatch.setenv("SOURCE", "from-a-variable")
    Path("token").write_bytes(b"from-a-file\r\n")
    user = {
        "command": 'echo "$A"; cat conf; echo "$A $(cat conf)" > "$OUT"; sleep 600',
        "env": {"A": "${secret.a}", "OUT": os.path.abspath("out")},
        "templates": {"conf": {"text": "<{{ secret.b }}>\n"}},
        "secrets": {"a": {"env": "SOURCE"}, "b": {"file": "token"}},
    }
    spec = app_of(user=user, other={"command": "env > others; sleep 600"})
    app = skerry.start(spec, "local?hosts=1")
    assert notes("out") == ["from-a-variable <from-a-file>"]
    assert logged(app, "user") == ["[secret]", "<[secret]>"]

    folder = Path(os.environ["SKERRY_HOME"], "apps/app")
    keys = json.loads((folder / "keys.json").read_text())
    private = [
        "from-a-",
        keys["evaluator_token"],
        keys["client_token"],
        keys["driver"]["key"][30:80],
    ]
    public = [cli("status", "app"), cli("explain", "app", "user"), cli("logs", "app", "driver")]
    public += [(folder / "record.json").read_text(), Path("others").read_text()]
    public += [" ".join(process.cmdline()) for process in survivors()]
    assert [word for word in private for text in public if word in text] == []
    for path in folder, *folder.rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path

    Path("token").write_text("rotated-value")
    assert [change.keys for change in skerry.plan(spec)] == [["secrets"], []]
    app.upgrade(spec)
    assert notes("out") == ["from-a-variable <rotated-value>"]
    wait_until(
        lambda: not any("from-a-file" in f.read_text() for f in folder.glob("secrets/" + "?" * 16))
    )


def test_a_command_check_gates_readiness_and_what_comes_after():
    db = SLEEPER | {
        "ready": {"command": "test -e warm || { echo still cold; exit 1; }", "interval": 0.1}
    }
    app = skerry.start(app_of(db=db, web=SLEEPER | {"after": ["db"]}), wait=False)
    wait_until(lambda: "still cold" in (instances(app, "db")[0].reason or ""))
    assert instances(app, "web")[0].reason == "it starts after db is ready"
    Path("warm").touch()
    app.wait_ready()


def test_an_unready_instance_leaves_its_endpoints_and_a_dead_one_is_restarted():
    checks = {"ready": {"http": "/", "interval": 0.05}, "live": {"tcp": "http", "interval": 0.05}}
    app = skerry.start(
        app_of(
            web=WEB
            | checks
            | {"live": {"command": "test ! -e dead", "interval": 0.05, "timeout": 0.5}}
        )
    )
    [first] = pids(app, "web")
    Path("sick").touch()
    wait_until(lambda: app.endpoints() == {"web": {}})
    assert (instances(app, "web")[0].reason, pids(app, "web")) == ("GET / answered 503", [first])
    Path("sick").unlink()
    ready(app, "web")
    Path("dead").touch()
    wait_until(lambda: not alive(first))
    Path("dead").unlink()
    ready(app, "web", [first])
    assert "failed its liveness check" in str(app.explain("web")[0].last_exit)


def test_a_service_that_was_ready_keeps_trying_and_explains_its_delay():
    app = skerry.start(
        app_of(
            web={
                "command": "test -e broken && echo no db && exit 9; sleep 600",
                "failures": {"max_delay": 0.5},
            }
        )
    )
    Path("broken").touch()
    os.kill(pids(app, "web")[0], signal.SIGKILL)
    wait_until(lambda: instances(app, "web")[0].restarts > 6)
    reason = wait_until(lambda: "delay" in (found := app.explain("web")[0].reason or "") and found)
    assert "a delay of 0.5 s (at most 0.5 s)" in reason
    assert reason.startswith("it exited with status 9: no db; ")
    Path("broken").unlink()
    ready(app, "web")


def test_memory_is_enforced():
    hog = ["python", "-c", "import time; x = b'x' * (300 << 20); time.sleep(60)"]
    app = skerry.start(
        app_of(job={"command": hog, "memory": "100m", "restart": "never"}), wait=False
    )
    with pytest.raises(skerry.AppError, match=r"limit of 100MiB \(out of memory\)"):
        app.result()


def test_stop_signals_the_whole_tree_and_kills_it_after_the_grace():
    stubborn = "import signal; signal.signal(15, lambda *_: print('ignored'))" + SERVER
    Path("stubborn.py").write_text(stubborn)
    role = WEB | {"command": "python stubborn.py ${port.http}; echo never", "stop": {"grace": 1}}
    app = skerry.start(app_of(web=role))
    port = instances(app, "web")[0].ports["http"]
    app.stop()
    assert logged(app) == ["ignored"]
    socket.create_server(("127.0.0.1", port)).close()


def test_no_port_is_given_out_twice_and_one_that_is_taken_is_replaced():
    late = WEB | {
        "command": 'until [ -e go ]; do sleep .05; done; exec python -c "$SERVER" ${port.http}'
    }
    late |= {"instances": 4, "env": {"SERVER": SERVER}, "ready": {"tcp": "http"}}
    apps = [skerry.start(app_of(name, web=late), wait=False) for name in "ab"]
    wait_until(lambda: all(all(pids(app, "web")) for app in apps))
    ports = [each.ports["http"] for app in apps for each in instances(app, "web")]
    assert len(set(ports)) == 8
    with socket.create_server(("127.0.0.1", ports[0])):
        Path("go").touch()
        apps[0].wait_ready()
        addresses = apps[0].endpoints()["web"]["http"]
        assert f"127.0.0.1:{ports[0]}" not in addresses
        assert [get(address) for address in addresses] == ["1"] * 4


def test_a_fixed_port_that_is_in_use_is_named():
    with contextlib.closing(socket.create_server(("127.0.0.1", 0))) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(skerry.AppError, match=f"found port {port} in use"):
            skerry.start(app_of(web=WEB | {"ports": {"http": port}}))


def test_flexing_up_reports_an_instance_that_cannot_start():
    app = skerry.start(
        app_of(
            web={"command": "[ ${instance.index} = 0 ] || { echo one only; exit 1; }; sleep 600"}
        )
    )
    with pytest.raises(skerry.AppError, match=r"(?s)web.1 does not become ready.*one only"):
        app.flex("web", 2)
    assert app.status().state == "running"


def test_one_instances_trouble_harms_neither_its_driver_nor_its_supervisor():
    deep = "import os\nfor _ in range(1100): os.mkdir('d'); os.chdir('d')"
    odd = {"templates": {"t": {"text": "{{ '%c' % (0xD800 if instance.index else 65) }}"}}}
    job = odd | {"command": ["python", "-c", deep], "restart": "never"}
    app = skerry.start(app_of(web=SLEEPER | odd, job=job | {"instances": 0}))
    before = pids(app, "web")
    app.flex("job", 1)
    wait_until(lambda: instances(app, "job")[0].state == "finished")
    with pytest.raises(skerry.AppError, match="UnicodeEncodeError"):
        app.flex("web", 2)
    assert pids(app, "web")[:1] == before
    subprocess.run(["rm", "-rf", f"{os.environ['SKERRY_HOME']}/apps/app/work"], check=True)


def test_a_slow_check_is_given_longer_and_no_line_of_a_secret_shows(monkeypatch):
    monkeypatch.setenv("SOURCE", "user=me\npassword=hunter2\n")
    check = {"command": 'test -e go && sleep 2.2 || { printf %s "$A"; exit 1; }', "interval": 0.1}
    role = SLEEPER | {"env": {"A": "${secret.a}"}, "secrets": {"a": {"env": "SOURCE"}}}
    app = skerry.start(app_of(web=role | {"ready": check}), wait=False)
    assert "[secret]" in wait_until(
        lambda: "check" in (r := instances(app, "web")[0].reason or "") and r
    )
    Path("go").touch()
    app.wait_ready()


def test_a_check_that_prints_a_long_secret_shows_none_of_it(monkeypatch):
    monkeypatch.setenv("SOURCE", "hush" * 2000)
    role = SLEEPER | {"env": {"A": "${secret.a}"}, "secrets": {"a": {"env": "SOURCE"}}}
    app = skerry.start(app_of(a=role | {"ready": {"command": "echo $A; false"}}), wait=False)
    wait_until(lambda: "exited" in (instances(app, "a")[0].reason or ""))
    assert instances(app, "a")[0].reason.endswith(": [secret]")


def test_a_plan_shows_every_difference(monkeypatch):
    def spec(last, **more):
        monkeypatch.setenv("SOURCE", f"secret-{last}")
        env = {"LONG": "x" * 300 + last, "A": "${secret.a}"}
        return app_of(a=SLEEPER | {"env": env, "secrets": {"a": {"env": "SOURCE"}}, **more})

    skerry.start(spec("1"))
    role, whole = skerry.plan(spec("2", memory="1GiB") | {"lifetime": "1h"})
    assert role.differences == [
        f'env.LONG: ...{"x" * 50}1" -> ...{"x" * 50}2"',
        "resources.memory_bytes: unset -> 1GiB",
        "secrets.a: a new value",
    ]
    assert whole.differences == ["lifetime_seconds: unset -> 3600.0"]
