"""Hard group rules for the kernels, as `placing/limiter.py` has them for Python."""

from allocator.headroom import layout as h
from allocator.headroom.counters import add_to, count_of
from allocator.headroom.layout import View
from allocator.model.columns import NOWHERE
from allocator.rules.enough_resources import enough_resources
from allocator.table.layout import Records, State
from schemas.compiled import formula, routine

# In place of a domain: the number of members, and the sum of their domains.
TOTAL, SUM = -1, -2
_MANY = 1 << 40


@formula
def tally_key(group: int, domain: int) -> int:
    return (group << 32) + domain + 3


@formula
def suits(view: View, kind: Records, slot: int) -> bool:
    return bool(view.takes_vms[slot] and view.suitable[kind.suits, slot >> 3] >> (slot & 7) & 1)


@routine
def count_member(state: State, view: View, step: Records, sign: int) -> None:
    """A phantom keeps others out of a wider domain than a machine, unless it is at home there."""
    kind = view.kinds[step.kind]
    for rule in view.rules[kind.first_rule : kind.end_rule]:
        domain = state.facts[rule.scope, step.slot]
        if step.what != h.PHANTOM:
            add_to(view.tallies, tally_key(rule.group, domain), sign)
            if rule.rule == h.DOMAINS:
                add_to(view.tallies, tally_key(rule.fault_domain, domain), sign)
            elif rule.rule == h.TOGETHER:
                add_to(view.tallies, tally_key(rule.group, TOTAL), sign)
                add_to(view.tallies, tally_key(rule.group, SUM), sign * domain)
        elif rule.rule != h.TOGETHER and domain != state.facts[rule.scope, step.home]:
            add_to(view.tallies, tally_key(rule.group, domain), sign)


@formula
def _least_count(state: State, view: View, item: Records, rule: Records) -> int:
    """Among the domains that could take the VM. Those with GPUs count last if it needs none."""
    kind, demand = view.kinds[item.kind], state.demands[state.rows[item.row].shape]
    gpu, least, least_with_gpus, place = view.terms[h.GPU], _MANY, _MANY, 0
    while place < len(view.by_domain) and least:
        slot = view.by_domain[place]
        place += 1
        is_able = suits(view, kind, slot) and enough_resources(state.capacity, slot, demand)
        if is_able and not view.failed[slot]:
            domain = state.facts[rule.scope, slot]
            count = count_of(view.tallies, tally_key(rule.group, domain))
            if gpu and state.capacity[gpu, slot] and not demand[gpu]:
                least_with_gpus = min(least_with_gpus, count)
            else:
                least, place = min(least, count), max(view.runs[domain, 1], place)
    return int(least if least < _MANY else least_with_gpus if least_with_gpus < _MANY else 0)


@routine
def prepare_rules(state: State, view: View, item: Records) -> tuple[int, bool]:
    """Call it before `keeps_rules`. It leaves each `spread` rule's limit in the item's seat.

    Returns the narrowest domain that the VM must stay in, and whether it starts a `together` group.
    """
    kind, within, starts = view.kinds[item.kind], NOWHERE, False
    for index, rule in enumerate(view.rules[kind.first_rule : kind.end_rule]):
        if rule.rule == h.SPREAD:
            item.seat[index] = rule.skew + _least_count(state, view, item, rule)
        elif rule.rule == h.TOGETHER:
            total = count_of(view.tallies, tally_key(rule.group, TOTAL))
            domain = count_of(view.tallies, tally_key(rule.group, SUM)) // max(total, 1)
            starts |= not total
            if total and count_of(view.tallies, tally_key(rule.group, domain)) == total:
                size = view.runs[domain, 1] - view.runs[domain, 0]
                if within == NOWHERE or size < view.runs[within, 1] - view.runs[within, 0]:
                    within = domain
    return within, starts


@routine
def keeps_rules(state: State, view: View, item: Records, slot: int) -> bool:
    kind, keeps = view.kinds[item.kind], True
    for index, rule in enumerate(view.rules[kind.first_rule : kind.end_rule]):
        domain = state.facts[rule.scope, slot]
        count = count_of(view.tallies, tally_key(rule.group, domain))
        if rule.rule == h.APART:
            keeps &= not count
        elif rule.rule == h.DOMAINS:
            keeps &= count == count_of(view.tallies, tally_key(rule.fault_domain, domain))
        elif rule.rule == h.TOGETHER:
            keeps &= count > 0 or not count_of(view.tallies, tally_key(rule.group, TOTAL))
        else:
            keeps &= count < item.seat[index]
    return keeps
