"""An app's containers on Slurm. One task makes every call in turn, so its answers never cross."""

import asyncio
import contextlib
import logging
import math
import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skerry.clusters.base import Allocator, Report
from skerry.clusters.chores import Chores
from skerry.clusters.shared import code
from skerry.clusters.shared.post import Post
from skerry.clusters.slurm import commands
from skerry.clusters.slurm.commands import Job, TooMany, Unanswered
from skerry.clusters.slurm.sweeper import Sweeper
from skerry.core import facts
from skerry.model.errors import SkerryError, UsageError
from skerry.model.exits import Cause, Exit, supervisor_exit
from skerry.model.roles import Ask, Grant
from skerry.wire.messages import Invitation

if TYPE_CHECKING:
    from skerry.clusters.slurm import Slurm
    from skerry.clusters.slurm.site import SlurmSite

_FIRST_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 1.0, 45.0
_SUSPECT_SECONDS = 0.25
_POLLS_AT_ONCE, _STEADY_POLL_SECONDS = 10.0, 10.0  # however much is changing
_KILL_WAIT_SECONDS = 30.0  # Slurm's default
_MAX_ARRAY = 1000  # Slurm's default limit
_FORGOTTEN = Exit(Cause.HOST_LOST, "is no longer known to Slurm")
_log = logging.getLogger("skerry")


class _Slot(Struct):
    """One container, from its request on. Its supervisor is named `{id}@{node}`."""

    ask: Ask
    gang: bool = False
    id: str = ""  # its job's, and for a member of a gang, a dot and its rank
    grant: Grant | None = None
    called: bool = False
    doomed: bool = False

    @property
    def job(self) -> str:
        return self.id.partition(".")[0]


