"""The index of VMs' states, with the zone's reservations beside them."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from schemas.ledger import LedgerRecord
from schemas.reservations import GONE, Booking
from schemas.snapshots import Checkpoint
from streams.audit.hosts import amounts
from streams.views.vm_rows import pack
from streams.views.vms import VmIndex

_TABLE = f"""
-- A booking holds {", ".join(Booking.__struct_fields__)}
CREATE TABLE bookings (
    tenant TEXT, reservation_id TEXT, state TEXT, start REAL, booking BLOB,
    PRIMARY KEY (tenant, reservation_id)) WITHOUT ROWID;
CREATE INDEX at_risk ON bookings (start) WHERE state = 'at_risk';
"""
_decode = msgspec.msgpack.Decoder(Booking).decode


class StateIndex(VmIndex):
    """Reservations come by their start, which is the order in which they get room."""

    TABLES = VmIndex.TABLES + _TABLE

    def bookings(self, tenant: str | None = None) -> list[Booking]:
        return self._where("TRUE") if tenant is None else self._where("tenant = ?", tenant)

    def at_risk(self) -> list[Booking]:
        return self._where("state = 'at_risk'")

    def _where(self, test: str, *values: str) -> list[Booking]:
        with self.database.reading() as sql:
            query = f"SELECT booking FROM bookings WHERE {test} ORDER BY start"
            rows = sql.execute(query, values).fetchall()
        return [_decode(booking) for (booking,) in rows]

    def _load(self, sql: sqlite3.Connection, at: Checkpoint, items: Iterable[object]) -> None:
        def noting() -> Iterator[object]:
            for item in items:
                if type(item) is Booking:
                    _keep(sql, item)
                yield item

        sql.execute("DELETE FROM bookings")
        super()._load(sql, at, noting())

    def _apply(self, sql: sqlite3.Connection, records: Sequence[LedgerRecord]) -> None:
        super()._apply(sql, records)
        for event in (e for record in records for e in record.events if type(e) is Booking):
            _keep(sql, event)


def _keep(sql: sqlite3.Connection, booking: Booking) -> None:
    key = booking.tenant, booking.reservation.reservation_id
    if booking.state in GONE:
        sql.execute("DELETE FROM bookings WHERE (tenant, reservation_id) = (?, ?)", key)
    else:
        row = *key, booking.state, booking.reservation.start, pack(booking)
        sql.execute("REPLACE INTO bookings VALUES (?, ?, ?, ?, ?)", row)


def booking_row(booking: Booking) -> dict[str, Any]:
    terms = msgspec.structs.asdict(booking.reservation)
    size = dict(amounts(booking.reservation.size))
    return msgspec.structs.asdict(booking) | terms | {"size": size, "reservation": None}
