"""An agent's choices: its uncommitted proposals lie over its copy of the zone."""

from collections import deque
from collections.abc import Collection, Iterable

from msgspec import Struct
from msgspec.structs import replace

from allocator.engine.cached import CachedEngine
from allocator.guard import refusal_for
from allocator.model.topology import paths_of
from allocator.model.zone import Zone
from allocator.packing.lifetimes_table import GENERATION_SECONDS
from allocator.placing.claims import claims_of
from allocator.placing.placer import Placer
from allocator.policy import Policy, Step
from schemas.inputs import InventoryChange, Request
from schemas.keys import key_of
from schemas.ledger import Event, Verdict, VmChange

# How many proposals may be uncommitted. Few keep a view fresh; many cover a round trip.
LEAST_WINDOW, MOST_WINDOW = 64, 8192
_FIRST_GROWTH, _CAREFUL_GROWTH = 2.0, 1.25
_CONTENDED_SHARE = 0.01
# Sharing out hides the conflicts that it prevents, so only a quiet spell ends it.
_QUIET_SECONDS = 5.0


def _packs_alike(guessed: VmChange, actual: VmChange) -> bool:
    if guessed.vm.lifetime_seconds is None:
        is_coeval = guessed.created // GENERATION_SECONDS == actual.created // GENERATION_SECONDS
    else:
        is_coeval = guessed.created == actual.created
    return is_coeval and guessed.forecast == actual.forecast


class _Guess(Struct, gc=False):
    """One VM that a proposal expects to come to a machine (+1), or to leave it (-1)."""

    offset: int
    key: str
    vm: VmChange
    slot: int
    sign: int
    live: bool = True


