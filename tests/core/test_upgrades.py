import pytest
from scenario import did, hosts, instances, spec, started, states

from skerry.core import effects
from skerry.testing import Simulation

WEB = {"instances": 3, "ports": ["http"]}
NEW = {"env": {"VERSION": 2}}


def watch(simulation, role):
    """Runs the upgrade out. Returns the fewest that were ready and the most that ran at once."""
    ready, running = [], []

    def over():
        running.append(len(simulation.running(role)))
        ready.append(sum(each.ready for each in simulation.running(role)))
        return simulation.fleet and simulation.status().upgrade.state in (
            "done",
            "rolled back",
            "failed",
        )

    assert simulation.run(3600, until=over)
    return min(ready), max(running)


def revisions(simulation, role):
    return {each.start.revision for each in simulation.running(role)}


@pytest.mark.parametrize(
    ("cluster", "settings", "extremes"),
    [
        ("local?hosts=3", {}, (3, 4)),
        ("local?hosts=3", {"upgrade": {"surge": 3}}, (3, 6)),
        ("local?hosts=3", {"upgrade": {"unavailable": 2}}, (1, 3)),
        ("local?hosts=3", {"spread": "host"}, (2, 3)),
        ("local?cpus=3", {}, (2, 3)),
        ("local?hosts=3", {"command": "db ${instance.data}"}, (2, 3)),
        ("local?hosts=3", {"ports": {"http": 80}}, (2, 3)),
    ],
)
def test_an_upgrade_keeps_within_its_budget(cluster, settings, extremes):
    simulation = started(cluster, web=WEB | settings)
    old = revisions(simulation, "web")
    simulation.upgrade(spec(web=WEB | settings | NEW))
    assert watch(simulation, "web") == extremes
    assert simulation.status().upgrade.state == "done"
    assert not revisions(simulation, "web") & old


def test_a_role_with_data_is_replaced_in_place_and_its_dependents_are_not_touched():
    db = WEB | {"command": "db ${instance.data} ${roles.db.http}"}
    simulation = started(db=db, web={"env": {"DB": "${roles.db.http}"}})
    before = [(i.host, i.ports) for i in instances(simulation, "db")]
    simulation.upgrade(spec(db=db | NEW, web={"env": {"DB": "${roles.db.http}"}}))
    steps = [f"{verb} db.{i}" for i in range(3) for verb in ("stop", "release", "ask", "start")]
    assert did(simulation, 120) == steps
    assert [(i.host, i.ports) for i in instances(simulation, "db")] == before


def test_with_no_room_and_no_unavailability_allowed_an_upgrade_gives_up_unharmed():
    web = WEB | {"upgrade": {"unavailable": 0, "timeout": 60}}
    simulation = started("local?cpus=3", web=web)
    simulation.upgrade(spec(web=web | NEW))
    assert watch(simulation, "web") == (3, 3)
    assert "no progress for 60 s: no host has room" in simulation.status().upgrade.reason


@pytest.mark.parametrize("behaviour", ["crashes", "hangs"])
@pytest.mark.parametrize(("settings", "fewest"), [({}, 3), ({"upgrade": {"surge": 0}}, 2)])
def test_a_bad_upgrade_is_rolled_back_with_its_added_and_removed_roles(behaviour, settings, fewest):
    simulation = started(web=WEB | settings, old={})
    good, [bystander] = revisions(simulation, "web"), simulation.running("old")
    simulation.upgrade(spec(web=WEB | settings | NEW, added={}), web=behaviour)
    simulation.flex("web", 3)
    assert watch(simulation, "web")[0] == fewest
    assert simulation.status().upgrade.state == "rolled back"
    assert (revisions(simulation, "web"), states(simulation, "web")) == (good, ["ready"] * 3)
    assert (simulation.running("old"), simulation.running("added")) == ([bystander], [])


def test_without_rollback_a_bad_upgrade_stops_where_it_is_until_the_next():
    web = WEB | {"upgrade": {"surge": 0, "rollback": False}}
    simulation = started(web=web)
    simulation.upgrade(spec(web=web | NEW), web="crashes")
    simulation.run(600)
    assert (simulation.status().upgrade.state, simulation.status().roles["web"].ready) == (
        "failed",
        2,
    )
    simulation.upgrade(spec(web=web))
    assert watch(simulation, "web")[0] == 2
    assert states(simulation, "web") == ["ready"] * 3


def test_stopping_during_a_bad_upgrade_leaves_the_spec_that_worked():
    simulation = started(web=WEB)
    good = revisions(simulation, "web")
    simulation.upgrade(spec(web=WEB | NEW), web="hangs")
    simulation.stop()
    simulation.run(30)
    simulation.start()
    simulation.run(10)
    assert revisions(simulation, "web") == good


