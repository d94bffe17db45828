"""Carries out a plan."""

from collections.abc import Sequence
from itertools import groupby

from berth.apply.plan import Plan, Step
from berth.client import Client
from berth.progress import progress
from schemas.outputs import Decision
from streams.client.views import await_summary

_STEPS_AT_A_TIME = 4096


class PlanSender(Client):
    def carry_out(self, plan: Plan, reason: str) -> list[Decision]:
        """The answer to each step. Those of one kind and action go together, after the last's."""
        self._link.make_zone()
        batches, decisions = _batches(plan.steps), []
        for batch in progress(batches, len(batches), f"Applying to {plan.zone}", "batches"):
            decisions += self._many(self._signed((step.record() for step in batch), reason))
        if decisions:  # regions and settings are read from the summary
            await_summary(self._link.connection, plan.zone, max(d.sequence for d in decisions))
        return decisions


def _batches(steps: Sequence[Step]) -> list[list[Step]]:
    runs = (list(run) for _, run in groupby(steps, lambda s: (s.kind, s.action == "remove")))
    return [
        run[first : first + _STEPS_AT_A_TIME]
        for run in runs
        for first in range(0, len(run), _STEPS_AT_A_TIME)
    ]
