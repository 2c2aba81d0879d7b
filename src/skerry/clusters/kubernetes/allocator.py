"""An app's containers on Kubernetes: each is a pod, and is granted once it has an address."""

import asyncio
import contextlib
import itertools
import logging
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct, field
from msgspec.structs import replace

from skerry.clusters.base import Allocator, Report
from skerry.clusters.chores import Chores
from skerry.clusters.kubernetes import jobs, manifests, standing
from skerry.clusters.kubernetes.api import ApiError, Object, brief
from skerry.clusters.kubernetes.run import Run
from skerry.clusters.kubernetes.watching import Watcher
from skerry.core import facts
from skerry.model.errors import SkerryError
from skerry.model.roles import Ask, Grant
from skerry.wire.messages import Invitation

if TYPE_CHECKING:
    from skerry.clusters.kubernetes import Kubernetes
    from skerry.clusters.kubernetes.inlets import Inlet
    from skerry.clusters.kubernetes.site import KubernetesSite

_CALLS_AT_ONCE = 4
_RETRY_SECONDS = 2.0
_LISTENING_SECONDS = 10.0  # for a pod that runs to begin listening
_EXPLAINED_AT_ONCE = 4
_ATTACHED_GRACE_SECONDS = manifests.GRACE_SECONDS - 5
_ANY_GRACE_SECONDS = 86_400.0  # the pod's own ends it


class _Pod(Struct, eq=False):
    name: str
    container: str
    ask: Ask | None = None  # unless an earlier driver asked
    grant: Grant | None = None
    service: str = ""
    seen: Object | None = None
    created_at: float | None = None
    granted_at: float = math.inf
    released: bool = False
    warning: str = ""  # why it is slow to start, where its status does not say
    inlet: Inlet | None = None
    changing: asyncio.Lock = field(default_factory=asyncio.Lock)