def test_roles_are_added_and_removed_and_a_flexed_count_stands_until_the_spec_changes_it():
    simulation = started(web=WEB, old={})
    simulation.flex("web", 4)
    did(simulation)
    simulation.upgrade(spec(web=WEB, added={}))
    assert did(simulation, 30) == ["ask added.0", "start added.0", "stop old.0", "release old.0"]
    assert {name: r.desired for name, r in simulation.status().roles.items()} == {
        "web": 4,
        "added": 1,
    }
    simulation.upgrade(spec(web=WEB | {"instances": 2}))
    assert simulation.status().roles["web"].desired == 2


@pytest.mark.parametrize("moment", range(0, 60, 3))
def test_an_upgrade_continues_under_a_new_driver(moment):
    simulation = started(web=WEB)
    simulation.upgrade(spec(web=WEB | NEW))
    simulation.after(moment / 2, simulation.kill_driver)
    assert watch(simulation, "web") == (3, 4)
    assert simulation.status().upgrade.state == "done"


@pytest.mark.parametrize("on_change", ["SIGHUP", "restart"])
def test_an_old_instance_is_stopped_only_once_nothing_points_at_it(on_change):
    proxy = {"instances": 2, "env": {"TO": "${roles.web.http}"}, "on_change": on_change}
    simulation = started(web=WEB, proxy=proxy)
    before = simulation.running("proxy")
    simulation.upgrade(spec(web=WEB | NEW, proxy=proxy))

    def over():
        serving = {each.ports["http"] for each in simulation.running("web") if each.ready}
        proxies = [each for each in simulation.running("proxy") if each.ready]
        assert proxies
        assert all(a.ports["http"] in serving for p in proxies for a in p.start.views["web"])
        return simulation.status().upgrade.state == "done"

    assert simulation.run(600, until=over)
    assert (simulation.running("proxy") == before) == (on_change == "SIGHUP")


def test_peers_get_each_others_addresses_before_any_is_ready():
    simulation = started(db={"instances": 0})
    simulation.upgrade(spec(db=WEB | {"env": {"PEERS": "${roles.db.http}"}}), db="hangs")
    simulation.run(10)
    starts = [effect for effect in simulation.effects if isinstance(effect, effects.Start)]
    assert [[peer.host for peer in start.views["db"]] for start in starts] == [
        hosts(simulation, "db")
    ] * 3


def test_an_instance_that_finds_no_room_does_not_keep_its_peers_on_old_addresses():
    web = {"instances": 4, "env": {"CACHE": "${roles.cache.http}"}, "hosts": ["host-1"]}
    simulation = Simulation("local?hosts=2&cpus=3")
    simulation.start(
        spec(web=web | {"instances": 3}, cache={"ports": ["http"], "hosts": ["host-2"]})
    )
    simulation.run(15)
    simulation.flex("web", 4)
    simulation.flex("cache", 2)
    simulation.run(300)
    assert [len(each.start.views["cache"]) for each in simulation.running("web")] == [2] * 3


def test_a_rollback_that_fails_too_says_so():
    db = {"command": "db ${instance.data}"}
    simulation = started(db=db)
    simulation.upgrade(spec(db=db), db="crashes")  # from now on, as if its data were spoilt
    simulation.upgrade(spec(db=db | NEW), db="crashes")
    simulation.run(400)
    assert simulation.status().upgrade.state == "failed"
    assert "the rollback failed too" in simulation.status().upgrade.reason


def test_a_driver_that_comes_back_late_blames_nobody_for_the_wait():
    simulation = started(web=WEB)
    simulation.upgrade(spec(web=WEB | NEW))
    simulation.run(60, until=lambda: any(isinstance(e, effects.Stop) for e in simulation.effects))
    simulation.kill_driver(for_seconds=3600)
    simulation.run(4000)
    assert simulation.status().upgrade.state == "done"
    assert not any(getattr(effect, "unresponsive", False) for effect in simulation.effects)


def test_a_role_that_a_halted_upgrade_removed_does_not_start_again():
    web = {"upgrade": {"rollback": False}}
    simulation = started(web=web, old={})
    simulation.upgrade(spec(web=web | NEW), web="hangs")
    simulation.run(120)
    simulation.stop()
    simulation.run(30)
    simulation.start()
    simulation.run(30)
    assert simulation.running("old") == []


def test_a_rollback_does_not_run_a_finished_job_again():
    simulation = started(web={}, migrate={"restart": "never"})
    did(simulation, 30)
    simulation.upgrade(spec(web={}, migrate={"restart": "never"} | NEW), migrate="crashes")
    assert did(simulation, 60).count("start migrate.0") == 1
    assert simulation.status().upgrade.state == "rolled back"