class SlurmAllocator(Allocator):
    def __init__(
        self, cluster: Slurm, site: SlurmSite | None, *, commands: bool, lasting: bool
    ) -> None:
        self._cluster, self._site, self._lasting = cluster, site, lasting
        detached = site is not None and site.own_job
        self.listen_on = f"tls:{(not detached and cluster.address) or ''}"
        # A job inherits the caller's variables by itself.
        self.shares_folders, self.shares_variables = cluster.environment == "shared", False
        self._post = Post(cluster, site, commands=commands, lasting=lasting)
        self._chores, self._commands = Chores(self._fail), commands
        # What a dead driver's sweeper cancels must not be its successor's.
        name = site.job_name if site else "skerry"
        self._job_name = name if lasting else f"{name}.{self._post.name}"
        self._slots: dict[str, _Slot] = {}  # by container
        self._by_id: dict[str, _Slot] = {}
        self._early: set[str] = set()  # supervisors that called before sbatch had answered
        self._to_cancel: set[str] = set()
        self._surveys: list[int] = []
        self._accepted: set[tuple[str, ...]] = set()  # arguments that Slurm has taken before
        self._silent = False
        self._spare_polls = (_POLLS_AT_ONCE, 0.0)  # and when they were counted
        self._batch, self._submit_at, self._submit_pause = _MAX_ARRAY, 0.0, _FIRST_POLL_SECONDS
        self._poll_at, self._pause, self._last_seen = math.inf, _FIRST_POLL_SECONDS, object()
        self._hidden: Sequence[str] = ()
        self._failure: SkerryError | None = None
        self._sweeper: Sweeper | None = None
        self._wake, self._turn = asyncio.Event(), asyncio.Lock()

    async def open(
        self, invitation: Invitation, report: Report, held: Sequence[tuple[str, Grant]]
    ) -> None:
        self._report, self._loop = report, asyncio.get_running_loop()
        self._nodes = await asyncio.to_thread(lambda: self._cluster.nodes)
        for role, grant in held:
            ask, id = (
                Ask(grant.container, role, grant.resources),
                grant.supervisor.partition("@")[0],
            )
            self._slots[grant.container] = self._by_id[id] = _Slot(ask, False, id, grant, True)
        if self._site:
            self._hidden = await asyncio.to_thread(self._site.hidden_variables)
        if self._site and self._lasting:
            self._poll_at = self._loop.time()  # for jobs that an earlier driver did not record
            for slot in await asyncio.to_thread(self._load_queue, self._site):
                if slot.ask.container not in self._slots:  # so it keeps its place in the queue
                    self._slots[slot.ask.container] = self._by_id[slot.id] = slot
        else:
            self._sweeper = Sweeper(self._job_name, self._post.folder)
        if self._commands:
            invitation = replace(invitation, grace_seconds=_KILL_WAIT_SECONDS)
        listen_on = "tls:" * self._lasting
        await asyncio.to_thread(self._post.invite, replace(invitation, listen_on=listen_on))
        self._chores.start(self._work())

    def request(self, asks: Sequence[Ask], *, gang: bool) -> None:
        for ask in asks:
            if self._failure:
                self._report(facts.Refused.of(ask.container, self._failure))
            elif ask.container not in self._slots:
                size = self._cluster.sized(ask.resources)
                self._slots[ask.container] = _Slot(replace(ask, resources=size), gang)
        self._wake.set()

    def launch(self, container: str) -> None:
        """Its job's script does."""

    def greeted(self, supervisor: str) -> None:
        """This is how a job is known to have started, sooner than any poll could tell."""
        id, _, node = supervisor.partition("@")
        if slot := self._by_id.get(id):
            slot.called = True
            self._grant(slot, node)
        elif self._turn.locked():
            self._early.add(supervisor)

    def release(self, container: str, *, unresponsive: bool) -> None:
        if not (slot := self._slots.get(container)):
            return
        if slot.grant and unresponsive:
            slot.doomed = True
            self._to_cancel.add(slot.job)
        else:
            self._drop(slot)
            # One that has called ends when told to. A gang's job lasts while any of it is wanted.
            if slot.id and not slot.called and not (slot.gang and slot.job in self._jobs()):
                self._to_cancel.add(slot.job)
        self._submit_at = 0.0
        self._wake.set()

    def survey(self, number: int) -> None:
        """The next poll answers it."""
        self._surveys = [*self._surveys[-4:], number]

    def suspect(self) -> None:
        if self._by_id:
            self._expect_change(_SUSPECT_SECONDS)

    async def close(self, failure: str | None) -> None:
        async with self._turn:  # or a job could be submitted after the last was cancelled
            await self._chores.close()
        sweeper = self._sweeper or Sweeper(self._job_name, self._post.folder)
        await asyncio.to_thread(sweeper.sweep)

    async def _work(self) -> None:
        while True:
            self._wake.clear()
            async with self._turn:
                try:
                    await self._cancel()
                    await self._submit()
                    if self._loop.time() >= self._poll_at:
                        await self._poll()
                except Unanswered as silence:
                    self._bear(silence)
                except OSError as error:
                    self._bear(Unanswered("the shared folder failed", why=str(error)))
            due = min(
                self._poll_at, self._submit_at if self._submit_at > self._loop.time() else math.inf
            )
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(due if due < math.inf else None):
                    await self._wake.wait()

    def _bear(self, silence: Unanswered) -> None:
        """Nothing is concluded from it, and nothing is submitted until Slurm answers a poll."""
        if self._last_seen != silence.why:
            _log.warning("skerry: %s: %s", silence.what, silence.why)
        self._last_seen = silence.why
        self._slow_down()
        self._silent = True
        for slot in [slot for slot in self._slots.values() if not slot.grant]:
            self._report(facts.Waiting(slot.ask.container, f"{silence.what}: {silence.why}", False))

    async def _cancel(self) -> None:
        if ids := sorted(self._to_cancel):
            with contextlib.suppress(UsageError):  # it has ended; if not, a poll will find it
                await asyncio.to_thread(commands.cancel, ids)
            self._to_cancel.difference_update(ids)
            self.suspect()

    async def _submit(self) -> None:
        batches = defaultdict(list)
        for slot in self._slots.values():
            if not slot.id:
                batches[slot.ask.role, slot.ask.revision, slot.ask.where, slot.gang].append(slot)
        for slots in batches.values():
            while slots := [s for s in slots if not s.id and s.ask.container in self._slots]:
                if self._silent or self._loop.time() < self._submit_at:
                    return
                if not await self._submit_some(slots):
                    break

    async def _submit_some(self, slots: list[_Slot]) -> bool:
        """Whether there is any point in going on with the rest."""
        ask, gang = slots[0].ask, slots[0].gang and len(slots) > 1
        options = self._cluster.options.updated(ask.managers.get("slurm", {}))
        room = (self._cluster.max_jobs or math.inf) - len(self._jobs())
        if room < 1:
            return self._hold_back(slots, f"max_jobs={self._cluster.max_jobs} leaves no room")
        where, peers = ask.where, [s for s in self._by_id.values() if s.ask.role == ask.role]
        if ask.spread and not gang and len(where.hosts) != 1:
            # Jobs cannot be told to keep apart, so each waits to learn where the last one went.
            if any(not peer.grant and len(peer.ask.where.hosts) != 1 for peer in peers):
                return self._hold_back(slots, "it follows another of its role", no_room=False)
            taken = {getattr(peer.grant, ask.spread) for peer in peers if peer.grant}
            key = f"avoid_{ask.spread}s"
            where, room = replace(where, **{key: getattr(where, key) | taken}), 1
        if (places := self._nodes.arguments(where, options.partition)) is None:
            rule = "`spread`" if ask.spread else "its choice of hosts"
            return self._hold_back(slots, f"{rule} leaves no node, so there is no room")
        chosen = slots if gang else slots[: int(min(room, self._batch))]
        script = await asyncio.to_thread(self._post.script, ask.revision, has_sandbox=False)
        arguments = [*places, *options.arguments(ask.resources, len(chosen) if gang else 1)]
        shape = tuple(arguments)
        if gang:
            arguments += [f"--nodes={len(chosen)}"] * bool(ask.spread)
            script, ids = _gang_script(self._post.folder, script, ask), "{}.{}"
        elif len(chosen) > 1:
            arguments.append(f"--array=0-{len(chosen) - 1}")
            name = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
            script, ids = f"name={name}@$SLURMD_NODENAME\n{script}", "{}_{}"
        else:
            script, ids = f"name=$SLURM_JOB_ID@$SLURMD_NODENAME\n{script}", "{}"
        try:
            job = await asyncio.to_thread(
                commands.submit, self._job_name, arguments, script, self._hidden
            )
        except (TooMany, UsageError) as limit:
            if isinstance(limit, UsageError) and shape not in self._accepted:
                for slot in slots:
                    self._drop(slot)
                    self._report(facts.Refused.of(slot.ask.container, limit))
                return False
            if len(chosen) > 1 and not gang:
                self._batch = len(chosen) // 2
                return True
            self._submit_pause = min(2 * self._submit_pause, _SLOWEST_POLL_SECONDS)
            self._submit_at = self._loop.time() + self._submit_pause
            return self._hold_back(slots, f"Slurm has no room for another job: {limit.why}")
        self._accepted.add(shape)
        self._submit_pause, self._batch = _FIRST_POLL_SECONDS, min(self._batch + 1, _MAX_ARRAY)
        for number, slot in enumerate(chosen):
            slot.id = ids.format(job, number)
            if slot.ask.container in self._slots:
                self._by_id[slot.id] = slot
        while self._early:
            id, _, node = self._early.pop().partition("@")
            if id in self._by_id:
                self.greeted(f"{id}@{node}")
        self._expect_change(_FIRST_POLL_SECONDS)
        if self._site and self._lasting:
            queued = msgspec.json.encode([s for s in self._by_id.values() if not s.grant])
            await asyncio.to_thread(self._site.store.write, self._site.QUEUED, queued)
        return True

    def _load_queue(self, site: SlurmSite) -> list[_Slot]:
        with contextlib.suppress(msgspec.DecodeError):  # they are then cancelled and asked for anew
            return msgspec.json.decode(site.store.read(site.QUEUED) or b"", type=list[_Slot])
        return []

    def _hold_back(self, slots: list[_Slot], reason: str, *, no_room: bool = True) -> bool:
        for slot in slots:
            self._report(facts.Waiting(slot.ask.container, reason, no_room))
        return False

    async def _poll(self) -> None:
        surveys, self._surveys = self._surveys, []
        self._spare_polls = self._polls_left() - 1, self._loop.time()
        try:
            jobs = await asyncio.to_thread(commands.jobs, self._job_name)
        except UsageError as error:
            raise Unanswered(error.what, why=error.why) from None
        self._slow_down()
        self._silent = False
        self._wake.set()
        if (seen := {job.id: job.state for job in jobs.values()}) != self._last_seen:
            self._last_seen = seen
            self._expect_change(_FIRST_POLL_SECONDS)
        for slot in list(self._by_id.values()):
            if slot.id in self._by_id:
                self._follow(slot, jobs.get(slot.job))
        alive = {id for id, job in jobs.items() if not job.has_ended and job.state != "COMPLETING"}
        if unwanted := alive - {slot.job for slot in self._by_id.values() if not slot.doomed}:
            if self._site:
                await asyncio.to_thread(self._site.leave_if_deposed)
            self._to_cancel |= unwanted
        grants = tuple(slot.grant for slot in self._slots.values() if slot.grant)
        waiting = frozenset(name for name, slot in self._slots.items() if not slot.grant)
        for number in surveys:
            self._report(facts.Surveyed(number, grants, waiting))
        if not (self._slots or alive):
            self._poll_at = math.inf

    def _follow(self, slot: _Slot, job: Job | None) -> None:
        container, member = slot.ask.container, slot.id != slot.job
        if job is None or job.has_ended:
            self._end(slot, job)
        elif member and (status := self._post.status_of(slot.id)) is not None:
            self._end(slot, job._replace(state="FAILED", status=status))
        elif job.was_requeued(slot.grant.host if slot.grant and not member else None):
            self._end(slot, job._replace(state="REQUEUED"))  # and, being unwanted, it is cancelled
        elif job.is_hopeless:
            self.release(container, unresponsive=False)
            why = f"Slurm can never start its job: {job.objection}"
            self._report(facts.Refused(container, why, "correct the cluster's options"))
        elif job.state == "RUNNING" and (slot.grant or not member):
            self._grant(slot, job.nodes)
            if job.seconds_left < math.inf:
                self._report(facts.Expiring(container, job.seconds_left, job.limit_seconds))
        elif not slot.grant:
            self._report(facts.Waiting(container, job.waiting(), job.state == "PENDING"))

    def _grant(self, slot: _Slot, node: str) -> None:
        if not slot.grant:
            rack, address = self._nodes.host(node).rack, self._nodes.address(node)
            size, name = slot.ask.resources, f"{slot.id}@{node}"
            slot.grant = Grant(slot.ask.container, node, rack, address, size, name)
            self._report(facts.Granted(slot.grant))
            self._wake.set()  # for one that follows it

    def _end(self, slot: _Slot, job: Job | None) -> None:
        name = slot.grant.supervisor if slot.grant else f"{slot.id}@{job and job.nodes}"
        output = self._post.collect(name) or self._post.collect(slot.job)
        exit = job.exit(output) if job else _FORGOTTEN
        if job and job.state == "FAILED" and job.status == code.UNSEEN:
            exit = Exit(Cause.OWN_FAULT, code.unseen(self._cluster))
        elif job and job.state in ("FAILED", "COMPLETED") and not slot.called:
            exit = replace(supervisor_exit(job.status, ""), cause=Cause.OWN_FAULT, output=output)
        self._drop(slot)
        self._submit_at = 0.0
        self._report(facts.Ended(slot.ask.container, exit))

    def _jobs(self) -> set[str]:
        return {slot.job for slot in self._by_id.values()}

    def _drop(self, slot: _Slot) -> None:
        self._slots.pop(slot.ask.container, None)
        self._by_id.pop(slot.id, None)

    def _expect_change(self, seconds: float) -> None:
        self._pause = min(self._pause, seconds)
        self._poll_at = min(self._poll_at, self._poll_time(seconds))
        self._wake.set()

    def _slow_down(self) -> None:
        self._pause = min(2 * self._pause, _SLOWEST_POLL_SECONDS)
        self._poll_at = self._poll_time(self._pause)

    def _poll_time(self, seconds: float) -> float:
        return self._loop.time() + max(seconds, (1 - self._polls_left()) * _STEADY_POLL_SECONDS)

    def _polls_left(self) -> float:
        count, counted_at = self._spare_polls
        return min(count + (self._loop.time() - counted_at) / _STEADY_POLL_SECONDS, _POLLS_AT_ONCE)

    def _fail(self, error: SkerryError) -> None:
        if self._site and self._site.own_job:
            self._site.restart_driver(error)
        self._failure = error
        for slot in [slot for slot in self._slots.values() if not slot.grant]:
            self._drop(slot)
            self._report(facts.Refused.of(slot.ask.container, error))


def _gang_script(folder: str, script: str, ask: Ask) -> str:
    """Each member leaves its status in a file, since Slurm reports only the whole job's."""
    id = "$SLURM_JOB_ID.$SLURM_PROCID"
    member = f"name={id}@$SLURMD_NODENAME\n(\n{script})\necho $? >{shlex.quote(folder)}/{id}.status"
    apart = " --ntasks-per-node=1" * bool(ask.spread)
    srun = (
        f"srun --cpus-per-task={math.ceil(ask.resources.cpus)}{apart} --kill-on-bad-exit=0 --wait=0"
    )
    start = f'{code.enter(folder)}exec >>"$SLURM_JOB_ID.out" 2>&1\n'
    return f"{start}exec {srun} sh -c {shlex.quote(member)}\n"