class Proposer:
    def __init__(self, zone: Zone, partition_count: int) -> None:
        self.zone, self._partition_count = zone, partition_count
        self.engine = CachedEngine(zone)
        self._placer = Placer(self.engine)
        self._by_partition: dict[int, deque[_Guess]] = {}
        self._coming: dict[str, _Guess] = {}
        self._leaving: dict[str, _Guess] = {}
        self._creates = self._conflicts = self._committed = 0
        self._last_busy, self._growth = 0.0, _FIRST_GROWTH
        self.window = LEAST_WINDOW
        """How many proposals should be uncommitted at most."""
        self.sharing_out = False
        """Whether this agent prefers machines of its own, which costs some density."""

    def own(self, partitions: Collection[int]) -> None:
        for lost in self._by_partition.keys() - partitions:
            for guess in self._by_partition.pop(lost):
                self._withdraw(guess)
        for partition in partitions:
            self._by_partition.setdefault(partition, deque())
        self._share_out(self.sharing_out)

    def propose(self, request: Request, partition: int, offset: int) -> tuple[str, ...]:
        """A machine for each VM of a create. Anything harder is left to the reconciler."""
        zone = self.zone
        if request.op == "delete" and not zone.settings.confirm_release:
            for vm in request.vms:
                key = key_of(request.tenant, vm.vm_id)
                if key in self._leaving:
                    continue
                if coming := self._coming.get(key):
                    self._guess(_Guess(offset, key, coming.vm, coming.slot, -1), partition)
                elif running := zone.vms.get(key):
                    slot = zone.fleet.slot_of[running.machine_id]
                    self._guess(_Guess(offset, key, running, slot, -1), partition)
        elif request.op == "create":
            try:
                claims = claims_of(zone, request)
                slots = self._placer.place(claims)
            except Exception as error:
                refusal_for(error)  # logs it if it is a fault; the reconciler will answer
                return ()
            machine_ids = []
            for index, slot in enumerate(slots or ()):
                claim = claims[index]
                claim.machine_id = zone.fleet.records[slot].machine_id
                machine_ids.append(claim.machine_id)
                key = key_of(claim.tenant, claim.vm.vm_id)
                self._guess(_Guess(offset, key, claim, slot, 1), partition)
            return tuple(machine_ids)
        return ()

    def apply(self, events: Iterable[Event]) -> None:
        """Follows the ledger. A change that was guessed right is already counted."""
        zone = self.zone
        for event in events:
            if type(event) is VmChange:
                key = key_of(event.tenant, event.vm.vm_id)
                zone.apply_change(event, key, self._confirm(key, event))
            elif type(event) is Verdict and event.tenant:
                if event.op == "create":
                    self._creates += 1
                    self._conflicts += event.contested
                zone.apply(event)
            else:
                self._apply_to_zone(event)

    def passed(self, partition: int, offset: int, proposals: int = 1) -> None:
        """The ledger has dealt with this partition up to here, and so with that many proposals."""
        self._committed += proposals
        guesses = self._by_partition.get(partition)
        while guesses and guesses[0].offset <= offset:
            if (guess := guesses.popleft()).live:
                self._withdraw(guess)
        if self._committed >= self.window // 2:
            self._adapt()

    def withdraw_all(self) -> None:
        for guesses in self._by_partition.values():
            while guesses:
                self._withdraw(guesses.pop())

    def _apply_to_zone(self, event: Event) -> None:
        """For an event that is no tenant's, and so may change machines or the policy."""
        if type(event) is Verdict and self._upsets_guesses(event):
            self.withdraw_all()
        policy = self.zone.policy
        self.zone.apply(event)
        if self.zone.policy is not policy:
            self._share_out(self.sharing_out)

    def _upsets_guesses(self, verdict: Verdict) -> bool:
        """Whether a guess could not be undone afterwards: its machine goes, or counting begins."""
        if verdict.op == "put" and isinstance(verdict.input, InventoryChange):
            fleet, machine = self.zone.fleet, verdict.input.machine
            slot = fleet.slot_of.get(machine.machine_id) if machine else None
            return bool(
                machine and slot is not None and paths_of(fleet.records[slot]) != paths_of(machine)
            )
        return verdict.op == "remove" or (
            verdict.op == "put_quota" and not self.zone.quotas.counting
        )

    def _guess(self, guess: _Guess, partition: int) -> None:
        (self._coming if guess.sign > 0 else self._leaving)[guess.key] = guess
        self._by_partition[partition].append(guess)
        self.zone.occupy(guess.vm, guess.slot, guess.sign)

    def _confirm(self, key: str, change: VmChange) -> bool:
        if change.cause == "placed":
            guess, machine_id = self._coming.get(key), change.machine_id
        elif change.cause == "released":
            guess, machine_id = self._leaving.get(key), change.previous_machine_id
        else:
            return False
        if guess is None or guess.vm.machine_id != machine_id or guess.vm.vm != change.vm:
            return False
        if not _packs_alike(guess.vm, change):
            self.zone.packing.occupy(guess.vm, guess.slot, -guess.sign)
            self.zone.packing.occupy(change, guess.slot, guess.sign)
            self.zone.fleet.touch(guess.slot)
        self._forget(guess)
        return True

    def _withdraw(self, guess: _Guess) -> None:
        if guess.live:
            self._forget(guess)
            self.zone.occupy(guess.vm, guess.slot, -guess.sign)

    def _forget(self, guess: _Guess) -> None:
        guess.live = False
        guesses = self._coming if guess.sign > 0 else self._leaving
        if guesses.get(guess.key) is guess:
            del guesses[guess.key]

    def _adapt(self) -> None:
        """A conflict is placed anew where later proposals count on room, and so breeds more.

        Narrowing the window lets the view catch up, which ends that.
        """
        contended = self._conflicts > _CONTENDED_SHARE * self._creates
        if contended:
            self.window, self._growth = max(self.window // 2, LEAST_WINDOW), _CAREFUL_GROWTH
        else:
            self.window = min(int(self.window * self._growth), MOST_WINDOW)
        quiet = self.zone.now - self._last_busy > _QUIET_SECONDS
        if self.sharing_out != (contended or (self.sharing_out and not quiet)):
            self._share_out(not self.sharing_out)
        self._last_busy = self.zone.now
        self._creates = self._conflicts = self._committed = 0

    def _share_out(self, wanted: bool) -> None:
        partitions = sorted(self._by_partition)
        self.sharing_out = wanted and 0 < len(partitions) < self._partition_count
        policy: Policy = self.zone.policy
        if self.sharing_out:
            options = {"partitions": partitions, "partition_count": self._partition_count}
            preferences = (Step("own_share", 2, options), *policy.preferences)
            policy = replace(policy, preferences=preferences)
        self.engine.override = policy if self.sharing_out else None
