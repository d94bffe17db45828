"""A zone's agents, reconcilers and gateways as processes that can be killed, paused and trapped."""

import shutil
import signal
import time

from berth.client.connecting import environment_for
from berth.local.processes import Processes
from streams.kafka.errors import StreamError
from tests.chaos.forking import Forked
from tests.chaos.troubles import KINDS, cause, read_link

ZONE = "z1"
PATIENCE_SECONDS = 120


class Stalled(StreamError):
    """The zone did not get over a fault."""


class Crew(Processes):
    """A name is a role, a dash and a number. Each process logs to FOLDER/NAME.log."""

    def __init__(self, connection, folder, without=""):
        super().__init__(connection, folder / "state", [f"--zone={ZONE}"])
        self.folder, self._without = folder, without
        self.paused = {}
        """When each is to be woken."""

    def __exit__(self, *_):
        self.kill(*self.children)

    def hire(self, *names):
        for name in names:
            role = name.split("-")[0]
            options = ["--api-port=0"] if role == "gateway" else []
            self.launch(name, [role, "--log-format=text", *self._arguments, *options])

    def awake(self, role):
        return sorted(n for n in self.children if n.startswith(role) and n not in self.paused)

    def kill(self, *names):
        for name in names:
            self.paused.pop(name, None)
            child = self.children.pop(name)
            child.kill()
            child.communicate()

    def retire(self, name):
        """With SIGTERM, which must end it cleanly."""
        child = self.children[name]
        self.stop(name)
        # A process that is still starting has no handler yet, or only the general one.
        if child.returncode not in (0, -signal.SIGTERM, 128 + signal.SIGTERM):
            raise Stalled(f"on SIGTERM the {name} ended with status {child.returncode}")

    def pause(self, name, seconds=float("inf")):
        self.children[name].send_signal(signal.SIGSTOP)
        self.paused[name] = time.monotonic() + seconds

    def wake(self, *names):
        for name in names:
            del self.paused[name]
            self.children[name].send_signal(signal.SIGCONT)

    def trouble(self, name, kind, seconds, amount=1):
        cause(self.folder, name, kind, seconds, amount)

    def heal(self):
        self.wake(*self.paused)
        for name in self.children:
            for kind in KINDS:
                self.trouble(name, kind, 0)

    def delete_state(self, name):
        shutil.rmtree(self.folder / "state" / name, ignore_errors=True)

    def trap(self, step, number):
        """Returns the name of the leader that got the signal just after that step of a commit."""
        sprung = self.folder / "sprung"
        sprung.unlink(missing_ok=True)
        (self.folder / f"{step}.{number.name}").touch()
        name = self.until(lambda: self._named_in(sprung), "a commit", check=False)
        if number == signal.SIGSTOP:
            self.paused[name] = float("inf")
        return name

    def next_to_commit(self):
        """Waits for a commit, and returns the name of the leader that made it."""
        mark = self.folder / "leader"
        mark.unlink(missing_ok=True)
        return self.until(
            lambda: (name := self._named_in(mark)) not in self.paused and name, "a commit"
        )

    def check(self):
        """One that starts while no broker answers exits, and a supervisor would start it again."""
        for name, child in list(self.children.items()):
            if child.poll() == 1 and "no Kafka broker answers" in self.log(name).splitlines()[-1]:
                self.kill(name)
                self.hire(name)
            elif child.returncode is not None:
                last = "".join(self.log(name).splitlines()[-1:])
                raise Stalled(f"the {name} ended with status {child.returncode}: {last}")

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def until(self, condition, what, check=True):
        """Meanwhile it wakes those that are due, and notices any that has ended by itself."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (result := condition()):
            if time.monotonic() > deadline:
                raise Stalled(f"waited {PATIENCE_SECONDS} s for {what}")
            if check:
                self.check()
            self.wake(*[name for name, due in self.paused.items() if due < time.monotonic()])
            time.sleep(0.02)
        return result

    def idle(self, seconds):
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end, "time to pass")

    def _named_in(self, link):
        pid = read_link(link)
        return next((name for name, child in self.children.items() if str(child.pid) == pid), None)

    def _spawn(self, name, arguments):
        log, environment = self.folder / f"{name}.log", environment_for(self.connection)
        return Forked(log, environment, self.folder, name, self._without, arguments)
