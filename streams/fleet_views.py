"""What hosts and operators read from `machines` and `stops`."""

from schemas.codec import codec
from schemas.hosts import MachineStatus, StopOrder
from streams.connection import Connection
from streams.reading import Message, read_all


def stop_order_in(message: Message) -> StopOrder:
    return codec(StopOrder).decode(message.value())


def machine_status_in(message: Message) -> MachineStatus:
    return codec(MachineStatus).decode(message.value())


def machine_statuses(connection: Connection, zone: str) -> list[MachineStatus]:
    """The latest of each machine that has one and is still in the zone, by id."""
    latest = {message.key(): message for message in read_all(connection, zone, "machines")}
    statuses = (machine_status_in(latest[key]) for key in sorted(latest) if latest[key].value())
    return [status for status in statuses if status.state != "removed"]
