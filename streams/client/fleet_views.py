"""What hosts and operators read from `machines`."""

from collections.abc import Generator

from schemas.hosts import MachineStatus
from streams.kafka.connection import Connection
from streams.kafka.encoding import decoder
from streams.kafka.reading import TopicReader, read_all


def machine_statuses(connection: Connection, zone: str) -> list[MachineStatus]:
    """The latest of each machine that has one and is still in the zone, by id."""
    latest = {message.key(): message for message in read_all(connection, zone, "machines")}
    decode = decoder(connection, MachineStatus)
    statuses = (decode(latest[key].value()) for key in sorted(latest) if latest[key].value())
    return [status for status in statuses if status.state != "removed"]


def follow_statuses(
    connection: Connection, zone: str
) -> Generator[list[MachineStatus], None, None]:
    """All that the topic holds, and then for ever what has come since, which may be nothing."""
    decode = decoder(connection, MachineStatus)
    with TopicReader(connection, zone, "machines") as reader:
        messages = list(reader.start_at_first().to_end())
        while True:
            yield [decode(message.value()) for message in messages if message.value()]
            if messages := reader.poll(0.2):
                messages += reader.to_end()  # half of a commit would mislead
