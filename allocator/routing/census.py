"""What a zone has of a request's VMs and groups. It travels as JSON, in the `reason` of a route."""

import msgspec

from schemas.inputs import Request
from schemas.model import Group, Vm


class Presence(msgspec.Struct, omit_defaults=True):
    """One group in one zone. Members that wait or are stranded count too."""

    members: int = 0
    strangers: int = 0
    """Members of other fault domains."""
    differs: bool = False
    """Whether the members have another rule than the request gives."""
    loads: dict[int, int] = {}
    """For `apart` and `spread`: how many suitable domains hold each number of members."""


class Census(msgspec.Struct, omit_defaults=True):
    """It gives positions in place of names, which could make it too long for a record."""

    vms: list[int] = []
    """Those of the request's VMs that run, wait or are stranded here."""
    stopping: list[int] = []
    """Those of which an earlier copy may still run here."""
    groups: list[Presence] = []
    """In the order of `groups_of`."""
    op: str = ""
    outcome: str = ""
    """Of the request that `cancels` names, if the zone knows it."""


def groups_of(request: Request) -> list[list[tuple[Vm, Group]]]:
    """The members of each group."""
    members: dict[str, list[tuple[Vm, Group]]] = {}
    for vm in request.vms:
        for group in vm.groups:
            members.setdefault(group.name, []).append((vm, group))
    return list(members.values())
