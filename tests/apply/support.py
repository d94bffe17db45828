from berth.apply.planning import Planner
from berth.files.folder import Folder
from schemas.ledger import Verdict
from schemas.validation import check


def plan_for(folder, zone, prune=False):
    return Planner(Folder(folder), prune).plan(zone)


def carry_out(zone, steps):
    for step in steps:
        check(record := step.record())
        zone.apply(Verdict("", "", record.op, "applied", record))
    return zone
