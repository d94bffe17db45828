"""Describes kinds of VM to the kernels as they meet them: their machines, and their groups."""

from collections import Counter
from collections.abc import Container, Hashable
from contextlib import suppress
from zlib import crc32

import numpy as np

from allocator.engine.rulebook import INVALID, Rulebook
from allocator.hardware.fitting import terms_of
from allocator.headroom import layout as h
from allocator.headroom.counters import Counters
from allocator.headroom.group_rules import SUM, TOTAL, tally_key
from allocator.headroom.planning import kind_key
from allocator.model.columns import SCOPE_ROWS, Ints
from allocator.model.groups import GroupKey, Watcher
from allocator.model.zone import Zone
from allocator.rules.base import RuleError
from allocator.rules.traits import trait_values
from allocator.table.layout import Records
from schemas.ledger import VmChange
from schemas.model import Group, Vm
from schemas.validation import MAX_GROUPS

MOST_CLASSES = 4096
_KEYS_OF_A_STEP = 3 * MAX_GROUPS


def fate_of(vm: Vm) -> int:
    """A reservation needs new room whatever its VMs ask for."""
    if vm.reservation and not (vm.needs and vm.needs.machine_id):
        return h.RESTARTS
    if vm.failure_action == "stay":
        return h.STAYS
    is_pinned = vm.needs and vm.needs.machine_id
    return h.IS_LOST if is_pinned or vm.failure_action == "lose" else h.RESTARTS


def _with(array: Records, index: int, value: object) -> Records:
    if index == len(array):
        array = np.concatenate((array, np.zeros_like(array)))
    array[index] = value
    return array


