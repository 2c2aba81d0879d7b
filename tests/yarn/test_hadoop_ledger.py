"""The races and failures that a real ResourceManager cannot be made to produce on demand."""

import pytest

from skerry import UsageError
from skerry.yarn import Container, ContainerId, ContainerRequest, NodeId, Resource
from skerry.yarn.ledger import Ledger


def ledger_with(*ids, **options):
    ledger = Ledger()
    for id in ids:
        ledger.request(ContainerRequest(id, Resource(128), **options))
    return ledger


def grant(id):
    return Container(ContainerId.parse(f"container_1_1_1_{id}"), NodeId("a", 1), request_id=id)


def rows(changes):
    return [(row.request_id, row.place, row.count, row.usable) for row in changes.rows()]


def test_a_request_is_sent_once_and_withdrawn_only_if_it_was_sent():
    ledger = ledger_with(1, 2, hosts={"a": "/r"}, strict=True)
    ledger.cancel(2)
    assert rows(ledger.take()) == [(1, "/r", 1, False), (1, "a", 1, True), (1, "*", 1, False)]
    assert rows(ledger.take()) == []
    ledger.cancel(1)
    assert rows(ledger.take()) == [(1, "/r", 0, False), (1, "a", 0, True), (1, "*", 0, False)]


def test_a_grant_that_crosses_a_cancellation_is_given_back_unseen():
    ledger = ledger_with(1)
    ledger.take()
    ledger.cancel(1)
    assert not ledger.granted(grant(1))
    assert ledger.take().releases == [grant(1).id]
    assert not ledger.ended(grant(1).id)


def test_a_restarted_manager_is_told_all_that_is_unconfirmed():
    ledger = ledger_with(1, 2, 3)
    ledger.set_blacklist(["b"])
    for container in grant(1), grant(2):
        ledger.granted(container)
        ledger.release(container.id)
    ledger.take()
    ledger.ended(grant(1).id)
    ledger.resync()
    changes = ledger.take()
    assert rows(changes) == [(3, "*", 1, True)]
    assert (changes.releases, changes.barred) == ([grant(2).id], ["b"])
    assert not ledger.recovered(grant(2))


def test_a_bad_request_is_found_in_few_calls_and_the_rest_arrive():
    ledger, arrived, refused, barred, calls = ledger_with(*range(1000)), [], [], [], 0
    ledger.set_blacklist(["b"])
    while (changes := ledger.take()).requests:
        calls += 1
        if 700 not in (ids := [request.id for request in changes.requests]):
            arrived += ids
            barred += changes.barred
        elif culprit := ledger.rejected(changes):
            refused.append(culprit.id)
    assert (refused, barred) == ([700], ["b"])
    assert arrived == [id for id in range(1000) if id != 700]
    assert calls < 50


def test_requests_that_could_never_work():
    with pytest.raises(UsageError, match="already waiting"):
        ledger_with(1, 1)
    with pytest.raises(UsageError, match="name each host"):
        ledger_with(1, racks=["/r"], strict=True)
    with pytest.raises(UsageError, match="a blacklist is"):
        Ledger().set_blacklist(["*"])
