"""Carries out a plan on a live zone. The zone checks each move again, so none can do harm."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from allocator.defrag.plan import Plan
from allocator.model.zone import Zone
from berth.client import Client
from berth.defrag.progress import Progress, Result
from schemas.inputs import Companion, VmRef
from schemas.outputs import Decision

_SENDERS = 32
# A refusal is a ledger event too, so a zone that is at its limits is not asked again at once.
_RETRY_SECONDS = 1.0


def apply_plan(
    client: Client,
    plan: Plan,
    read_zone: Callable[[], Zone],
    most_in_flight: int,
    patience: float,
    report: Callable[[Result], None],
) -> list[Result]:
    """Ends when each step has its result, or when none has had one for `patience` seconds."""
    # Subscribed before the zone is read, so that no change falls between the two.
    with client.placements() as placements, ThreadPoolExecutor(_SENDERS) as senders:
        progress = Progress(plan, read_zone(), most_in_flight, report)

        def send(unit: list[int]) -> Decision:
            move, *others = (progress.moves[step] for step in unit)
            refs = ((VmRef(m.tenant, m.vm_id, m.generation), m.destination) for m in others)
            return client.move(
                move.vm_id,
                move.destination,
                tenant=move.tenant,
                generation=move.generation,
                companions=[Companion(*ref) for ref in refs],
                reason=f"defrag, for {move.serves}",
            )

        results, last_result, retry_at = 0, time.monotonic(), 0.0
        while not progress.is_over:
            units = progress.start_some() if time.monotonic() >= retry_at else []
            answers = zip(units, senders.map(send, units), strict=True)
            refused = [(unit, decision) for unit, decision in answers if decision.code]
            # Read first, since a VM that is `stale` may simply have been deleted.
            for event in placements.catch_up() if refused else placements.poll():
                progress.see(event)
            for unit, decision in refused:
                if decision.code == "too_many_moves":
                    progress.put_off(unit)
                    retry_at = time.monotonic() + _RETRY_SECONDS
                    continue
                for step in unit:
                    is_stale = decision.code == "stale"
                    progress.end(step, "stale" if is_stale else "refused", decision.reason)
            if len(progress.results) > results:
                results, last_result = len(progress.results), time.monotonic()
            elif time.monotonic() - last_result > patience:
                progress.give_up()
    return [progress.results[step] for step in progress.moves]
