"""A client's view of reservations: from their topic, or as a gateway tells of a tenant's own."""

from collections.abc import Iterator

from berth.client.link import Link
from schemas.questions import Question
from schemas.reservations import Booking
from schemas.views import ReservationPage
from streams.client.own_exchange import Questions
from streams.client.reservations import bookings_of


def list_reservations(link: Link, tenant: str | None) -> list[Booking]:
    if own := link.own:
        return [booking for zone in link.zones() for booking in _all_pages(own.questions(zone))]
    return [each for zone in link.zones() for each in bookings_of(link.connection, zone, tenant)]


def find_reservation(link: Link, tenant: str, reservation_id: str) -> Booking | None:
    listed = list_reservations(link, tenant)
    found = [each for each in listed if each.reservation.reservation_id == reservation_id]
    if len(found) > 1:
        zones = ", ".join(each.zone for each in found)
        raise LookupError(
            f"the tenant has a reservation {reservation_id!r} in each of zones {zones}; "
            "name the zone"
        )
    return found[0] if found else None


def _all_pages(questions: Questions) -> Iterator[Booking]:
    after: str | None = ""
    while after is not None:
        page = questions.ask(Question("reservations", after=after), ReservationPage)
        yield from page.reservations
        after = page.next
