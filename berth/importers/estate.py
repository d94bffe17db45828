"""A running fleet as another tool lists it, with a note of all that did not carry over."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.adopt.flaws import excess_on
from berth.files import InputError, Profile, VmTable, csv_writer, write_machines, write_vms
from berth.files.machines import DEFAULT_ZONE
from schemas.model import Machine, MachineState
from schemas.units import amounts_of
from schemas.validation import check, check_machine

FILES = ("machines.csv", "vms.csv", "notes.csv")


class Note(NamedTuple):
    kind: Literal["left_out", "note"]
    subject: str
    text: str
    """The same for all subjects of one case, so that they can be counted."""
    detail: str = ""


class Guest(NamedTuple):
    tenant: str
    vm_id: str
    profile: Profile
    """Its `machine_id` says where it runs."""


@dataclass
class Estate:
    machines: list[Machine] = field(default_factory=list)
    states: dict[str, MachineState] = field(default_factory=dict)
    vms: list[Guest] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def add_machine(self, machine: Machine, state: MachineState) -> None:
        """Like `add_vm`, it raises ValueError for what no zone would take."""
        check_machine(machine)
        self.machines.append(machine)
        self.states[machine.machine_id] = state

    def add_vm(self, tenant: str, vm_id: str, profile: Profile) -> None:
        check(profile.create("any", tenant, (profile.vm(vm_id),)))
        self.vms.append(Guest(tenant, vm_id, profile))

    def leave_out(self, subject: str, why: str, detail: str = "") -> None:
        self.notes.append(Note("left_out", subject, why, detail))

    def note(self, subject: str, text: str, detail: str = "") -> None:
        self.notes.append(Note("note", subject, text, detail))

    def note_overfull(self, text: str) -> None:
        used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for _, _, profile in self.vms:
            assert profile.needs and profile.size
            used[profile.needs.machine_id].update(dict(amounts_of(profile.size)))
        for machine in self.machines:
            if excess := excess_on(machine, used[machine.machine_id]):
                self.note(machine.machine_id, text, excess)

    def write(self, out: Path, zone: str) -> None:
        """No file is replaced until all are written."""
        try:
            out.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=out, prefix=".import-") as scratch:
                machines, vms, notes = files = [Path(scratch, name) for name in FILES]
                write_machines(machines, {zone: self.machines}, self.states)
                write_vms(vms, self._table("" if zone == DEFAULT_ZONE else zone))
                with csv_writer(notes, Note._fields) as write:
                    for note in self.notes:
                        write(note)
                for file in files:
                    file.replace(out / file.name)
        except OSError as error:
            raise InputError(out, None, f"cannot be written: {error.strerror}") from None

    def _table(self, zone: str) -> VmTable:
        count = len(self.vms)
        return VmTable(
            [vm.vm_id for vm in self.vms],
            [vm.tenant for vm in self.vms],
            [""] * count,
            [replace(vm.profile, zone=zone) for vm in self.vms],
            np.zeros(count),
            np.full(count, np.inf),
        )
