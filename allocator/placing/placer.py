"""Finds machines for all the VMs of a request, or for none. It changes nothing."""

from collections.abc import Sequence

from allocator.engine.base import Engine
from allocator.model.columns import IN_MACHINE, NOWHERE, SCOPE_ROWS
from allocator.model.zone import size_of
from allocator.placing.claims import are_alike
from allocator.placing.limiter import Limiter
from allocator.placing.limits import Limit, Limits
from allocator.placing.rack_spread import spread_over_racks
from allocator.table.trial import Trial
from schemas.ledger import VmChange

# How far the search for a request of several VMs goes after its first dead end.
MAX_EXTRA_CHOICES = 256
MAX_STARTS = 8


def largest_first(claims: Sequence[VmChange]) -> list[int]:
    """Indexes in the order of placing: pinned VMs, then by GPUs, cores, memory and disk."""

    def order(index: int) -> tuple[int, ...]:
        size, needs = size_of(claims[index]), claims[index].vm.needs
        pinned = bool(needs and needs.machine_id)
        return pinned, size.gpu_millis, size.cpu_millis, size.memory_bytes, size.disk_bytes

    return sorted(range(len(claims)), key=order, reverse=True)


class Placer:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.zone = engine, engine.zone
        self.limiter = Limiter(engine)

    def place(self, claims: Sequence[VmChange]) -> list[int] | None:
        """A slot for each claim, in their order."""
        if len(claims) > 1:
            with Trial(self.zone.table) as trial:
                slots = self.search(claims, trial)
                # The trial holds just the claims, in the order in which they were placed.
                rows = dict(zip(largest_first(claims), trial.rows(), strict=False))
                spread = slots and spread_over_racks(self.engine, claims, [*slots], rows, trial)
            if spread and spread != slots and self.zone.fleet.has_parts:
                # Seats are given in the order of placing, which the spreading did not keep.
                return self._checked(claims, spread) or slots
            return spread
        claim = claims[0]
        slot = self.engine.best(claim) if self.limiter.lets_roam(claim) else self.choose(claim)
        return None if slot == NOWHERE else [slot]

    def choose(self, claim: VmChange, also: Limits = (), avoid: Sequence[int] | None = ()) -> int:
        """A soft rule gives way before a VM that needs no GPU takes a machine that has some."""
        last_resort = NOWHERE
        for limits in self.limiter.from_best(claim, avoid):
            if (slot := self.engine.best(claim, [*limits, *also])) != NOWHERE:
                if not self.engine.is_last_resort(claim, slot):
                    return slot
                last_resort = slot if last_resort == NOWHERE else last_resort
        return last_resort

    def verify(self, claims: Sequence[VmChange], machine_ids: Sequence[str]) -> list[int] | None:
        """The slots of someone else's choice, if every validator and hard rule still allows it."""
        slot_of = self.zone.fleet.slot_of
        if len(claims) == len(machine_ids) == 1:
            slot = slot_of.get(machine_ids[0], NOWHERE)
            return [slot] if self.admits(claims[0], slot) else None
        if len(claims) != len(machine_ids):
            return None
        return self._checked(claims, [slot_of.get(name, NOWHERE) for name in machine_ids])

    def _checked(self, claims: Sequence[VmChange], slots: list[int]) -> list[int] | None:
        with Trial(self.zone.table) as trial:
            for index in largest_first(claims):
                if not self.admits(claims[index], slots[index]):
                    return None
                trial.add(claims[index], slots[index])
        return slots

    def admits(self, claim: VmChange, slot: int) -> bool:
        if slot == NOWHERE or not self.engine.admits(claim, slot):
            return False
        return self.limiter.lets_roam(claim) or self.limiter.admits(claim, slot)

    def search(self, claims: Sequence[VmChange], trial: Trial) -> list[int] | None:
        """On success the claims are left in the trial."""
        order = largest_first(claims)
        ordered = [claims[index] for index in order]
        slots = _Search(self, ordered, trial).run()
        return slots and [slot for _, slot in sorted(zip(order, slots, strict=True))]


class _Search:
    """Depth first, within a bound; begun again elsewhere if a new `together` group got stuck."""

    def __init__(self, placer: Placer, claims: list[VmChange], trial: Trial) -> None:
        self._placer, self._claims, self._trial = placer, claims, trial
        self._facts = placer.zone.fleet.machines.facts
        # Such VMs get in each other's way equally wherever they go, so the first try is exact.
        self._alike = not claims[0].vm.groups and are_alike(claims)
        self._bad_starts: list[int] = []
        self._close: dict[int, Limit] = {}
        """Where VMs of a `together` gang should go, by their place in the order."""
        self._plans_closely = True

    def run(self) -> list[int] | None:
        for _ in range(MAX_STARTS):
            known = len(self._bad_starts)
            if slots := self._descend(with_soft=True):
                return slots
            if self._close:
                self._close, self._plans_closely, self._bad_starts = {}, False, []
            elif len(self._bad_starts) == known:
                break
        # A soft constraint that one VM kept may have left no room for another.
        has_soft = len(self._claims) > 1 and any(claim.vm.groups for claim in self._claims)
        return self._descend(with_soft=False) if has_soft else None

    def _descend(self, with_soft: bool) -> list[int] | None:
        claims, trial, start = self._claims, self._trial, self._trial.mark()
        slots: list[int] = []
        marks: list[int] = []
        tried: list[set[int]] = [set()]
        starts: list[int] = []
        choices_left = len(claims) + (0 if self._alike else MAX_EXTRA_CHOICES)
        while len(slots) < len(claims) and choices_left:
            choices_left -= 1
            claim, mark = claims[len(slots)], trial.mark()
            slot = NOWHERE if any(tried) else self._as_planned(len(slots))
            slot = self._choose(claim, tried[-1], with_soft) if slot == NOWHERE else slot
            if slot != NOWHERE:
                starts += self._groups_started(claim, slot) if not any(tried) else []
                trial.add(claim, slot)
                slots.append(slot)
                marks.append(mark)
                tried.append(set())
            elif slots and not self._alike:
                trial.roll_back(marks.pop())
                tried.pop()
                tried[-1].add(self._facts.item(IN_MACHINE, slots.pop()))
            else:
                break
        if len(slots) == len(claims):
            return slots
        trial.roll_back(start)
        self._bad_starts += set(starts).difference(self._bad_starts)
        return None

    def _as_planned(self, index: int) -> int:
        claims, claim = self._claims, self._claims[index]
        if not (claim.vm.groups and self._plans_closely):
            return NOWHERE
        if not index or not are_alike(claims[index - 1 : index + 1]):
            self._close |= enumerate(self._placer.limiter.close_together(claims[index:]), index)
        limit = self._close.get(index)
        return self._placer.choose(claim, [limit], avoid=None) if limit else NOWHERE

    def _choose(self, claim: VmChange, tried: set[int], with_soft: bool) -> int:
        placer = self._placer
        also = [Limit("apart", "", "machine", tried, inside=False)] if tried else []
        if with_soft:
            return placer.choose(claim, also, self._bad_starts)
        return placer.engine.best(claim, placer.limiter.hard(claim) + also)

    def _starts(self, claim: VmChange, name: str, rule: str) -> bool:
        return rule == "together" and (claim.tenant, name) not in self._placer.zone.groups.members

    def _groups_started(self, claim: VmChange, slot: int) -> list[int]:
        return [
            self._facts.item(SCOPE_ROWS[group.scope], slot)
            for group in claim.vm.groups
            if self._starts(claim, group.name, group.rule)
        ]
