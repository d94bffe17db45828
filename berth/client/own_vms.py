"""A tenant's VMs as its gateway tells of them, for a client that has only the tenant's topics."""

import time
from collections.abc import Collection, Mapping

from msgspec.structs import asdict

from schemas.metadata import pairs_of
from schemas.outputs import Placement
from schemas.questions import Question
from schemas.views import VmPage, VmView
from streams.client.own_exchange import Questions
from streams.views.vms import states_among


class OwnVms:
    """The topics say who the tenant is, so it reads no `tenant` argument."""

    def __init__(self, questions: Questions) -> None:
        self._questions = questions

    def catch_up(self) -> None:
        """The gateway does so for each question."""

    def poll(self, timeout: float) -> bool:
        time.sleep(timeout)
        return True

    def show(self, tenant: str, vm_id: str) -> VmView | None:
        try:
            return self._questions.ask(Question("vm", vm_id=vm_id), VmView)
        except LookupError:
            return None

    def page(
        self,
        tenant: str | None,
        *,
        after: str = "",
        limit: int = 1000,
        states: Collection[str] = (),
        metadata: Mapping[str, str] | None = None,
        machine_id: str = "",
    ) -> VmPage:
        question = Question("vms", after=after, limit=limit, machine_id=machine_id)
        question.states, question.matching = tuple(states_among(states)), dict(metadata or {})
        return self._questions.ask(question, VmPage)

    def close(self) -> None:
        """The link closes what it uses."""


def awaits_return(vm: VmView) -> bool:
    """Whether it has lost its machine, to a failure or an eviction, and waits for another."""
    return vm.state == "stranded" or (vm.state, vm.cause) == ("waiting", "preempted")


def placement_from(vm: VmView) -> Placement:
    fields = {
        name: value for name, value in asdict(vm).items() if name in Placement.__struct_fields__
    }
    fields["metadata"] = pairs_of(vm.metadata)
    return Placement(**fields)
