"""Finds the members of groups in the table, which keeps no list of them."""

from collections.abc import Collection
from itertools import islice

import numpy as np

from allocator.model.columns import Ints
from allocator.model.zone import Zone
from allocator.table.layout import RUNNING

# With more machines, it is quicker to read every row.
_MOST_MACHINES = 1000


def rows_of_tenant(zone: Zone, tenant: str) -> Ints:
    rows = zone.table.state().rows
    return np.flatnonzero(
        (rows["tenant"] == zone.table.tenants[tenant]) & (rows["kind"] == RUNNING)
    )


def rows_in_groups(zone: Zone, tenant: str, names: Collection[str]) -> Ints:
    """The running VMs that are in any of these groups, each of which has members."""
    table, slots = zone.table, set[int]()
    for name in names:
        for domain in zone.groups.members[tenant, name].by_domain:
            if len(slots) <= _MOST_MACHINES:
                slots.update(islice(zone.fleet.topology.slots_in(domain), _MOST_MACHINES + 1))
    if len(slots) > _MOST_MACHINES:
        rows = rows_of_tenant(zone, tenant)
    else:
        rows = np.concatenate([table.rows_on(slot) for slot in slots])
    numbers = table.state().rows["shape"][rows]
    own = [
        number
        for number in np.unique(numbers).tolist()
        if table.shapes[number].tenant == tenant
        if any(group.name in names for group in table.shapes[number].vm.groups)
    ]
    found: Ints = rows[np.isin(numbers, own)]
    return found
