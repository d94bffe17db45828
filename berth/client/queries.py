"""The calls that are not one request and its answer. They block."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import TypeVar

from berth.client.link import Link, Send
from berth.client.own_vms import awaits_return, placement_from
from berth.client.views import Views
from berth.client.vm_listing import running_and_stranded
from schemas.explanations import DrainPlan, Explanation
from schemas.hosts import MachineStatus
from schemas.inputs import Request
from schemas.keys import key_of
from schemas.outputs import Decision, Placement
from schemas.questions import Question
from schemas.settings import Settings, settings_in
from schemas.validation import check
from schemas.zone_questions import AboutRequest, DrainDryRun, DryRun
from streams.client import fleet_views, views

T = TypeVar("T")
_REMEMBERED_SUBMITS = 100_000


class Queries:
    def __init__(self, link: Link, tenant: str) -> None:
        self._link, self._tenant = link, tenant
        self.views = Views(link, tenant)
        self._submitted: dict[str, Future[Decision]] = {}

    def submit(self, request: Request) -> str:
        (future,) = self._link.send(Send([(self._link.zone(), request)]))
        self._submitted[request.request_id] = future
        if len(self._submitted) > _REMEMBERED_SUBMITS:
            self._submitted.pop(next(iter(self._submitted)), None)
        return request.request_id

    def find_answer(self, request_id: str) -> tuple[Future[Decision], Decision | None]:
        """The answer to come, and the answer itself if it is already in `decisions`."""
        if future := self._submitted.pop(request_id, None):
            return future, None
        self._link.connect()
        tenant = self._link.own.tenant if self._link.own else self._tenant
        ticket = self._link.zone(), key_of(tenant, request_id)
        future = self._link.session.expect(ticket)
        return future, self._link.look_back(ticket, future)

    def vms(self, stranded: bool) -> list[Placement]:
        connection, zones, tenant = self._link.connection, self._link.zones(), self._tenant
        if self._link.own:
            found = self.views.list_vms((), None, "", False)
            return [
                placement_from(vm)
                for vm in found
                if vm.machine_id or (stranded and awaits_return(vm))
            ]
        if stranded:
            return [vm for zone in zones for vm in running_and_stranded(connection, zone, tenant)]
        prefix = key_of(tenant, "")
        return [vm for zone in zones for vm in views.running_vms(connection, zone, prefix)]

    def machine_statuses(self) -> list[MachineStatus]:
        if self._link.own:
            return self._ask(Question("machines"), list[MachineStatus])
        return fleet_views.machine_statuses(self._link.connection, self._link.zone())

    def settings(self) -> Settings:
        own, zone = self._link.own, self._link.zone()
        summary = own.summary(zone) if own else views.zone_summary(self._link.connection, zone)
        return settings_in(summary.settings if summary else ())

    def dry_run_drain(self, machine_ids: Sequence[str]) -> DrainPlan:
        return self._link.asker.ask(DrainDryRun(tuple(machine_ids)), DrainPlan)

    def explain(self, request_id: str, machine_id: str, vm_id: str) -> Explanation:
        if self._link.own:
            asked = Question("explanation", "", vm_id, request_id, machine_id=machine_id)
            return self._ask(asked, Explanation)
        return self._link.asker.explain(AboutRequest(self._tenant, request_id, machine_id, vm_id))

    def dry_run(self, request: Request, machine_id: str, vm_id: str) -> Explanation:
        if self._link.own:
            asked = Question("dry_run", vm_id=vm_id, request=request, machine_id=machine_id)
            return self._ask(asked, Explanation)
        check(request)
        return self._link.asker.ask(DryRun(request, machine_id, vm_id), Explanation)

    def _ask(self, question: Question, kind: type[T]) -> T:
        assert self._link.own
        return self._link.own.questions(self._link.zone()).ask(question, kind)
