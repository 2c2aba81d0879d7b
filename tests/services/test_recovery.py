"""Upgrades, and drivers that die."""

import asyncio
import concurrent.futures
import os
import shutil
import signal
import threading
from pathlib import Path
from unittest import mock

import psutil
import pytest
from support import (
    SLEEPER,
    WEB,
    alive,
    app_of,
    get,
    instances,
    logged,
    pids,
    ready,
    spec_file,
    until,
    wait_until,
)

import skerry
from skerry import clusters
from skerry.clusters import resolve
from skerry.clusters.local.site import LocalSite
from skerry.services import charter
from skerry.services.specs import SpecCharter
from skerry.store import Conflict, private
from skerry.store.record import Ledger
from skerry.wire import messages
from skerry.wire.frames import CONTROL_LIMIT_BYTES
from skerry.wire.handshake import introduce, make_hello
from skerry.wire.transport import Transport

QUICK = WEB | {"instances": 3, "stop": {"drain": 0.1}}


def versions(app):
    return [get(address) for address in app.endpoints()["web"]["http"]]


def kill_driver(app, *, keeper=False):
    driver = psutil.Process(app.status().driver.pid)
    victims = [driver.parent(), driver] if keeper else [driver]
    for process in victims:
        process.kill()
    wait_until(lambda: not any(alive(process.pid) for process in victims))
    return driver.pid


def test_a_killed_driver_comes_back_and_adopts_its_instances(cluster):
    app = skerry.start(app_of(web=SLEEPER | {"instances": 2}), cluster)
    before = pids(app, "web")
    dead = kill_driver(app)
    app.flex("web", "+1")
    status = app.status()
    assert (status.state, pids(app, "web")[:2]) == ("running", before)
    assert status.driver.pid != dead
    os.kill(psutil.Process(before[0]).ppid(), signal.SIGKILL)
    assert len(ready(app, "web", before[:1])) == 3
    assert not alive(before[0])


@pytest.mark.parametrize("command", ["start", "stop"])
def test_an_app_whose_keeper_died_too_says_so_and_is_taken_up_again(cli, command, survivors):
    app = skerry.start(app_of(web=SLEEPER | {"instances": 2}))
    before = pids(app, "web")
    kill_driver(app, keeper=True)
    os.kill(before[1], signal.SIGKILL)
    status = cli("status", "app", "--json")
    assert (status["state"], status["driver"]) == ("unknown", None)
    cli(command, "app")
    if command == "start":
        assert ready(app, "web", before[1:])[0].pid == before[0]
    assert [process.name() for process in survivors()].count("sleep") == 2 * (command == "start")


def test_after_a_reboot_start_brings_everything_back():
    app = skerry.start(
        app_of(db={"command": "ls ${instance.data}; touch ${instance.data}/kept; sleep 600"})
    )
    LocalSite("app").kill(None)
    app.start()
    assert (instances(app, "db")[0].state, logged(app)) == ("ready", ["kept"])


def test_a_frozen_driver_is_not_shown_as_running_and_force_ends_it(monkeypatch, survivors):
    monkeypatch.setattr("skerry.client.calls.ANSWER_SECONDS", 0.2)
    monkeypatch.setattr("skerry.client.contact.COMEBACK_SECONDS", 0.2)
    app = skerry.start(app_of(web=SLEEPER))
    os.kill(app.status().driver.pid, signal.SIGSTOP)
    assert app.status().state == "unknown"
    app.stop(force=True)
    assert (app.status().state, survivors()) == ("stopped", [])


def test_a_driver_whose_record_was_claimed_leaves_without_acting():
    app = skerry.start(app_of(web=SLEEPER))
    [instance], driver = pids(app, "web"), app.status().driver.pid
    ledger, stale = (Ledger(LocalSite("app").store) for _ in range(2))
    ledger.record.epoch += 1
    ledger.save(ledger.record)
    stale.record.epoch += 5
    with pytest.raises(Conflict):
        stale.save(stale.record)
    app.flex("web", "+1")
    assert not alive(driver)
    assert (len(pids(app, "web")), pids(app, "web")[0]) == (2, instance)


