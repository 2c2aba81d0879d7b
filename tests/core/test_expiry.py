"""Containers with a time limit of 400 s, whose successors are asked for after 300."""

from scenario import did, hosts, instances, spec, started, states

from skerry.core import effects, facts
from skerry.core.fleet import Fleet
from skerry.core.state import State
from skerry.model.exits import Cause, Exit
from skerry.model.resources import Resources
from skerry.model.roles import Grant, Role
from skerry.testing import Faults, Simulation


def limit(simulation):
    for name in list(simulation.manager.grants):
        simulation.tell(facts.Expiring(name, 400, 400))


def test_a_service_starts_its_successor_before_it_stops():
    simulation = started(web={"stop": {"drain": 0}})
    limit(simulation)
    assert did(simulation, 295) == []
    assert did(simulation, 30) == ["ask web.0", "start web.0", "stop web.0", "release web.0"]
    assert states(simulation, "web") == ["ready"]


def test_members_with_data_are_replaced_one_at_a_time():
    simulation = started(db={"command": "run ${instance.data}", "instances": 2, "spread": "host"})
    limit(simulation)
    before, turn = hosts(simulation, "db"), ["stop db.{}", "release db.{}", "start db.{}"]
    turns = [step.format(n) for n in (0, 1) for step in turn]
    assert did(simulation, 340) == ["ask db.0", "ask db.1", *turns]
    assert hosts(simulation, "db") == before


def test_a_request_that_would_be_the_same_keeps_its_place_in_the_queue():
    simulation = Simulation("local?hosts=2", faults=Faults(ignores_spread=True))
    simulation.start(spec(web={"instances": 3, "spread": "host"}))
    did(simulation, 60)
    assert did(simulation, 300) == []


def test_with_no_room_for_a_successor_it_stops_in_time_for_its_grace():
    simulation = started("local?cpus=1", web={"stop": {"drain": 0, "grace": 20}})
    limit(simulation)
    assert did(simulation, 370) == ["ask web.0"]
    assert did(simulation, 30) == ["stop web.0", "release web.0", "start web.0"]


def test_a_successor_that_is_lost_before_its_turn_is_no_restart():
    simulation = started(web={"stop": {"drain": 0}})
    [first] = simulation.manager.grants
    limit(simulation)
    assert did(simulation, 295) == []
    assert simulation.run(30, lambda: len(simulation.manager.grants) > 1)
    [second] = simulation.manager.grants.keys() - {first}
    simulation.tell(facts.Ended(second, Exit(Cause.PREEMPTED, "was preempted")))
    assert did(simulation, 30)[-3:] == ["start web.0", "stop web.0", "release web.0"]
    assert instances(simulation, "web")[0].restarts == 0


def test_a_job_runs_to_the_very_end():
    simulation = Simulation("local")
    simulation.start(spec(job={"restart": "on-failure"}), job="serves")
    did(simulation)
    limit(simulation)
    assert did(simulation, 399) == []


class Worker:
    def __init__(self):
        self.fleet, self.now = Fleet(State(phase="running")), 0
        [self.first] = self.asked(self.tell(facts.Defined(Role("w", 1))))
        self.grant(self.first)
        self.tell(facts.Alive(self.first, 1), facts.Expiring(self.first, 400, 400))

    def tell(self, *told, at=None):
        self.now = at or self.now
        done = [effect for fact in told for effect in self.fleet.step(fact, self.now)]
        return [effect for effect in done if not isinstance(effect, effects.Survey)]

    def asked(self, done):
        return [ask.container for e in done if isinstance(e, effects.Request) for ask in e.asks]

    def grant(self, name):
        grant = Grant(name, "h", "r", "h", Resources(), name)
        return self.tell(facts.Granted(grant), facts.Connected(name))


def kinds(done):
    return list(dict.fromkeys(type(effect).__name__ for effect in done))


def test_a_worker_drains_once_its_successor_is_there_and_only_then_hands_over():
    worker = Worker()
    [second] = worker.asked(worker.tell(facts.Tick(), at=301))
    assert kinds(worker.grant(second)) == ["Launch", "Drain"]
    assert kinds(worker.tell(facts.Drained(worker.first))) == ["Stop"]
    _, vacated, start = worker.tell(facts.Ended(worker.first, Exit(Cause.OWN_FAULT, "left")))
    assert (vacated.exit.cause, vacated.final) == (Cause.EXPIRED, False)
    assert start.grant.container == second


def test_a_successor_that_fails_or_is_refused_costs_the_worker_nothing():
    worker = Worker()
    [second] = worker.asked(worker.tell(facts.Tick(), at=301))
    done = worker.tell(facts.Ended(second, Exit(Cause.OWN_FAULT, "broke")))
    assert kinds(done) == ["Release", "Request"]
    assert kinds(worker.tell(facts.Refused(*worker.asked(done), "no"))) == ["Release"]
    assert "Drain" in kinds(worker.tell(facts.Tick(), at=390))
