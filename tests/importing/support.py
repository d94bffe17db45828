import csv
import json

from allocator.model.zone import Zone
from berth.adopt.adopting import adopt
from berth.adopt.from_csv import add_vms
from berth.adopt.listing import read_fleet
from berth.files import MachinesFile, read_vms
from tests.cli.support import berth


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


class Imported:
    """Runs `berth import`, and reads back what it wrote."""

    def __init__(self, out, *arguments):
        self.out, self.printed = out, berth("import", *arguments, "--out", out)
        fleet, vms = MachinesFile(out / "machines.csv"), read_vms(out / "vms.csv")
        ((self.zone, machines),) = fleet.machines().items()
        self.machines = {machine.machine_id: machine for machine in machines}
        self.states = fleet.states[self.zone]
        self.vms = dict(zip(vms.vm_ids, vms.profiles, strict=True))
        self.tenants = dict(zip(vms.vm_ids, vms.tenants, strict=True))
        self.notes = table(out / "notes.csv")
        self.left_out = {n["subject"]: n["text"] for n in self.notes if n["kind"] == "left_out"}
        self.files = ["--machines", out / "machines.csv", "--vms", out / "vms.csv"]

    def noted(self, words):
        return {note["subject"] for note in self.notes if words in note["text"]}

    def adopted(self, zone=None):
        """The zone, and the findings other than what is new."""
        zone = zone or Zone(self.zone)
        _, listing = read_fleet(self.out / "machines.csv", None)
        add_vms(listing, zone, self.out / "vms.csv")
        findings = adopt(zone, listing, None).findings
        return zone, [(f.kind, f.subject) for f in findings if not f.kind.endswith("_new")]

    def shadowed(self):
        """Berth's choice for each VM."""
        berth("shadow", *self.files, "--out", self.out / "choices.csv")
        return {row["vm_id"]: row["berth_machine_id"] for row in table(self.out / "choices.csv")}

    def compared(self, *options):
        policies = ["--policy", "pack", "--policy", "spread"]
        report = ["--out", self.out / "report.html", "--json"]
        return json.loads(berth("compare", *self.files, *policies, *report, *options))

    def check_all_three_take_it(self):
        zone, findings = self.adopted()
        assert findings == [] and self.adopted(zone)[1] == []
        where = {vm.vm.vm_id: vm.machine_id for vm in zone.vms.values()}
        assert where == {name: vm.needs.machine_id for name, vm in self.vms.items()}
        assert {m: zone.fleet.states[at] for m, at in zone.fleet.slot_of.items()} == self.states
        chosen = self.shadowed()
        assert chosen.keys() == self.vms.keys()
        assert {self.states[machine] for machine in chosen.values()} == {"enabled"}
        assert [(r["placed"], r["rejected"]) for r in self.compared()] == [(len(self.vms), 0)] * 2
