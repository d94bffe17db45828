"""The loop: write down what Berth says, carry it out, and answer."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import libvirt

from berth import BrokerDown, Client, Placement, StopOrder

from .arrivals import NotYet
from .book import Book, Task
from .guests import Guests
from .host import Host

log = logging.getLogger("dispatcher")

_FRESH_SECONDS = 1.0
_ORDER_DELAY_SECONDS = 5.0


class Dispatcher:
    def __init__(self, client: Client, book: Book, hosts: Mapping[str, Host]) -> None:
        self._client, self._book, self._hosts = client, book, hosts
        self._guests = Guests(book, hosts, self._fenced_machines)
        with ExitStack() as stack:
            self._stops = stack.enter_context(client.stop_orders(True, book.position("stops")))
            self._placements = stack.enter_context(
                client.placements(True, book.position("placements"))
            )
            self.close = stack.pop_all().close
        self._fenced: set[str] | None = None
        self._read_at = 0.0
        self._troubles: set[str] = set()
        self._earlier_troubles: set[str] = set()

    def run(self, stopping: threading.Event) -> None:
        while not stopping.wait(0.1):
            try:
                self.step()
            except (BrokerDown, TimeoutError) as error:
                log.warning("trying again: %s", error)

    def step(self) -> None:
        """Tries each open task once, and never on old news: the VM may run elsewhere by now."""
        self._read()
        self._earlier_troubles, self._troubles = self._troubles, set()
        for task in self._book.tasks():
            if time.monotonic() - self._read_at > _FRESH_SECONDS:
                self._answer()
                self._read()
            with self._may_wait(_name(task)):
                if self._book.is_open(task):
                    self._carry_out(task)
        for volume in self._book.volumes_given_up():
            with self._may_wait(f"deleting {volume.name} on {volume.machine_id!r}"):
                self._guests.delete_volume(volume)
        self._answer()

    @contextmanager
    def _may_wait(self, what: str) -> Iterator[None]:
        """Logs a trouble once, for as long as it lasts."""
        try:
            yield
        except (NotYet, libvirt.libvirtError) as error:
            self._troubles.add(trouble := f"{what} must wait: {error}")
            if str(error) and trouble not in self._earlier_troubles:
                log.warning("%s", trouble)

    def _carry_out(self, task: Task) -> None:
        guests = self._guests
        answer = guests.stop(task) if isinstance(task, StopOrder) else guests.place(task)
        self._book.finish(task, answer)
        log.info(
            "%s: %s", _name(task), f"{answer.op} {answer.reason}".strip() if answer else "done"
        )

    def _answer(self) -> None:
        if answers := self._book.unsent_answers():
            for answer, decision in zip(answers, self._client.answer(*answers), strict=True):
                if decision.code not in ("", "stale"):
                    log.warning(
                        "%s of %r was rejected: %s", answer.op, answer.vm_id, decision.reason
                    )
            self._book.forget_answers()

    def _read(self) -> None:
        self._read_stop_orders()
        placements = self._placements.catch_up()
        self._keep(list(placements), "placements", self._placements.position)
        self._await_notices([p for p in placements if p.cause == "preempted"])
        self._fenced, self._read_at = None, time.monotonic()

    def _read_stop_orders(self) -> None:
        orders = [order for order in self._stops.catch_up() if order.machine_id in self._hosts]
        self._keep(list(orders), "stops", self._stops.position)

    def _keep(self, events: list[Task], topic: str, position: str) -> None:
        if position != self._book.position(topic):
            self._book.add_tasks(events, topic, position)

    def _await_notices(self, preempted: list[Placement]) -> None:
        """An order is committed with its preemption, but its topic may show it a moment later.

        The zone's settings cannot tell whether one is due: they may have changed in that commit.
        """
        ours = [p for p in preempted if p.previous_machine_id in self._hosts]
        has_order, deadline = self._book.has_stop_order, time.monotonic() + _ORDER_DELAY_SECONDS
        while time.monotonic() < deadline and not all(
            has_order(p.tenant, p.vm_id, p.previous_machine_id) for p in ours
        ):
            time.sleep(0.05)
            self._read_stop_orders()

    def _fenced_machines(self) -> set[str]:
        if self._fenced is None:
            statuses = self._client.machine_statuses()
            self._fenced = {status.machine_id for status in statuses if status.state == "fenced"}
        return self._fenced


def _name(task: Task) -> str:
    what = "stop order" if isinstance(task, StopOrder) else task.cause
    return f"{task.tenant!r}/{task.vm_id!r} generation {task.generation} ({what})"
