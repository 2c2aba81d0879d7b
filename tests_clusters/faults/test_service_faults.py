import time

from harm import MANAGER, PATIENCE_SECONDS, wait_until
from watched import converged, spec, tokens

import skerry

HARMLESS = "kill driver", "kill keeper", "restart manager", "freeze"


def test_a_service_keeps_its_instances_its_changes_and_its_data(name, cluster, harm):
    version, webs, chance, has_keeper = 0, 2, harm.chance, True
    app = skerry.start(spec(name, version), cluster, timeout=PATIENCE_SECONDS)
    before = first = converged(app, version)
    while len(harm.done) < harm.count:
        change = chance.choice([None, None, None, "flex", "upgrade"])
        if change == "flex":
            app.flex("web", webs := chance.randint(1, 3), wait=False)
        elif change == "upgrade":
            app.upgrade(spec(name, version := version + 1), wait=False)
        time.sleep(chance.choice([0, 0.01, 0.1, 1.2]) * bool(change))
        old = app.status().driver
        fault = harm.strike(name, app)
        if fault == "kill driver" and old and has_keeper:  # unlike a wait, status starts none
            wait_until(lambda old=old: (app.status().driver or old).epoch > old.epoch, "it is back")
        if fault in ("kill driver", "kill keeper"):
            has_keeper = fault == "kill driver" or MANAGER != "local"
        after = converged(app, version, webs)
        assert tokens(after) == tokens(first)
        if not change and (fault or "freeze").startswith(HARMLESS):
            assert after == before
        before = after
    harm.notice(name, app)
    app.stop(timeout=PATIENCE_SECONDS)
    harm.require_nothing_left(name)
    app.start(timeout=PATIENCE_SECONDS)
    assert tokens(converged(app, version, webs)) == tokens(first)
    app.destroy()
    app = skerry.start(spec(name, version), cluster, timeout=PATIENCE_SECONDS)
    assert not set(tokens(converged(app, version))) & set(tokens(first))
