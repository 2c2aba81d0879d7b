"""Faults, dealt from outside, and a view of the app's processes that does not ask Skerry."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time

import psutil
import support
from support import alive, driver_pid

MANAGER = os.environ.get("SKERRY_CLUSTER_VARIANT", "local")
PATIENCE_SECONDS = 240
PAUSE = "import signal; signal.pause()"

_NODES = {"slurm": "node", "kubernetes": "node", "yarn-ha": "nm"}
_CONTROLLERS = {"slurm": "controller", "kubernetes": "apiserver", "mesos": "master"}
_CUT = "table inet cut { chain in { type filter hook input priority 0; iif != lo drop; }; }"
# The longest is more than a supervisor may be silent for before it is marked as unknown.
_FREEZE_SECONDS = 0.05, 0.3, 1, 4.5


def wait_until(condition, what="the condition holds", seconds=PATIENCE_SECONDS):
    """Slowly, since looking through every process would starve those that are awaited."""
    return support.wait_until(lambda: condition() or time.sleep(0.05), what, seconds)


def marked(mark):
    """The living workers that have the mark as their name, and programs that have it as a word."""

    def has_it(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            if (name := process.name()).startswith("python"):
                process.words = process.cmdline()
                return {PAUSE, mark} <= {*process.words}
            return name == mark and alive(process.pid)

    return list(filter(has_it, psutil.process_iter()))


def held_by_manager():
    """The jobs, pods, tasks or applications that are still alive."""

    def ask(command):
        return subprocess.check_output(command, shell=True, text=True, stderr=subprocess.DEVNULL)

    if MANAGER == "mesos":
        state = json.loads(ask("curl -s http://${MESOS_MASTER#*//}/state"))
        tasks = (task for each in state["frameworks"] for task in each["tasks"])
        return [task["id"] for task in tasks if task["state"].endswith("ING")]
    if MANAGER == "yarn-ha":
        return [word for word in ask("yarn application -list").split() if "application_" in word]
    commands = {"slurm": "squeue -h -o %i", "kubernetes": "kubectl get pods -o name", "local": ":"}
    return ask(commands[MANAGER]).split()


def _control(*words):
    subprocess.run(["cluster", *words], check=True, timeout=PATIENCE_SECONDS)


class Harm:
    """Deals `count` faults from a shuffled deck, so that a long enough run has every kind."""

    def __init__(self, chance, count):
        self.chance, self.count, self.done = chance, count, []
        self._seen = set()
        self._deck = []

    def strike(self, mark, driver, *, spared=()):
        """`driver` is an app or a process. Returns the fault, or None if it found no victim."""
        kind = self._deck.pop() if self._deck else self._shuffle(spared)
        how, whom = kind.split()
        print(time.strftime("%X"), kind)
        if whom in ("node", "manager"):
            getattr(self, f"_{how}")()
        else:
            try:
                self._signal(how, self._find(whom, mark, driver))
            except psutil.NoSuchProcess, LookupError:
                return None
        self.done.append(kind)
        return kind

    def notice(self, mark, app=None):
        """Remember the app's present processes, for `require_nothing_left`."""
        with contextlib.suppress(psutil.NoSuchProcess, LookupError):
            self._seen.add(driver := self._driver(app))
            self._seen.add(self._parent(driver))
        for program in marked(mark):
            with contextlib.suppress(psutil.NoSuchProcess, LookupError):
                self._seen |= {program, self._parent(program)}

    def require_nothing_left(self, mark):
        def left():
            return marked(mark) + [p for p in self._seen if p.is_running() and alive(p.pid)]

        assert self._seen
        wait_until(lambda: not left(), "no process is left")
        wait_until(lambda: not held_by_manager(), "the manager holds nothing")

    def _shuffle(self, spared):
        whom = "program", "supervisor", "driver", "keeper"
        kinds = [f"{how} {each}" for how in ("kill", "freeze") for each in whom]
        if MANAGER in _NODES:
            kinds.append("crash node")
        if MANAGER != "local":
            kinds.append("restart manager")
        if MANAGER == "slurm":
            kinds.append("partition node")
        self._deck = [kind for kind in kinds if kind not in spared]
        self.chance.shuffle(self._deck)
        return self._deck.pop()

    def _find(self, whom, mark, driver):
        self.notice(mark, driver)
        if whom in ("program", "supervisor"):
            program = self.chance.choice(marked(mark))
            return program if whom == "program" else self._parent(program)
        return self._driver(driver) if whom == "driver" else self._parent(self._driver(driver))

    def _driver(self, app):
        try:
            return app if isinstance(app, psutil.Process) else psutil.Process(driver_pid(app) or -1)
        except AttributeError, ValueError:
            raise LookupError from None

    def _parent(self, process):
        """Only ever one of Skerry's own: an orphan's parent is not the app's to lose."""
        parent = process.parent()
        words = parent.cmdline() if parent and parent.name().startswith("python") else ()
        if not re.search(r"\bskerry\.(evaluator|clusters|services)", " ".join(words)):
            raise LookupError
        return parent

    def _signal(self, how, process):
        if how == "kill":
            return process.kill()
        process.send_signal(signal.SIGSTOP)
        try:
            time.sleep(self.chance.choice(_FREEZE_SECONDS))
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGCONT)

    def _node(self):
        return f"{_NODES[MANAGER]}{self.chance.randint(1, 3)}"

    def _crash(self):
        _control("crash", node := self._node())
        _control("start", node)

    def _restart(self):
        if MANAGER == "yarn-ha":
            return _control("failover")
        if MANAGER == "slurm":  # killed, it may forget its jobs, reuse their ids and drain nodes
            subprocess.run(["scontrol", "shutdown", "slurmctld"], check=True)
            wait_until(lambda: subprocess.call(["scontrol", "ping"]), "it has saved its state")
        _control("kill", _CONTROLLERS[MANAGER])
        _control("start", _CONTROLLERS[MANAGER])

    def _partition(self):
        """The longer one outlasts the patience of both Slurm and the driver."""
        nft = ["nsenter", f"--net=/run/netns/{self._node()}", "/usr/sbin/nft"]
        subprocess.run([*nft, _CUT], check=True)
        try:
            time.sleep(self.chance.choice([5, 40]))
        finally:
            subprocess.run([*nft, "delete table inet cut"], check=True)
