"""The core under seeded faults, and proof that the simulation can tell."""

import pytest

from skerry.core import containers, fleet, placement
from skerry.testing import SimulationFailure, simulate


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_invariants_hold_and_the_app_converges(first):
    for seed in range(first, first + 100):
        assert simulate(seed).manager.grants == {}


@pytest.mark.parametrize(
    "seed",
    [46969, 50168, 52716],
    ids=["a wait with no reason", "an upgrade before the first", "a home that was given up"],
)
def test_a_rare_story_converges(seed):
    assert simulate(seed).manager.grants == {}


def test_a_seed_replays_exactly():
    assert simulate(7).effects == simulate(7).effects != simulate(8).effects


def forget_that_it_holds_data(real):
    def ask(*args, **kwargs):
        container = real(*args, **kwargs)
        container.holds_data = False
        return container

    return ask


@pytest.mark.parametrize(
    ("owner", "name", "plant", "symptom"),
    [
        (placement, "ask", forget_that_it_holds_data, "runs twice|nothing says so"),
        (placement, "clashes", lambda real: lambda *_: False, "share a"),
        (fleet.Fleet, "_compare", lambda real: lambda *_: None, "did not converge"),
        (containers, "needs_signal", lambda real: lambda *_: False, "wrong addresses"),
    ],
)
def test_a_planted_bug_is_caught_with_its_seed(owner, name, plant, symptom, monkeypatch):
    monkeypatch.setattr(owner, name, plant(getattr(owner, name)))
    with pytest.raises(SimulationFailure, match=rf"(?s)({symptom}).*replay it with seed=\d+"):
        list(map(simulate, range(400)))