class KubernetesAllocator(Allocator):
    shares_folders = shares_variables = False

    def __init__(
        self, cluster: Kubernetes, site: KubernetesSite | None, *, commands: bool, lasting: bool
    ) -> None:
        self._cluster, self._api = cluster, cluster.api
        self._site, attached = site, not site or bool(site.lease)
        self._errand = manifests.Errand("", commands, lasting, called=attached)
        self.listen_on = f"tls:{'127.0.0.1' if attached else manifests.EVERYWHERE}"
        self._run = Run(cluster, self._site, self._errand)
        self._watcher: Watcher | None = None
        self._pods: dict[str, _Pod] = {}  # by name
        self._containers: dict[str, _Pod] = {}
        self._calling: set[str] = set()  # the pods whose inlets have not answered
        self._pulled: set[str] = set()  # the images that have been seen to run
        self._adopting = True
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._preparing = asyncio.Lock()
        self._retrying: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by role
        self._chores = Chores(self._fail)
        self._closed = False

    def reachable(self, address: str) -> str:
        return f"tls:{os.environ.get('SKERRY_POD_IP')}:{address.rpartition(':')[2]}"

    async def open(
        self, invitation: Invitation, report: Report, held: Sequence[tuple[str, Grant]]
    ) -> None:
        self._report, self._loop = report, asyncio.get_running_loop()
        errand, [address] = self._errand, invitation.addresses
        self._gate = "127.0.0.1", int(address.rpartition(":")[2])
        grace_seconds = _ANY_GRACE_SECONDS if errand.lasting else _ATTACHED_GRACE_SECONDS
        # Each pod fills in its own values.
        self._invitation = replace(
            invitation,
            addresses=("inlet:$INLET:$POD_IP" if errand.called else self.reachable(address),),
            listen_on="tls:$POD_IP" * errand.lasting,
            single=True,
            grace_seconds=grace_seconds if errand.commands else invitation.grace_seconds,
        )
        for _, grant in held:
            self._remember(_Pod(grant.supervisor, grant.container, grant=grant, created_at=0))
        await self._begin()

    def request(self, asks: Sequence[Ask], *, gang: bool) -> None:
        fresh = (ask for ask in asks if ask.container not in self._containers)
        pods = [_Pod(self._run.pod_name(ask), ask.container, ask) for ask in fresh]
        for pod in pods:
            self._remember(pod)
            self._chores.start(self._create(pod, refresh=pod is pods[0]))

    def launch(self, container: str) -> None:
        pass

    def release(self, container: str, *, unresponsive: bool) -> None:
        if pod := self._containers.get(container):
            pod.released = True
            self._hang_up(pod)
            # Only a node can say that a pod has stopped writing. For the rest, its word is not
            # awaited, since a dead node would keep the pod's name and quota for ever.
            must_confirm = unresponsive and bool(pod.grant and pod.grant.carries_data)
            if not must_confirm:
                self._forget(pod)
            self._chores.start(
                self._delete(pod, 1 if must_confirm else 0 if unresponsive else None)
            )

    def survey(self, number: int) -> None:
        assert self._watcher
        pods = list(self._containers.values())
        waiting = [pod for pod in pods if not pod.grant]
        if problem := self._watcher.problem:
            for pod in waiting:
                self._report(facts.Waiting(pod.container, brief(problem), no_room=False))
            return
        grants = tuple(pod.grant for pod in pods if pod.grant)
        self._report(facts.Surveyed(number, grants, frozenset(pod.container for pod in waiting)))
        scheduled = [pod for pod in waiting if pod.seen and pod.seen["spec"].get("nodeName")]
        for pod in scheduled[:_EXPLAINED_AT_ONCE]:
            self._chores.start(self._explain(pod))

    async def close(self, failure: str | None) -> None:
        """The pods go with their owner, which is the lease, or else ends with the driver."""
        self._closed = True
        if self._watcher:
            self._watcher.close()
        for pod in self._pods.values():
            self._hang_up(pod)
        await self._chores.close()
        with contextlib.suppress(ApiError):  # the lease lapses by itself
            await asyncio.to_thread(self._run.close)

    async def _begin(self) -> None:
        await asyncio.to_thread(self._run.open, self._invitation)
        labels = self._run.names.select("evaluator")
        callbacks = self._on_loop(self._listed), self._on_loop(self._changed)
        self._watcher = await asyncio.to_thread(Watcher, self._api, labels, *callbacks)
        self._watcher.start()  # only now, since nothing may be reported before `open` returns

    async def _create(self, pod: _Pod, *, refresh: bool) -> None:
        assert pod.ask
        if not await self._try_to_create(pod, refresh=refresh):
            async with self._retrying[pod.ask.role]:  # what stops one stops all, so one asks
                while not await self._try_to_create(pod, refresh=True):
                    await asyncio.sleep(_RETRY_SECONDS)

    async def _try_to_create(self, pod: _Pod, *, refresh: bool) -> bool:
        """False if it is worth trying again."""
        assert pod.ask
        try:
            async with self._preparing:
                if self._run.lapsed and not self._site:
                    await self._begin_again()
                elif refresh and self._site:
                    await asyncio.to_thread(self._run.refresh)
            async with self._calls, pod.changing:
                if not pod.released:
                    pod.service = await asyncio.to_thread(self._run.create, pod.ask, pod.name)
                    pod.created_at = time.monotonic()
        except SkerryError as error:
            if isinstance(error, ApiError) and error.may_pass:
                # One reason for all, without the name of each pod.
                reason = brief(error).rpartition(" is forbidden: ")[2]
                self._report(facts.Waiting(pod.container, reason, no_room=error.over_quota))
                return pod.released
            self._report(facts.Refused(pod.container, brief(error), error.fix))
        self._review(pod)
        return True

    async def _begin_again(self) -> None:
        """All that a lapsed lease owned is gone, and an app with no name can simply remake it."""
        assert self._watcher
        lapsed, watcher = self._run, self._watcher
        self._run = Run(self._cluster, None, self._errand)
        try:
            await self._begin()
        except SkerryError:
            failed, self._run = self._run, lapsed
            await asyncio.to_thread(failed.close)
            raise
        watcher.close()

    async def _delete(self, pod: _Pod, grace: int | None) -> None:
        for tries in itertools.count(1):
            try:
                async with self._calls, pod.changing:
                    return await asyncio.to_thread(self._api.delete, "pods", pod.name, grace=grace)
            except ApiError as error:
                if tries == 3:
                    logging.getLogger("skerry").warning("skerry: %s", brief(error))
            await asyncio.sleep(_RETRY_SECONDS)

    async def _explain(self, pod: _Pod) -> None:
        assert pod.seen
        pod.warning = await asyncio.to_thread(jobs.last_warning, self._api, pod.seen) or pod.warning
        self._review(pod)

    def _listed(self, found: list[Object], asked_at: float) -> None:
        names = {each["metadata"]["name"] for each in found}
        for name in names - self._pods.keys() if self._adopting else ():
            self._chores.start(
                self._delete(_Pod(name, ""), None)
            )  # its driver did not live to record it
        self._adopting = False
        for each in found:
            self._changed(each, False)
        for pod in [pod for name, pod in self._pods.items() if name not in names]:
            if pod.created_at is not None and pod.created_at < asked_at:
                self._end(pod, facts.Ended(pod.container, standing.DELETED))

    def _changed(self, seen: Object, gone: bool) -> None:
        if pod := self._pods.get(seen["metadata"]["name"]):
            pod.seen = seen
            if gone:
                self._end(pod, facts.Ended(pod.container, standing.last_words(seen)))
            else:
                self._review(pod)

    def _review(self, pod: _Pod) -> None:
        if not (seen := pod.seen) or pod.created_at is None or pod.name not in self._pods:
            return
        image = pod.ask.image if pod.ask else ""
        fact = standing.read(
            pod.container, seen, grows=self._cluster.grows, pulled=image in self._pulled
        )
        if isinstance(fact, facts.Ended):
            return self._end(pod, fact)
        if seen["spec"].get("nodeName") and self._errand.called and not (pod.inlet or pod.released):
            self._call(pod)
        if fact is None:
            self._grant(pod, seen["status"].get("podIP", ""))
            if pod.inlet:
                pod.inlet.hurry()
        elif isinstance(fact, facts.Waiting) and fact.reason == standing.STARTING and pod.warning:
            self._report(replace(fact, reason=pod.warning))
        else:
            self._report(fact)

    def _grant(self, pod: _Pod, address: str) -> None:
        if pod.ask and pod.seen and address and not (pod.grant or pod.released):
            self._pulled.add(pod.ask.image)
            pod.grant = self._run.grant(pod.ask, pod.seen, address, pod.service)
            pod.granted_at = time.monotonic()
            self._report(facts.Granted(pod.grant))

    def _call(self, pod: _Pod) -> None:
        from skerry.clusters.kubernetes.inlets import Inlet

        def answered(address: str) -> None:
            self._calling.discard(pod.name)
            if not pod.service:  # which leads nowhere until the pod is known to run
                self._grant(pod, address)

        def failed(error: Exception) -> None:
            if isinstance(error, ApiError) and error.code == 403:
                self._report(facts.Refused(pod.container, brief(error), error.fix))
            elif time.monotonic() > pod.granted_at + _LISTENING_SECONDS:
                why = brief(error) if isinstance(error, ApiError) else error
                reason = f"its pod runs, but cannot be reached through the API server: {why}"
                self._report(facts.Waiting(pod.container, reason, no_room=False))

        self._calling.add(pod.name)
        links = 1 if self._errand.commands else 2  # a worker has one of its own
        callbacks = self._calling.__len__, self._on_loop(answered), self._on_loop(failed)
        pod.inlet = Inlet(self._api, pod.name, self._gate, links, *callbacks)

    def _hang_up(self, pod: _Pod) -> None:
        self._calling.discard(pod.name)
        if pod.inlet:
            pod.inlet.close()

    def _end(self, pod: _Pod, fact: facts.Ended) -> None:
        """It is deleted here, since the core may already have let go of it."""
        self.release(pod.container, unresponsive=False)
        self._report(fact)

    def _remember(self, pod: _Pod) -> None:
        self._pods[pod.name] = self._containers[pod.container] = pod

    def _forget(self, pod: _Pod) -> None:
        del self._pods[pod.name], self._containers[pod.container]

    def _on_loop(self, callback: Callable[..., None]) -> Callable[..., None]:
        def unless_closed(*args: object) -> None:
            if not self._closed:
                callback(*args)

        def from_thread(*args: object) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has ended
                self._loop.call_soon_threadsafe(unless_closed, *args)

        return from_thread

    def _fail(self, error: SkerryError) -> None:
        for pod in [pod for pod in self._containers.values() if not pod.grant]:
            self._report(facts.Refused.of(pod.container, error))
