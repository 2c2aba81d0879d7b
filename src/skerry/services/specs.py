"""The driver of a spec. The core decides; this passes on orders and keeps the record."""

import asyncio

from skerry.clusters.base import Allocator, Cluster, Site
from skerry.core import effects, facts
from skerry.core.orders import flexing
from skerry.core.state import Phase
from skerry.driver import Engine, console
from skerry.files.logs import Redactor
from skerry.model.errors import SkerryError, summarize
from skerry.model.exits import Cause, Exit
from skerry.model.roles import LOST_AFTER_SECONDS
from skerry.model.status import ENDED, Status
from skerry.services.charter import AppCharter
from skerry.services.commands import start_message
from skerry.store import private
from skerry.store.record import Ledger
from skerry.wire import messages, orders

_KEPT_ORDERS = 64


class SpecCharter(AppCharter):
    def __init__(self, site: Site, ledger: Ledger) -> None:
        super().__init__(site, ledger)
        self.state = self.app.state
        self._ended = asyncio.Event()
        self._secrets: dict[str, dict[str, str]] = {}  # by revision
        self._partial_lines: dict[str, str] = {}

    def allocator(self, cluster: Cluster) -> Allocator:
        return cluster.allocator(self.site, commands=True, lasting=not self.app.attached)

    async def run(self) -> None:
        """Until the app has ended, or another driver has it."""
        engine = Engine(self.allocator(self.cluster), self, LOST_AFTER_SECONDS)
        try:
            self.serve(engine)
            await self.record()  # the claim comes before anything is done
            self.announce()
            await engine.open()
            await self.wait(engine.crashed, asyncio.ensure_future(self._ended.wait()))
            if engine.crashed.done():
                engine.crashed.result()
            await asyncio.sleep(0)  # for the last answers
        finally:
            self.close()
            failure = self.app.state.reason if self.app.state.phase != "finished" else None
            await engine.close(failure, release=self._ended.is_set() or self.app.attached)
            if self._ended.is_set():
                await asyncio.to_thread(self.site.flush_logs)  # for the last events

    async def record(self) -> None:
        app = self.app
        may_have_old = len(app.definitions) > len(app.state.groups)
        dropped = app.definitions.keys() - app.revisions() if may_have_old else set()
        stale_secrets = [revision for revision in dropped if app.definitions.pop(revision).secrets]
        if ended := app.state.phase in ENDED:
            app.driver = None
            if not self._ended.is_set():  # a later flush is `run`'s, since only that is waited for
                await asyncio.to_thread(self.site.flush_logs)
        await super().record()
        for revision in stale_secrets:
            self._secrets.pop(revision, None)
            await asyncio.to_thread(private.delete_secrets, self.site.store, revision)
        if ended:
            self._ended.set()

    async def obey(self, order: orders.Order) -> Status:
        app, tell = self.app, self.engine.tell
        if isinstance(order, orders.Query):
            await self.engine.adopted()
        elif isinstance(order, orders.Halt):
            tell(facts.Ending())
        elif isinstance(order, orders.Flex | orders.Upgrade) and order.id not in app.orders:
            if isinstance(order, orders.Flex):
                limits = self.cluster.limits
                tell(flexing(app.state, order.role, order.count, order.relative, limits))
            else:
                app.learn(order.definitions, order.hidden)
                tell(facts.Planned(order.plan))
            app.orders = [*app.orders[1 - _KEPT_ORDERS :], order.id]
        status = self.status(order)
        await asyncio.shield(self.engine.recorded())
        return status

    def command(self, start: effects.Start) -> messages.Start | None:
        container = self.engine.fleet.world.containers.get(start.grant.container)
        if container is None or (revision := start.revision) not in self.app.definitions:
            return None  # it has been overtaken
        try:
            if self.app.definitions[revision].secrets and revision not in self._secrets:
                self._secrets[revision] = private.read_secrets(self.site.store, revision)
            known, local = self._secrets.get(revision, {}), self.engine.allocator.shares_variables
            return start_message(start, self.app, self.site, known, local=local)
        except Exception as error:  # a template is user code, and may do anything
            secrets = (value.encode() for value in self._secrets.get(revision, {}).values())
            text = str(error) if isinstance(error, SkerryError) else summarize(error)
            problem = Redactor(secrets).redact_text(text.replace("\n  why:", ":"))
        if container.phase is Phase.STARTING:
            exit = Exit(Cause.OWN_FAULT, f"could not be started: {problem}")
            self.engine.tell(facts.Ended(container.name, exit))
        else:
            console.log.error(
                "skerry: %s.%d keeps its old addresses: %s", start.role, start.index, problem
            )
        return None

    def output(self, container: str, descriptor: int, text: str) -> None:
        name = container.rpartition("-")[0]
        if self.site.ships_logs:
            self.site.keep_log(name, text.encode())
        if not self.app.attached:
            return
        if sum(group.role.count for group in self.app.state.groups.values()) == 1:
            return console.show(1, text)
        *lines, rest = (self._partial_lines.pop(container, "") + text).split("\n")
        if rest and (not text or len(rest) > 1 << 16):
            lines.append(rest)
        elif rest:
            self._partial_lines[container] = rest
        console.show(1, "".join(f"{name} | {line}\n" for line in lines))

    def flush_output(self) -> None:
        for container in list(self._partial_lines):
            self.output(container, 1, "")
