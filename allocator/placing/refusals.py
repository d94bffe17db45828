"""Words the rejection of claims that could not be placed, with the findings that explain it."""

from collections.abc import Sequence
from itertools import islice

import msgspec
import numpy as np

from allocator.engine.lru import Lru
from allocator.hardware.fitting import terms_of
from allocator.model.columns import Ints, Mask
from allocator.placing import funnel
from allocator.placing.funnel import OF_PARTS, Funnel, all_slots, sieves, sift
from allocator.placing.limits import is_free_to_roam
from allocator.placing.placer import Placer
from allocator.refusal import Refusal
from allocator.table.layout import HELD
from allocator.table.trial import Trial
from schemas.explanations import Counts, Findings
from schemas.ledger import VmChange


class Refusals:
    def __init__(self, placer: Placer) -> None:
        self._placer, self._engine, self._fleet = placer, placer.engine, placer.zone.fleet
        # A full zone is asked the same thing many times before anything changes.
        self._recent: Lru[tuple[str, str, str]] = Lru(256)
        # These outlast VMs' coming and going.
        self._by_validators: Lru[Counts] = Lru(256)
        self._clusters: Lru[Mask] = Lru()

    def of(self, claims: Sequence[VmChange]) -> Refusal:
        engine, claim = self._engine, claims[0]
        if len(claims) == 1 and self._placer.limiter.lets_roam(claim):
            key = (
                engine.fleet.revision,
                engine.rulebook,
                claim.vm.size,
                engine.traits_of(claim),
                terms_of(claim.vm.needs),
            )
            return Refusal(*(self._recent.get(key) or self._recent.put(key, self._of_one(claim))))
        with Trial(self._placer.zone.table) as trial:
            position = funnel.add_until_stuck(self._placer, claims, trial)
            assert position is not None
            stuck = claims[position]
            code, reason, findings = self._of_one(stuck, position)
            if len(claims) > 1:
                reason += f" (for VM {stuck.vm.vm_id!r}, after {trial.mark()} of {len(claims)})"
        return Refusal(code, reason, findings)

    def _of_one(self, claim: VmChange, position: int = 0) -> tuple[str, str, str]:
        found = self._sift(claim)
        assert not len(found.left), "a machine passes every validator, but the engine found none"
        present = self._clusters_present()
        none = np.zeros_like(present)
        findings = Findings(
            position,
            funnel.sift_clusters(self._engine, claim, present, none, none),
            [*found.counts, ("clusters_kept", 0, 0)],
            found.nearest_misses(self._fleet, claim),
        )
        return *self._worded(found), msgspec.json.encode(findings).decode()

    def _worded(self, found: Funnel) -> tuple[str, str]:
        if (sieve := found.last) is None:
            return "no_machines", "the zone has no machines"
        reason = f"{sieve.rule}: {sieve.objection(found.last_removed)}"
        if sieve.rule in ("enough_resources", *OF_PARTS):
            reason += self._note_on_held_room(found.last_removed)
        return sieve.rule, reason

    def _sift(self, claim: VmChange) -> Funnel:
        placer = self._placer
        if is_free_to_roam(claim) and len(suitable := self._engine.suitable(claim).nonzero()[0]):
            found = sift(suitable, sieves(placer, claim, with_validators=False))
            found.counts[:0] = self._removed_by_validators(claim)
            return found
        return sift(all_slots(placer), sieves(placer, claim))

    def _removed_by_validators(self, claim: VmChange) -> Counts:
        book, fleet, placer = self._engine.rulebook, self._fleet, self._placer
        key = (
            fleet.revision if book.reads_usage else fleet.described,
            book,
            self._engine.traits_of(claim),
        )
        if (counts := self._by_validators.get(key)) is None:
            validators = islice(sieves(placer, claim), len(book.validators))
            counts = self._by_validators.put(key, sift(all_slots(placer), validators).counts)
        return counts

    def _clusters_present(self) -> Mask:
        fleet = self._fleet
        if (present := self._clusters.get(fleet.described)) is None:
            present = funnel.clusters_holding(fleet, all_slots(self._placer))
            self._clusters.put(fleet.described, present)
        return present

    def _note_on_held_room(self, slots: Ints) -> str:
        zone = self._placer.zone
        table, remnants = zone.table, zone.remnants
        if not (zone.waitlist.holders or remnants.sources or remnants.stopping or zone.bookings):
            return ""
        holders = np.fromiter(zone.waitlist.holders, np.int64)
        among = holders[np.isin(holders, slots)].tolist()
        in_force = (s for s in among if any(map(table.effects_of, table.rows_on(s, HELD))))
        unconfirmed = [r.copy for r in (*remnants.sources.values(), *remnants.stopping.values())]
        held = {
            "waiting requests": list(islice(in_force, 1)),
            "unconfirmed moves and stops": [zone.fleet.slot_of[c.machine_id] for c in unconfirmed],
            "reservations": list(zone.bookings.on_slot),
        }
        is_among = np.zeros(zone.fleet.slot_count, bool)
        is_among[slots] = True
        purposes = [purpose for purpose, at in held.items() if is_among[at].any()]
        return f"; room is held for {' and '.join(purposes)}" if purposes else ""
