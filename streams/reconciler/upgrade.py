"""What the first leader after an upgrade learns from a zone's past, which format 1 did not keep."""

from typing import get_args

from schemas.inputs import HostAnswer
from schemas.outputs import Decision
from streams.kafka.connection import Connection
from streams.kafka.encoding import decoder
from streams.kafka.reading import read_all


def have_hosts_reported(connection: Connection, zone: str) -> bool:
    """Whether `decisions` holds a report that would have turned `confirm_release` on."""
    decode = decoder(connection, Decision)
    for message in read_all(connection, zone, "decisions"):
        if message.value() and (message.key() or b"").startswith(b"/"):  # no tenant's
            decision = decode(message.value())
            ends_a_move = decision.op == "started" and decision.vms
            if decision.op in get_args(HostAnswer) and not (decision.code or ends_a_move):
                return True
    return False
