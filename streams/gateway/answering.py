"""Answers a tenant's questions, with what is its own and no more. Each call blocks."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from allocator.engine.cached import CachedEngine
from allocator.model.quotas import EVERY_TENANT, limits_of
from allocator.questions.dry_runs import DryRuns
from schemas.access import Dispatcher, Tenant
from schemas.explanations import Explanation
from schemas.hosts import MachineStatus
from schemas.inputs import Request
from schemas.keys import key_of
from schemas.questions import Allowance, Question
from schemas.validation import InvalidInput, check, check_name
from schemas.views import ReservationPage, UsageReport, VmPage, VmView
from schemas.zone_questions import AboutRequest
from streams.gateway.following import Follower, Kept
from streams.gateway.privacy import private_explanation, private_reason
from streams.gateway.rates import Budget, TooFast
from streams.gateway.reservations import page_of
from streams.gateway.rights import Forbidden, admit_request
from streams.views.usage import UsageIndex
from streams.views.vms import VmIndex

_CACHE_BYTES = 64 << 20

ExplainPast = Callable[[str, AboutRequest], Explanation]
"""Takes a zone. Raises Unknown."""


class Unknown(Exception):
    """The caller has no such thing. Whether another has one is not told."""


class Answers:
    def __init__(
        self,
        follower: Follower,
        vms: Kept[VmIndex],
        usage: Kept[UsageIndex],
        budgets: defaultdict[str, Budget],
        explain_past: ExplainPast,
    ) -> None:
        self._follower, self._vms, self._usage = follower, vms, usage
        self._dry_runs = DryRuns(CachedEngine(follower.zone, _CACHE_BYTES))
        self._budgets, self._explain_past = budgets, explain_past
        self._explaining: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def vm(self, tenant: Tenant, vm_id: str) -> VmView:
        """One that is gone is still shown for a while, with the cause."""
        check_name("vm_id", vm_id)
        with self._vms.fresh() as index:
            found = index.show(tenant.name, vm_id)
        if found is None:
            raise Unknown(f"the tenant has no VM {vm_id!r} in this zone")
        return _private(found)

    def vms(self, tenant: Tenant, asked: Question) -> VmPage:
        with self._vms.fresh() as index, self._charged(tenant):
            page = index.page(
                tenant.name,
                after=asked.after,
                limit=asked.limit,
                states=asked.states,
                metadata=asked.matching,
                machine_id=asked.machine_id,
            )
        return VmPage(list(map(_private, page.vms)), page.next)

    def usage(self, tenant: Tenant, asked: Question) -> UsageReport:
        with self._usage.fresh() as index, self._charged(tenant):
            try:
                return index.report(asked.since, asked.until, asked.by, tenant.name)
            except ValueError as error:
                raise InvalidInput(str(error)) from None

    def reservations(self, tenant: Tenant, asked: Question) -> ReservationPage:
        with self._charged(tenant):
            return page_of(self._follower, tenant, asked)

    def quota(self, tenant: Tenant) -> Allowance:
        self._follower.catch_up()
        with self._follower.still() as zone:
            quota = zone.quotas.records.get(tenant.name) or zone.quotas.records.get(EVERY_TENANT)
            limits = limits_of(quota) if quota else {}
            used = {n: zone.quotas.used(tenant.name, n) for n in ("vms", *zone.fleet.resources)}
        used = {name: amount for name, amount in used.items() if amount or name in limits}
        rights = tenant.max_priority, tenant.rate, tenant.may_pin
        return Allowance(tenant.name, *rights, limits, used)

    def dry_run(
        self, tenant: Tenant, request: Request, machine_id: str = "", vm_id: str = ""
    ) -> Explanation:
        admit_request(request, tenant, "")
        _check_may_name(tenant, machine_id)
        check(request)
        if request.op != "create":
            raise InvalidInput("a dry run is of a create")
        self._follower.catch_up()
        with self._follower.still(), self._charged(tenant):
            return private_explanation(self._explain(request, machine_id, vm_id), tenant)

    def explanation(
        self, tenant: Tenant, request_id: str, machine_id: str = "", vm_id: str = ""
    ) -> Explanation:
        check_name("request_id", request_id)
        _check_may_name(tenant, machine_id)
        self._follower.catch_up()
        with self._follower.still() as zone, self._charged(tenant):
            if waiter := zone.waitlist.by_request.get(key_of(tenant.name, request_id)):
                found = self._explain(waiter.request, machine_id, vm_id)
                return private_explanation(found, tenant)
        if not (turn := self._explaining[tenant.name]).acquire(blocking=False):
            raise TooFast("a tenant gets one explanation of a past request at a time", 1)
        try:
            found = self._explain_past(
                zone.name, AboutRequest(tenant.name, request_id, machine_id, vm_id)
            )
        finally:
            turn.release()
        return private_explanation(found, tenant)

    def machines(self, dispatcher: Dispatcher) -> list[MachineStatus]:
        self._follower.catch_up()
        with self._follower.still() as zone:
            own = sorted(filter(dispatcher.answers_for, zone.statuses))
            return [replace(zone.statuses[machine_id], left=()) for machine_id in own]

    def _explain(self, request: Request, machine_id: str, vm_id: str) -> Explanation:
        """Only while the zone stands still."""
        try:
            return self._dry_runs.explain(request, machine_id, vm_id)
        except LookupError as error:
            raise Unknown(str(error)) from None

    @contextmanager
    def _charged(self, tenant: Tenant) -> Iterator[None]:
        budget, began = self._budgets[tenant.name], time.thread_time()
        budget.check_thinking()
        try:
            yield
        finally:
            budget.thinking.spent += time.thread_time() - began


def _private(vm: VmView) -> VmView:
    return replace(vm, reason=private_reason(vm.reason)) if vm.reason else vm


def _check_may_name(tenant: Tenant, machine_id: str) -> None:
    if machine_id and not tenant.may_pin:
        raise Forbidden("the tenant may not ask about a machine")
