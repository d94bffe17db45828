"""The records of `reservations`. One that is gone leaves a tombstone, so that Kafka forgets it."""

from collections.abc import Callable

from schemas.codec import codec
from schemas.keys import key_of, split_key
from schemas.reservations import GONE, Booking, Reservation
from streams.kafka.connection import Connection
from streams.kafka.encoding import Produce, decoder
from streams.kafka.reading import Message, read_all

GONE_HEADERS = ("state", "sequence", "time")


def publish_booking(produce: Produce, topic: str, booking: Booking) -> None:
    key = key_of(booking.tenant, booking.reservation.reservation_id)
    if booking.state in GONE:
        produce(topic, None, key, headers=[(h, str(getattr(booking, h))) for h in GONE_HEADERS])
    else:
        produce(topic, codec(Booking).encode(booking), key)


def booking_in(message: Message, zone: str, decode: Callable[[bytes], Booking]) -> Booking:
    """A tombstone becomes a booking whose terms have only the id."""
    if value := message.value():
        return decode(value)
    told = {name: (text or b"").decode() for name, text in message.headers() or ()}
    tenant, reservation_id = split_key(message.key().decode())
    return Booking(
        tenant,
        Reservation(reservation_id),
        told["state"],
        sequence=int(told["sequence"]),
        time=float(told["time"]),
        zone=zone,
    )


def bookings_of(connection: Connection, zone: str, tenant: str | None) -> list[Booking]:
    """Those that are not gone, by tenant and id. None is for every tenant."""
    start = b"" if tenant is None else key_of(tenant, "").encode()
    messages = read_all(connection, zone, "reservations")
    latest = {m.key(): m.value() for m in messages if m.key().startswith(start)}
    decode = decoder(connection, Booking)
    return [decode(latest[key]) for key in sorted(latest) if latest[key]]
