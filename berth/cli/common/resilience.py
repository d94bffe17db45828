"""How many failures a zone survives, in words."""

from schemas.reservations import Resilience
from schemas.settings import Settings

_VMS_SHOWN = 10


def survival_text(found: Resilience, settings: Settings) -> str:
    count = found.survives
    text = f"{'at least ' * found.at_least}{count} {found.scope} failure{'s' * (count != 1)}"
    is_rack = found.scope == "rack"
    wanted = settings.failover_headroom_racks if is_rack else settings.failover_headroom
    if count < wanted:
        return f"{text}, which is BELOW its headroom of {wanted}"
    return f"{text}, with a headroom of {wanted}" if wanted else text


def worst_text(found: Resilience) -> str:
    """Empty if no failure was found that strands a VM."""
    if not found.stranded_count:
        return ""
    failed = f"{'rack ' * (found.scope == 'rack')}{' and '.join(found.worst)}"
    names, count = list(found.stranded[:_VMS_SHOWN]), found.stranded_count
    if names and count > len(names):
        names.append(f"and {count - len(names):,} more")
    which = ", ".join(names) or "of reservations, yet to be created"
    return f"losing {failed} would strand {count:,} VM{'s' * (count != 1)}: {which}"
