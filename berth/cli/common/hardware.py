"""NUMA nodes, devices and taints on the command line."""

from collections.abc import Sequence
from typing import Any

import click

from berth.cli.common.options import together
from schemas.model import Seat

hardware_options = together(
    click.option(
        "--numa-nodes",
        type=int,
        show_default="as few as hold it",
        help="Split its cores and memory evenly over this many NUMA nodes.",
    ),
    click.option(
        "--dedicated-cores/--shared-cores",
        default=None,
        show_default="shared",
        help="Dedicated cores are never overcommitted.",
    ),
    click.option("--tolerate", "tolerates", multiple=True, help="A taint that is no bar to it."),
    click.option(
        "--prefer-label", "prefers", multiple=True, help="A label that the machine should have."
    ),
)


def take_hardware(arguments: dict[str, Any]) -> dict[str, Any]:
    """Takes `hardware_options` out of a command's arguments, and returns those that were given."""
    names = ("numa_nodes", "dedicated_cores", "tolerates", "prefers")
    return {name: value for name in names if (value := arguments.pop(name)) not in (None, ())}


def hardware_text(numa_nodes: int, dedicated_cores: bool, tolerates: Sequence[str]) -> str:
    terms = {
        f"{numa_nodes} NUMA node{'s' * (numa_nodes > 1)}": numa_nodes,
        "dedicated cores": dedicated_cores,
        f"tolerates {';'.join(tolerates)}": tolerates,
    }
    return ", ".join(text for text, applies in terms.items() if applies)


def seat_text(seat: Seat | None) -> str:
    if seat is None:
        return ""
    parts = [f"node:{node}" for node in seat.numa_nodes] + [f"gpu:{n}" for n in seat.gpu_devices]
    return " ".join(parts + [f"{device.resource}:{device.index}" for device in seat.other_devices])
