"""Shows a tenant its own reservations, from the gateway's copy of the zone. Each call blocks."""

from heapq import nsmallest

from schemas.access import Tenant
from schemas.questions import Question
from schemas.reservations import Booking
from schemas.views import ReservationPage
from streams.gateway.following import Follower
from streams.gateway.privacy import private_booking


def booking_of(follower: Follower, tenant: Tenant, reservation_id: str) -> Booking | None:
    follower.catch_up()
    with follower.still() as zone:
        booked = zone.bookings.get((tenant.name, reservation_id))
        return private_booking(booked.booking) if booked else None


def page_of(follower: Follower, tenant: Tenant, asked: Question) -> ReservationPage:
    follower.catch_up()
    with follower.still() as zone:
        own = (name for owner, name in zone.bookings if owner == tenant.name and name > asked.after)
        names = nsmallest(asked.limit + 1, own)
        page = [zone.bookings[tenant.name, name].booking for name in names[: asked.limit]]
    last = names[asked.limit - 1] if len(names) > asked.limit else None
    return ReservationPage(list(map(private_booking, page)), last)