def test_only_the_right_key_and_a_current_epoch_are_let_in(cluster):
    app = skerry.start(app_of(web=SLEEPER), cluster)
    before, site = app.status(), LocalSite("app")
    record, keys = Ledger(site.store).record, private.read_keys(site.store)
    [supervisor] = record.state.supervisors.values()
    for knock in messages.Knock(keys.client_token, 9), messages.Knock(keys.evaluator_token, 0):
        link = Transport(keys.driver).connect(supervisor)
        with link.socket, pytest.raises(ConnectionError):
            link.secure(), link.send(messages.encode(knock)), link.read()
    link = Transport(keys.evaluator).connect(record.driver.address)
    with pytest.raises(ConnectionError):
        introduce(link, make_hello(keys.evaluator_token), CONTROL_LIMIT_BYTES)
    assert app.status() == before


def test_a_damaged_record_is_reported_and_left_as_it_is(cli):
    spec = spec_file(web=SLEEPER)
    skerry.start(spec).stop()
    record = Path(LocalSite("app").store.location)
    record.write_bytes(damaged := record.read_bytes()[:-20])
    for args in ["status", "app"], ["start", "app"], ["start", spec], ["destroy", "app", "--yes"]:
        assert f"{record} is damaged" in cli(*args, expect=1)
    assert cli("list", "--json")[0]["state"] == "damaged"
    assert record.read_bytes() == damaged
    record.write_text('{"format": 99}')
    assert "newer Skerry" in cli("status", "app", expect=1)


def test_stored_formats_of_version_1_open(tmp_path):
    stored = Path(__file__).parent.parent / "fixtures" / "format-1"
    shutil.copytree(stored, Path(os.environ["SKERRY_HOME"], "apps"))
    assert skerry.connect("answer").result() == {"total": 42}
    app = skerry.connect("shop")
    assert {name: role.desired for name, role in app.status().roles.items()} == {"db": 2, "web": 3}
    app.start()
    assert [each.host for each in instances(app, "db")] == ["host-1", "host-2"]
    assert "the secret has 8 characters" in logged(app, "web", 0)


def test_an_upgrade_goes_on_through_a_killed_driver_and_touches_no_other_role():
    app = skerry.start(app_of(web=QUICK, db=SLEEPER))
    db = pids(app, "db")
    with concurrent.futures.ThreadPoolExecutor() as threads:
        upgrade = threads.submit(
            app.upgrade, app_of(web=QUICK | {"env": {"VERSION": 2}}, db=SLEEPER)
        )
        wait_until(lambda: any(not each.up_to_date for each in instances(app, "web")))
        kill_driver(app)
        upgrade.result()
    assert (versions(app), pids(app, "db")) == (["2"] * 3, db)


def test_an_upgrade_with_no_spare_host_goes_one_at_a_time():
    web = QUICK | {"spread": "host"}
    app = skerry.start(app_of(web=web), "local?hosts=3")
    app.upgrade(app_of(web=web | {"env": {"VERSION": 2}}), wait=False)
    while (status := app.status()).upgrade.state != "done":
        assert status.roles["web"].ready >= 2
    assert versions(app) == ["2"] * 3
    assert len({each.host for each in instances(app, "web")}) == 3


def test_a_bad_upgrade_is_rolled_back_with_the_reason(cli):
    app = skerry.start(spec_file("good.json", web=QUICK))
    before = pids(app, "web")
    bad = QUICK | {"env": {"SICK": 1}, "ready": {"http": "/", "timeout": 2}}
    error = cli("upgrade", "app", spec_file("bad.json", web=bad), expect=1)
    assert "failed and was rolled back" in error
    assert "web.0 was not ready within 2 s: GET / answered 503" in error
    cli("upgrade", "app", "good.json")
    assert pids(app, "web") == before


