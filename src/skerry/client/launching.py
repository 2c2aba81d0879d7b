"""Writing what a new run of an app needs, before its driver starts."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from skerry.clusters import directory
from skerry.clusters.base import Cluster, Site
from skerry.core import facts, plans
from skerry.core.fleet import Fleet
from skerry.core.orders import check_homes
from skerry.core.state import State
from skerry.model.errors import AppError
from skerry.model.status import ENDED
from skerry.store import private
from skerry.store.record import FORMAT, Ledger, Record
from skerry.wire.keys import make_keys

if TYPE_CHECKING:
    from skerry.spec.loading import Deployment, Loaded

_LEAVING_SECONDS = 15.0  # for the driver of a run that has just ended
_STAGED_SECONDS = 600.0  # what is newer may belong to an upgrade that is on its way
_GLANCE_SECONDS = 0.1  # others take the claim for a moment, to see whether it is free


class AlreadyRunning(AppError):
    def __init__(self, name: str) -> None:
        fix = f"end it with `skerry stop {name}`; a spec can be changed with `skerry upgrade`"
        super().__init__(f"{name} is already running", fix=fix)


def end_if_dead(record: Record, site: Site) -> None:
    """Given that it has no driver."""
    if record.state.phase not in ENDED:
        if reason := "its attached driver died" if record.attached else site.obituary():
            plans.abandon(record.state, "failed", reason, time.time())


@contextlib.contextmanager
def claimed(site: Site, patience_seconds: float = _GLANCE_SECONDS) -> Iterator[Ledger]:
    """While this lasts the app has no driver, and nobody else can give it one."""
    deadline = time.monotonic() + _LEAVING_SECONDS
    while True:
        with site.claim(patience_seconds) as won:
            ledger = Ledger(site.store)
            if won:
                if ledger.record:
                    end_if_dead(ledger.record, site)
                yield ledger
                return
        running = ledger.record is None or ledger.record.state.phase not in ENDED
        if running or time.monotonic() > deadline:
            raise AlreadyRunning(site.name)


def compile_spec(
    loaded: Loaded, site: Site, cluster: Cluster, old: Record | None, *, attached: bool, write: bool
) -> Deployment:
    """With `write`, its secrets and files are put in the store."""
    stored = site.store.read("salt")
    salt = stored or os.urandom(32)
    deployment = loaded.compile("never" if attached else "always", salt, cluster.limits)
    if old:
        check_homes(old.state, deployment.plan)
    if write:
        site.stage_code(cluster, loaded.spec.folder)
    for each in deployment.roles if write else ():
        if each.secrets:
            if not stored:
                site.store.write("salt", stored := salt)
            private.write_secrets(site.store, each.role.revision, each.secrets)
        if each.files:
            site.store.stage(f"files/{each.definition.files}", each.files)
        if each.definition.image and not cluster.runs_images:
            import logging

            message = "skerry: %s runs no images, so %s runs with its host's own programs"
            logging.getLogger("skerry").warning(message, cluster, each.role.name)
    return deployment


def decide_offline(state: State, fact: facts.Planned | facts.Flexed) -> None:
    """Change an app that has ended. The core does it as it would for a running one."""
    Fleet(state).step(fact, time.time())


def fresh_record(ledger: Ledger, site: Site, cluster: Cluster) -> Record:
    """The last run's record if there is one, for its history, made ready for another run."""
    record = ledger.record or Record(FORMAT, site.name, str(cluster), State())
    if record.state.phase not in ENDED:  # its driver and its keeper have both died
        site.submit(record)
        raise AlreadyRunning(site.name)
    return record


def begin(ledger: Ledger, record: Record, site: Site, cluster: Cluster, *, attached: bool) -> None:
    record.cluster, record.attached, record.driver = str(cluster), attached, None
    record.state.begin(time.time())
    private.write_keys(site.store, make_keys(tls=cluster.needs_tls))
    ledger.save(record)
    directory.remember(site.name, record.cluster)
    before = time.time() - _STAGED_SECONDS
    site.store.prune("secrets", set(record.definitions), before)
    site.store.prune(
        "files", {definition.files for definition in record.definitions.values()}, before
    )


@contextlib.contextmanager
def launching(loaded: Loaded, cluster: Cluster, *, attached: bool) -> Iterator[tuple[Site, Record]]:
    """Record a new run of a spec. The caller starts its driver, within the claim."""
    site = cluster.site(loaded.spec.name)
    if Ledger(site.store).record is None:  # so that a bad spec leaves no folder behind
        compile_spec(loaded, site, cluster, None, attached=attached, write=False)
    with claimed(site) as ledger:
        record = fresh_record(ledger, site, cluster)
        deployment = compile_spec(loaded, site, cluster, record, attached=attached, write=True)
        decide_offline(record.state, facts.Planned(deployment.plan))
        for role in deployment.plan.roles:  # starting from a spec forgets what was flexed
            decide_offline(record.state, facts.Flexed(role.name, role.count))
        for name, host in site.find_data() if ledger.record is None else ():
            plans.recall_home(record.state, name, host)
        record.function, record.hidden = None, loaded.secret_variables()
        record.definitions = deployment.definitions
        begin(ledger, record, site, cluster, attached=attached)
        yield site, record
