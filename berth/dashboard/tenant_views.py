"""What the page asks about tenants."""

from aiohttp import web

from berth.dashboard.bookings import booking_row
from berth.dashboard.heat import paged
from berth.dashboard.questions import Section, page_in, text_in
from berth.dashboard.tenants import USAGE_DAYS, Holdings, tenant_of
from berth.dashboard.vms import row_of
from streams.observer.answers import View, number_in, refusal
from streams.views.vms import states_among

_ROWS = 50


class TenantViews(Section):
    def views(self) -> dict[str, View]:
        return {"tenants": self._tenants, "tenant": self._tenant, "usage": self._usage}

    async def _tenants(self, request: web.Request) -> object:
        holdings, zone = await self._holdings(request), self._api.watch(request).zone
        names, paging = paged([*holdings], page_in(request), _ROWS)
        return paging | {"rows": [tenant_of(zone, holdings, name) for name in names]}

    async def _tenant(self, request: web.Request) -> object:
        watch, name = self._api.watch(request), text_in(request, "tenant")
        try:
            states = states_among(text_in(request, "state").split())
        except ValueError as error:
            raise refusal(web.HTTPBadRequest, str(error)) from None
        after, holdings = text_in(request, "after"), await self._holdings(request)
        page, bookings = await self._of(request).vms.read(
            watch.progress.sequence,
            lambda it: (it.page(name, after=after, limit=_ROWS, states=states), it.bookings(name)),
        )
        shown, paging = paged(bookings, page_in(request, "reservations"), _ROWS)
        return tenant_of(watch.zone, holdings, name) | {
            "vms": {"rows": [row_of(view) for view in page.vms], "next": page.next},
            "reservations": paging | {"rows": [booking_row(booking) for booking in shown]},
        }

    async def _usage(self, request: web.Request) -> object:
        if (days := number_in(request, "days", 1)) not in USAGE_DAYS:
            raise refusal(web.HTTPBadRequest, f"days must be one of {list(USAGE_DAYS)}")
        return await self._of(request).tenants.usage(text_in(request, "tenant"), int(days))

    async def _holdings(self, request: web.Request) -> Holdings:
        sources, zone = self._of(request), self._api.watch(request).zone
        holdings = await sources.tenants.holdings(zone, sources.vms.index())
        if holdings is None:
            raise refusal(web.HTTPServiceUnavailable, "the tenants' VMs are being counted")
        return holdings