class Kinds(Watcher):
    """It lasts as long as the fleet's layout, the policy and the numbers of shapes."""

    def __init__(self, zone: Zone, book: Rulebook, exposed: Container[Hashable]) -> None:
        self._zone, self._fleet, self._exposed = zone, zone.fleet, exposed
        # Which machines are enabled is for the kernels to say, since they fail some themselves.
        self._validators = [rule for rule in book.validators if rule.name != "enabled"]
        self._traits = tuple(sorted({name for rule in self._validators for name in rule.traits}))
        self.reads_tenant = "tenant" in self._traits
        self.numbers, self.tallies = Counters(), Counters()
        self.kinds, self.rules = np.zeros(16, h.KIND), np.zeros(16, h.RULE)
        self.suitable = np.zeros((1, self._fleet.machines.facts.shape[1] // 8), np.uint8)
        self._known: dict[Hashable, int] = {}
        self._keys: set[int] = set()
        self._rule_count = 0
        self._suits: dict[Hashable, tuple[int, VmChange]] = {}
        self._classes: dict[Hashable, int] = {}
        self._groups: dict[GroupKey, int] = {}
        self._fault_domains: dict[tuple[int, str], int] = {}
        self._uncounted: Counter[int] = Counter()
        zone.groups.watchers.add(self)

    def claim_of(self, row: int) -> VmChange:
        table = self._zone.table
        entry = table.state().rows[row]
        vm, priority, _ = table.shapes[entry["shape"]]
        tenant = table.tenants.keys_by_number[entry["tenant"]]
        return VmChange("placed", tenant, vm, "", "", "", priority, 0, 0.0)

    def identity_of(self, claim: VmChange) -> Hashable:
        """The same for VMs that need the same of a machine, whatever the view."""
        vm, traits = claim.vm, trait_values(self._traits, claim, self._fleet)
        hard = tuple(group for group in vm.groups if group.hard)
        return vm.size, terms_of(vm.needs), traits, hard, claim.tenant * bool(hard), fate_of(vm)

    def knows(self, row: int, tenant_matters: Records) -> bool:
        return self._key_of(row, tenant_matters) in self._keys

    def number_of(self, row: int, tenant_matters: Records) -> int:
        key, claim = self._key_of(row, tenant_matters), self.claim_of(row)
        if (number := self._known.get(identity := self.identity_of(claim))) is None:
            number = self._known[identity] = len(self._known)
            self.kinds = _with(self.kinds, number, self._described(claim, identity))
        if key not in self._keys:
            self._keys.add(key)
            self.numbers.add([(key, number + 1)])
        return number

    def on_regrouped(self, key: GroupKey, group: Group, slot: int, sign: int) -> None:
        if (number := self._groups.get(key)) is not None:
            domain = self._fleet.machines.facts.item(SCOPE_ROWS[group.scope], slot)
            self._count(number, group, domain, sign)

    def count_members(self, steps: int) -> None:
        """Brings the tallies up to date, with room for so many steps."""
        amounts = [each for each in self._uncounted.items() if each[1]]
        self.tallies.add(amounts, _KEYS_OF_A_STEP * steps if self._groups else 0)
        self._uncounted.clear()

    def look_again_at(self, slots: Ints) -> None:
        for row, claim in self._suits.values():
            self._judge(row, claim, slots)

    def _key_of(self, row: int, tenant_matters: Records) -> int:
        rows = self._zone.table.state().rows
        tenant = rows["tenant"].item(row)
        return kind_key(rows["shape"].item(row), tenant, tenant_matters[tenant])

    def _described(self, claim: VmChange, identity: Hashable) -> tuple[int, ...]:
        vm, traits = claim.vm, trait_values(self._traits, claim, self._fleet)
        if traits not in self._suits:
            self._suits[traits] = len(self._suits), claim
            self.suitable = _with(self.suitable, len(self._suits) - 1, 0)
            self._judge(len(self._suits) - 1, claim, np.fromiter(self._fleet.records, np.int64))
        suits, first_rule = self._suits[traits][0], self._rule_count
        fit_class = self._classes.setdefault((suits, vm.size), len(self._classes))
        for group in (group for group in vm.groups if group.hard):
            number = self._number_of_group((claim.tenant, group.name))
            fault_domain = self._number_of_fault_domain(number, group.fault_domain)
            rule = h.RULES.index(group.rule), SCOPE_ROWS[group.scope], group.max_skew
            self.rules = _with(self.rules, self._rule_count, (*rule, number, fault_domain))
            self._rule_count += 1
        order = crc32(repr(identity).encode())
        fit_class = fit_class if fit_class < MOST_CLASSES else h.NO_CLASS
        return (
            fate_of(vm),
            suits,
            fit_class,
            order,
            first_rule,
            self._rule_count,
            identity in self._exposed,
        )

    def _judge(self, row: int, claim: VmChange, slots: Ints) -> None:
        suits = np.unpackbits(self.suitable[row], bitorder="little")
        suits[slots] = False
        with suppress(RuleError):  # a VM for which a rule fails could restart nowhere
            for rule in self._validators:
                slots = slots[rule.scores(self._fleet, slots, claim) != INVALID]
            suits[slots] = True
        self.suitable[row] = np.packbits(suits, bitorder="little")

    def _number_of_group(self, key: GroupKey) -> int:
        if (number := self._groups.get(key)) is None:
            number = self._groups[key] = len(self._groups) + len(self._fault_domains)
            if members := self._zone.groups.members.get(key):
                for name, tally in (members.by_fault_domain or {"": members.by_domain}).items():
                    group = Group(key[1], members.group.rule, fault_domain=name)
                    for domain, count in tally.items():
                        self._count(number, group, domain, count)
        return number

    def _number_of_fault_domain(self, group: int, name: str) -> int:
        unused = len(self._groups) + len(self._fault_domains)
        return self._fault_domains.setdefault((group, name), unused) if name else 0

    def _count(self, number: int, group: Group, domain: int, count: int) -> None:
        amounts = self._uncounted
        amounts[tally_key(number, domain)] += count
        if group.rule == "domains":
            fault_domain = self._number_of_fault_domain(number, group.fault_domain)
            amounts[tally_key(fault_domain, domain)] += count
        elif group.rule == "together":
            amounts[tally_key(number, TOTAL)] += count
            amounts[tally_key(number, SUM)] += count * domain
