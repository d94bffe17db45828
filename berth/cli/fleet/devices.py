"""`berth machines fail-device` and `berth machines repair-device`."""

from collections.abc import Sequence
from typing import Any

import click
from msgspec.structs import replace

from berth.cli.common.hardware import seat_text
from berth.cli.common.options import client_of, sender_options, with_zone
from berth.cli.common.output import print_decision, refusal, say
from berth.files.hardware import in_normal_form, parse_devices
from schemas.hardware import devices_of
from schemas.model import Machine
from streams.kafka.connection import Connection


def with_devices_marked(machine: Machine, names: Sequence[str], failed: bool) -> Machine:
    named = {(d.resource, d.index) for d in parse_devices("DEVICES", names, machine.capacity)}
    devices = {(device.resource, device.index): device for device in devices_of(machine)}
    for resource, _ in named - devices.keys():
        raise ValueError(f"the machine has {resource} as an amount: list it in the column devices")
    devices |= {key: replace(devices[key], failed=failed) for key in named}
    return replace(machine, devices=in_normal_form(devices.values()))


def _command(name: str, failed: bool, purpose: str) -> click.Command:
    @click.command(name, help=f"{purpose}\n\n\b\nExample:\n  berth machines {name} m7 gpu:3")
    @click.argument("machine_id")
    @click.argument("devices", nargs=-1, required=True)
    @sender_options
    @with_zone
    def command(
        connection: Connection, zone: str, machine_id: str, devices: Sequence[str], **sender: Any
    ) -> None:
        from streams.ledger.history import zone_now  # loads Numba

        state = zone_now(connection, zone)
        if (slot := state.fleet.slot_of.get(machine_id)) is None:
            raise refusal(f"zone {zone} has no machine {machine_id!r}")
        machine = with_devices_marked(state.fleet.records[slot], devices, failed)
        with client_of(connection, zone, **sender) as client:
            (decision,) = client.load_machines([machine])
        broken = [f"{d.resource}:{d.index}" for d in machine.devices if d.failed]
        print_decision(
            decision, False, f"{machine_id}: failed devices: {' '.join(broken) or 'none'}"
        )
        for vm in state.residents_of(machine_id):
            if hit := [part for part in broken if f" {part} " in f" {seat_text(vm.seat)} "]:
                say(f"{vm.tenant}/{vm.vm.vm_id} stays on {' '.join(hit)} until it moves or ends")

    return command


DEVICE_COMMANDS = (
    _command("fail-device", True, "Place no new VM on some devices of a machine. Theirs stay."),
    _command("repair-device", False, "Let failed devices take VMs again."),
)
