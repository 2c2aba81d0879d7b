"""A named app on Slurm: a shared folder, and a driver's job that queues its own successor."""

import contextlib
import hashlib
import math
import os
import sys
import time
from typing import TYPE_CHECKING

from skerry.clusters import keeper, resolve
from skerry.clusters.shared import code
from skerry.clusters.shared.site import SharedSite
from skerry.clusters.slurm import Slurm, commands
from skerry.clusters.slurm.commands import Job
from skerry.core.expiry import notice_seconds
from skerry.model.errors import AppError, SkerryError, UsageError
from skerry.model.exits import Cause, Exit
from skerry.model.resources import Resources
from skerry.store.record import Ledger

if TYPE_CHECKING:
    from skerry.store.record import Record

_JOB_VARIABLE = "SKERRY_SLURM_DRIVER"
_LAST_JOB = "last-job"  # a function's, and whether it has reached its time limit
_REFUSED = "refused"
_SLOWEST_LOOK_SECONDS = 30.0
_RETRY_SECONDS = 30.0
_KILL_SECONDS = 90.0


class SlurmSite(SharedSite):
    QUEUED = "queued.json"  # the jobs that have not started, for the next driver

    def __init__(self, cluster: Slurm, name: str) -> None:
        super().__init__(cluster, name)
        self._cluster = cluster
        tag = hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:6]
        self.job_name, self._driver_name = f"{name}.{tag}", f"{name}.{tag}.driver"
        app, _, job = os.environ.get(_JOB_VARIABLE, "").partition(" ")
        self.own_job = job if app == name else None  # in its detached driver's job
        self._drivers: list[Job] = []
        self._watched_since = self._stale_at = 0.0

    # For clients.

    def submit(self, record: Record) -> None:
        self.store.write(self.QUEUED, b"")  # an earlier run's containers had the same names
        self.submitted = True  # as far as is known, should the answer be lost
        try:
            id = self.queue_driver(record)
        except UsageError, commands.TooMany:
            self.submitted = False
            raise
        self._drivers = [Job(id, "PENDING", "", "", math.inf, math.inf, 0, "", "", "")]
        self._watched_since, self._stale_at = time.monotonic(), time.monotonic() + 1

    def delay(self) -> str | None:
        if self.driven.is_held() or not (live := self._live_drivers()):
            return None
        if (job := live[0]).is_hopeless:
            commands.cancel([job.id])
            self.store.write(_REFUSED, f"{job.id} {job.objection}".encode())
            self._stale_at = 0.0
            what, fix = f"Slurm can never start the driver of {self.name}", "correct its options"
            raise AppError(what, why=job.objection, fix=fix)
        return job.waiting() if job.state == "PENDING" else None

    def obituary(self) -> str | None:
        """Only a first driver that never began leaves nothing running."""
        record = Ledger(self.store).record
        if not record or record.state.supervisors or not self._drivers:
            return None
        if record.function and record.function.attempts and record.function.restarts:
            return None  # the next driver judges whether it may run again
        last = self._drivers[-1]
        id, _, objection = self.note(_REFUSED).partition(" ")
        if id == last.id:
            return f"Slurm could never start its driver: {objection}"
        if last.state == "FAILED" and last.status == code.UNSEEN:
            return f"its driver {code.unseen(self._cluster)}"
        return f"its driver {last.exit(self.driver_output()).with_output()}"

    def kill(self, driver_pid: int | None) -> None:
        super().kill(driver_pid)
        deadline, pause = time.monotonic() + _KILL_SECONDS, 0.1
        while live := [
            job.id
            for job in commands.jobs().values()
            if job.name.startswith(self.job_name) and not job.has_ended
        ]:
            if time.monotonic() > deadline:
                raise AppError(f"Slurm has not ended job {live[0]} of {self.name}", fix="try again")
            with contextlib.suppress(UsageError):  # it has just ended
                commands.cancel(live)
            time.sleep(pause := 2 * pause)
        self.driven.revoke()
        self._stale_at = 0.0

    # For its driver.

    def hidden_variables(self) -> list[str]:
        """Those that secrets came from, which must not be handed to Slurm."""
        return record.hidden if (record := Ledger(self.store).record) else []

    def predecessor(self) -> Exit | None:
        """Only for the first driver in this job."""
        if not self.own_job:
            return None
        job, _, expired = self.note(_LAST_JOB).partition(" ")
        self.store.write(_LAST_JOB, f"{self.own_job} ".encode())
        if job in ("", self.own_job):
            return None
        with contextlib.suppress(SkerryError):
            if last := next((j for j in self.list_drivers() if j.id == job and j.has_ended), None):
                return last.exit("")
        cause = Cause.EXPIRED if expired else commands.accounted_cause(job)
        return Exit(cause, "was ended by Slurm") if cause else None

    def drive(self, cluster: str) -> None:
        """In the driver's job."""
        if not (record := Ledger(self.store).record) or self.has_ended():
            return
        self.begin_driving()
        succession = _Succession(self, record)
        keeper.keep(self.name, cluster, succession.tend, self.has_instances)
        if self.driven.is_ours():
            succession.cancel()
            self.driven.release()

    def queue_driver(self, record: Record, after: str = "") -> str:
        cluster = resolve(record.cluster)
        assert isinstance(cluster, Slurm)
        size = Resources(cluster.driver_cpus or 1, cluster.driver_memory_bytes or 0)
        arguments = cluster.driver_options.arguments(size)
        arguments += [f"--dependency=afterany:{after}"] * bool(after)
        script = f'export {_JOB_VARIABLE}="{self.name} $SLURM_JOB_ID"\n'
        script += self.driver_script(__name__, record, '"drivers/$SLURM_JOB_ID"')
        return commands.submit(self._driver_name, arguments, script, record.hidden)

    def list_drivers(self) -> list[Job]:
        return sorted(commands.jobs(self._driver_name).values(), key=lambda job: int(job.id))

    def _live_drivers(self) -> list[Job]:
        """Clients look often, so Slurm is asked less and less while the answer is the same."""
        live = [job for job in self._drivers if not job.has_ended]
        if (now := time.monotonic()) >= self._stale_at or not live:
            before, self._drivers = self._drivers, self.list_drivers()
            if [(j.id, j.state) for j in before] != [(j.id, j.state) for j in self._drivers]:
                self._watched_since = now
            self._stale_at = now + min(0.5 + (now - self._watched_since) / 3, _SLOWEST_LOOK_SECONDS)
        return [job for job in self._drivers if not job.has_ended]

    def _is_driven(self) -> bool:
        """Once the app has ended, a job that is left has nothing more to do."""
        return super()._is_driven() or (not self.has_ended() and bool(self._live_drivers()))


