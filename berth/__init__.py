"""Berth, an event-streaming VM allocator. What this module exports is the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING

from berth.client import AsyncClient, Client
from berth.client.hosts import Adoption, Answer
from berth.client.sizes import size
from schemas.access import Dispatcher, Tenant, Token, new_token
from schemas.explanations import DrainPlan, Explanation
from schemas.hosts import MachineStatus, StopOrder
from schemas.inputs import Adoptee, Companion, VmRef
from schemas.metadata import dict_of, pairs_of
from schemas.model import (
    Amount,
    Device,
    DeviceRef,
    Group,
    Machine,
    Needs,
    Pair,
    Quota,
    Resources,
    Seat,
    Vm,
    VmType,
    Window,
)
from schemas.outputs import Assignment, Decision, Placement
from schemas.reservations import Booking, Reservation
from schemas.settings import Settings
from schemas.validation import InvalidInput
from schemas.views import UsageReport, UsageRow, VmView
from streams.kafka.errors import BrokerDown, StreamError

if TYPE_CHECKING:
    from allocator.rules.base import Preference, Validator
    from allocator.rules.traits import Traits
    from allocator.rules.view import MachineView
    from berth.jobs.client import JobClient, JobFailed
    from schemas.jobs import JobStatus, ServerLoad, TaskStatus

# A program that only asks for VMs should not wait for these, some of which bring in Numba.
_ON_FIRST_USE = {
    "JobClient": "berth.jobs.client",
    "JobFailed": "berth.jobs.client",
    "JobStatus": "schemas.jobs",
    "MachineView": "allocator.rules.view",
    "Preference": "allocator.rules.base",
    "ServerLoad": "schemas.jobs",
    "TaskStatus": "schemas.jobs",
    "Traits": "allocator.rules.traits",
    "Validator": "allocator.rules.base",
}

__all__ = [
    "Adoptee",
    "Adoption",
    "Amount",
    "Answer",
    "Assignment",
    "AsyncClient",
    "Booking",
    "BrokerDown",
    "Client",
    "Companion",
    "Decision",
    "Device",
    "DeviceRef",
    "Dispatcher",
    "DrainPlan",
    "Explanation",
    "Group",
    "InvalidInput",
    "JobClient",
    "JobFailed",
    "JobStatus",
    "Machine",
    "MachineStatus",
    "MachineView",
    "Needs",
    "Pair",
    "Placement",
    "Preference",
    "Quota",
    "Reservation",
    "Resources",
    "Seat",
    "ServerLoad",
    "Settings",
    "StopOrder",
    "StreamError",
    "TaskStatus",
    "Tenant",
    "Token",
    "Traits",
    "UsageReport",
    "UsageRow",
    "Validator",
    "Vm",
    "VmRef",
    "VmType",
    "VmView",
    "Window",
    "dict_of",
    "new_token",
    "pairs_of",
    "size",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'berth' has no attribute {name!r}")
        return getattr(import_module(_ON_FIRST_USE[name]), name)
