import pytest
from scenario import did, hosts, instances, spec, started, states

from skerry.core import effects, facts
from skerry.model.exits import Cause, Exit
from skerry.model.resources import Resources
from skerry.model.roles import Grant
from skerry.testing import Simulation


def test_an_instance_is_asked_for_once_started_and_given_back():
    simulation = Simulation()
    simulation.start(spec(web={}))
    assert did(simulation, 100) == ["ask web.0", "start web.0"]
    simulation.flex("web", 0)
    assert did(simulation, 100) == ["stop web.0", "release web.0"]


@pytest.mark.parametrize(
    ("room", "before", "after", "expected"),
    [
        (1, 5, 3, ["release web.3", "release web.4"]),
        (2, 4, 1, ["stop web.1", "release web.2", "release web.3", "release web.1"]),
        (1, 3, 4, ["ask web.3"]),
        (2, 4, 8, ["ask web.4", "ask web.5", "ask web.6", "ask web.7"]),
        (6, 6, 4, ["stop web.4", "stop web.5", "release web.4", "release web.5"]),
    ],
)
def test_flexing_changes_only_the_difference(room, before, after, expected):
    simulation = started(f"local?cpus={room}", web={"instances": before})
    simulation.flex("web", after)
    assert sorted(did(simulation)) == sorted(expected)
    assert did(simulation) == []


def test_scaling_down_cancels_a_waiting_request_before_it_stops_an_instance():
    simulation = started("local?hosts=3&cpus=1", web={"instances": 3})
    simulation.lose_host(hosts(simulation, "web")[0])
    did(simulation)
    simulation.flex("web", 2)
    assert did(simulation) == ["release web.0"]
    assert [(i.index, i.state) for i in instances(simulation, "web")] == [
        (1, "ready"),
        (2, "ready"),
    ]


def test_scaling_down_leaves_no_gap_among_instances_with_data():
    simulation = started(db={"instances": 3, "command": "db ${instance.data}"})
    simulation.lose_host(hosts(simulation, "db")[0])
    simulation.run(5)
    simulation.flex("db", 2)
    simulation.run(15)
    assert [(i.index, i.state) for i in instances(simulation, "db")] == [
        (0, "waiting"),
        (1, "ready"),
    ]


def test_flexing_one_role_touches_no_other():
    simulation = started(a={"instances": 6}, b={"instances": 5}, c={"instances": 4})
    simulation.flex("a", 0)
    assert {word.split()[1][0] for word in did(simulation)} == {"a"}


def test_a_grant_that_nobody_asked_for_is_released():
    simulation = started(web={})
    simulation.tell(facts.Granted(Grant("web.7-99", "host-1", "r", "a", Resources(), "s")))
    assert simulation.effects == [effects.Release("web.7-99")]


def test_facts_that_are_repeated_or_about_nothing_change_nothing():
    simulation = started(web={})
    [container] = simulation.running("web")
    before, name = simulation.status(), container.grant.container
    for fact in (
        facts.Granted(container.grant),
        facts.Alive(name, 1),
        facts.Waiting(name, "late"),
        facts.Alive("web.0-99", 1),
        facts.Ended("web.0-99", Exit(Cause.OWN_FAULT, "")),
    ):
        simulation.tell(fact)
    assert (simulation.effects, simulation.status()) == ([], before)


def test_sizes_reach_the_cluster_as_given_or_as_defaults():
    simulation = started(big={"cpus": 2, "memory": "1g"}, plain={})
    sizes = [simulation.running(role)[0].grant.resources for role in ("big", "plain")]
    assert sizes == [Resources(2, 1 << 30), Resources(1, 0)]


def test_a_new_driver_adopts_everything_and_does_nothing():
    simulation = started(web={"instances": 3, "ports": ["http"]}, db={"instances": 2})
    before = simulation.status()
    simulation.kill_driver()
    assert did(simulation, 100) == []
    assert simulation.status() == before


def test_a_gang_starts_together_or_not_at_all():
    simulation = started("local?cpus=3", other={}, team={"instances": 3, "gang": True})
    assert states(simulation, "team") == ["waiting"] * 3
    simulation.flex("other", 0)
    starts = [word for word in did(simulation, 30) if word.startswith("start")]
    assert starts == ["start team.0", "start team.1", "start team.2"]


def test_a_role_starts_after_its_dependencies_and_stops_before_them():
    roles = {"web": {"after": ["db", "migrate"]}, "migrate": {"restart": "never"}}
    simulation = Simulation()
    simulation.start(spec(**roles, db={"instances": 2, "ports": ["main"]}))
    assert "starts after db is ready" in instances(simulation, "web")[0].reason
    assert simulation.run(60, until=lambda: simulation.running("web"))
    assert states(simulation, "db") + states(simulation, "migrate") == [
        "ready",
        "ready",
        "finished",
    ]
    did(simulation)
    simulation.stop()
    assert did(simulation, 60)[:2] == ["stop web.0", "release web.0"]


def test_an_app_of_jobs_finishes():
    simulation = started(a={"restart": "never", "instances": 2}, b={"restart": "on-failure"})
    simulation.run(60)
    assert (simulation.status().state, simulation.manager.grants) == ("finished", {})


def test_a_lifetime_ends_the_app():
    simulation = Simulation()
    simulation.start(spec(web={}) | {"lifetime": "1h"})
    simulation.run(3599)
    assert simulation.status().state == "running"
    simulation.run(15)
    assert (simulation.status().state, simulation.manager.grants) == ("stopped", {})