@pytest.mark.parametrize("on_change", ["restart", "SIGHUP"])
def test_a_dependent_learns_of_a_new_address(on_change):
    script = "trap 'cat peers' HUP; cat peers; while :; do sleep .05; done"
    proxy = {
        "command": script,
        "templates": {"peers": "{{ roles.web.http }}\n"},
        "on_change": on_change,
    }
    app = skerry.start(app_of(web=WEB, proxy=proxy))
    before = pids(app, "proxy")
    app.flex("web", 2)
    wait_until(lambda: logged(app, "proxy")[-1] == ",".join(app.endpoints()["web"]["http"]))
    assert (pids(app, "proxy") == before) == (on_change == "SIGHUP")


def test_data_is_never_held_twice_when_a_killed_run_is_started_again_at_once(python):
    script = 'trap "" TERM; : ${instance.data}; kill -0 $(cat pid) && echo twice; echo $$ > pid'
    spec = spec_file(db={"command": f"exec 2>&-; {script}; echo up; while :; do sleep .05; done"})
    attached = python("", "-m", "skerry", "run", spec)
    assert attached.stdout.readline() == "up\n"
    attached.kill()
    attached.wait()
    app = skerry.start(spec, wait=False)
    app.flex("db", 1)
    assert "twice" not in logged(app)
    app.stop(force=True)


def test_stopping_by_force_in_mid_upgrade_leaves_the_spec_that_worked():
    app = skerry.start(app_of(web=SLEEPER, old=SLEEPER))
    app.upgrade(app_of(web=SLEEPER | {"ready": {"command": "false"}}), wait=False)
    app.stop(force=True)
    app.start()
    assert list(app.status().roles) == ["web", "old"]


def test_an_app_whose_record_is_lost_can_be_stopped_and_finds_its_data_again(cli, survivors):
    db = {"command": ": ${instance.data}; sleep 600"}
    app = skerry.start(app_of(z=db, a=db), "local?hosts=3")
    homes = [instances(app, role)[0].host for role in "az"]
    Path(record := LocalSite("app").store.location).write_text("{")
    cli("stop", "app", "--force")
    assert survivors() == []
    os.unlink(record)
    skerry.start(app_of(a=db, z=db), "local?hosts=3")
    assert [instances(app, role)[0].host for role in "az"] == homes


def test_a_spread_that_the_data_rules_out_is_refused():
    db = {"command": ": ${instance.data}; sleep 600", "instances": 2}
    app = skerry.start(app_of(db=db))
    with pytest.raises(skerry.UsageError, match="2 of its instances must return to localhost"):
        app.upgrade(app_of(db=db | {"spread": "host"}))


def test_a_driver_does_not_leave_while_a_write_of_its_record_could_still_land():
    app = skerry.start(app_of(web=SLEEPER))
    app.stop()
    site = clusters.resolve("local").site(app.name)
    ledger, began, may_land = Ledger(site.store), threading.Event(), threading.Event()
    ledger.write = lambda _: (began.set(), may_land.wait(30))

    async def main():
        recording = asyncio.ensure_future(SpecCharter(site, ledger).record())
        await until(began.is_set)
        recording.cancel()
        left_early, _ = await asyncio.wait([recording], timeout=0.05)
        may_land.set()
        await asyncio.wait([recording])
        return left_early

    assert not asyncio.run(main())


def test_a_driver_that_cannot_read_its_record_waits_to_learn_whether_it_was_replaced(monkeypatch):
    async def confirm():
        old, successor = (charter.AppCharter(site, Ledger(site.store)) for _ in range(2))
        successor.app.epoch += 1
        await successor.record()
        ledgers = mock.Mock(side_effect=[OSError("cut off"), Ledger(site.store)])
        monkeypatch.setattr(charter, "Ledger", ledgers)
        confirming = asyncio.ensure_future(old.confirm())
        await asyncio.wait_for(old.superseded, 10)
        return confirming.done()

    skerry.start(app_of(a=SLEEPER)).stop()
    site = resolve(None).site("app")
    monkeypatch.setattr(charter, "_RETRY_SECONDS", 0)
    assert not asyncio.run(confirm())
