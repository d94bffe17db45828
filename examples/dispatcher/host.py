"""One machine's libvirt. A libvirtError from here means that nothing is known for certain."""

import time
import uuid
from contextlib import suppress

import libvirt

from .book import Copy

_SHUTDOWN_SECONDS = 60
_RECONNECT_SECONDS = 5


class Host:
    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._connection: libvirt.virConnect | None = None
        self._reconnect_at = 0.0

    @property
    def connection(self) -> libvirt.virConnect:
        if self._connection is None or not self._connection.isAlive():
            if time.monotonic() < self._reconnect_at:
                raise libvirt.libvirtError(f"cannot reach {self._uri}")
            try:
                self._connection = libvirt.open(self._uri)
            finally:
                self._reconnect_at = time.monotonic() + _RECONNECT_SECONDS
        return self._connection

    def find(self, copy: Copy) -> libvirt.virDomain | None:
        wanted = copy.uuid
        with suppress(ValueError):
            wanted = wanted or str(uuid.UUID(copy.vm_id))
        connection = self.connection
        try:
            if wanted:
                return connection.lookupByUUIDString(wanted)
            return connection.lookupByName(copy.vm_id)
        except libvirt.libvirtError as error:
            if error.get_error_code() != libvirt.VIR_ERR_NO_DOMAIN:
                raise
            return None

    def runs(self, copy: Copy) -> bool:
        domain = self.find(copy)
        return bool(domain and domain.isActive())

    def give_notice(self, copy: Copy) -> None:
        """Presses the guest's power button."""
        if (domain := self.find(copy)) and domain.isActive():
            with suppress(libvirt.libvirtError):  # one that cannot hear it is stopped all the same
                domain.shutdown()

    def shut_down(self, copy: Copy) -> None:
        """Returns once the guest is off."""
        self.give_notice(copy)
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        while self.runs(copy) and time.monotonic() < deadline:
            time.sleep(0.2)
        self._cut_power(copy)

    def remove(self, copy: Copy) -> None:
        self._cut_power(copy)
        if domain := self.find(copy):
            domain.undefine()

    def migrate(self, domain: libvirt.virDomain, destination: "Host") -> bool:
        """False if the driver cannot move a running guest."""
        flags = libvirt.VIR_MIGRATE_LIVE | libvirt.VIR_MIGRATE_PERSIST_DEST
        try:
            domain.migrate3(destination.connection, {}, flags)
        except libvirt.libvirtError as error:
            if error.get_error_code() != libvirt.VIR_ERR_NO_SUPPORT:
                raise
            return False
        return True

    def _cut_power(self, copy: Copy) -> None:
        if (domain := self.find(copy)) and domain.isActive():
            domain.destroy()