class _Succession:
    """The successor waits for this job to end. Near the time limit, it stops waiting."""

    def __init__(self, site: SlurmSite, record: Record) -> None:
        self._site, self._record = site, record
        self._successor, self._hand_over_at, self._due_at = "", math.inf, 0.0
        self._handing_over, self._expires_at = False, math.inf

    def tend(self) -> None:
        self._site.driven.renew()
        if time.monotonic() > self._expires_at - 2 and self._record.function:
            self._expires_at = math.inf  # Slurm may have forgotten by the time the next one starts
            self._site.store.write(_LAST_JOB, f"{self._site.own_job} expired".encode())
        if time.monotonic() < self._due_at or not self._site.driven.is_ours():
            return
        self._due_at = time.monotonic() + _RETRY_SECONDS
        try:
            self._replace_others()
            self._due_at = math.inf if self._handing_over else self._hand_over_at
        except (OSError, SkerryError) as error:
            print(f"skerry: the driver has no successor yet: {error}", file=sys.stderr, flush=True)

    def cancel(self) -> None:
        with contextlib.suppress(SkerryError):
            commands.cancel([self._successor]) if self._successor else None

    def _replace_others(self) -> None:
        """Cancelling comes first, since two successors would depose each other for ever."""
        site, now = self._site, time.monotonic()
        jobs = {job.id: job for job in site.list_drivers() if not job.has_ended}
        own = jobs.pop(site.own_job or "", None)
        if jobs:
            commands.cancel(jobs)
        self._expires_at = now + own.seconds_left if own else math.inf
        # A function would start again from the top, so it runs to the very end.
        if own and not self._record.function:
            self._hand_over_at = now + own.seconds_left - notice_seconds(own.limit_seconds)
        handing_over = now >= self._hand_over_at - 2
        self._successor = site.queue_driver(
            self._record, "" if handing_over else site.own_job or ""
        )
        self._handing_over = handing_over


def main(name: str, cluster: str) -> None:
    site = resolve(cluster).site(name)
    assert isinstance(site, SlurmSite)
    site.drive(cluster)
