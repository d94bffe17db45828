"""Dry runs on a copy of a zone that follows the ledger."""

from allocator.engine.base import Engine
from allocator.placing.explain import explain
from allocator.placing.placer import Placer
from allocator.recorder import Recorder
from allocator.requests.creating import Creating
from schemas.explanations import Explanation
from schemas.inputs import Request


class DryRuns:
    """It keeps its proof of headroom from one to the next."""

    def __init__(self, engine: Engine) -> None:
        self._creating = Creating(Recorder(engine.zone, lambda _: None), Placer(engine))

    def explain(self, request: Request, machine_id: str = "", vm_id: str = "") -> Explanation:
        self._creating.admission.first_in_line.forget()  # it hears of no event from the ledger
        return explain(self._creating, request, machine_id, vm_id=vm_id)
