"""Takes a request that names a region through its zones. The caller does the sending."""

from allocator.routing.journey import route
from allocator.routing.messenger import Journey, Sends
from allocator.routing.zone_choice import check_fits_one_zone

__all__ = ["Journey", "Sends", "check_fits_one_zone", "route"]
