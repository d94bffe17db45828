"""One machine's libvirt. A libvirtError from here means that nothing is known for certain."""

import threading
import time
import uuid
from collections.abc import Collection
from concurrent.futures import wait
from contextlib import suppress
from functools import cache
from xml.etree import ElementTree as Xml

import libvirt

from .background import in_background
from .book import Copy

SHUTDOWN_SECONDS = 60
_RECONNECT_SECONDS = 5
# A connection is closed, and its calls fail, after three such spells with no word from the host.
_KEEPALIVE_SECONDS, _KEEPALIVE_COUNT = 5, 2


@cache
def _run_event_loop() -> None:
    """libvirt sends its keepalives from this loop."""

    def run() -> None:
        while True:
            libvirt.virEventRunDefaultImpl()

    libvirt.virEventRegisterDefaultImpl()
    threading.Thread(target=run, daemon=True).start()


class Host:
    def __init__(
        self,
        uri: str,
        pool: str = "default",
        volumes: str = "volumes",
        networks: Collection[str] = (),
    ) -> None:
        """New disks go into `pool`. Tenants' volumes are in `volumes`. All may join `networks`."""
        _run_event_loop()
        self._uri, self.pool, self._lock = uri, pool, threading.Lock()
        self.volumes, self.networks = volumes, networks
        self._connect()
        self._awaited_until = self._reconnect_at

    @property
    def connection(self) -> libvirt.virConnect:
        """Opening one to a dead host takes minutes, so only the first try is awaited, briefly."""
        with self._lock:
            opening = self._opening
            wait([opening], max(self._awaited_until - time.monotonic(), 0))
            if not opening.done():
                raise libvirt.libvirtError(f"no connection to {self._uri} yet")
            if not opening.exception() and opening.result().isAlive():
                return opening.result()
            if time.monotonic() >= self._reconnect_at:
                self._connect()
            cause = opening.exception() or "the connection is lost"
            raise libvirt.libvirtError(f"cannot reach {self._uri}: {cause}")

    @property
    def is_qemu(self) -> bool:
        return bool(self.connection.getType() == "QEMU")

    @property
    def domain_type(self) -> str:
        """The driver is called QEMU whether or not the host has KVM."""
        offered = Xml.fromstring(self.connection.getCapabilities())
        has_kvm = offered.find("guest/arch/domain[@type='kvm']") is not None
        return "kvm" if has_kvm else str(self.connection.getType()).lower()

    def check_memory(self, kib: int) -> None:
        if kib > (has_kib := self.connection.getInfo()[1] * 1024):
            raise MemoryError(f"it needs {kib} KiB, and the host has {has_kib}")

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
        deadline = time.monotonic() + SHUTDOWN_SECONDS
        while self.runs(copy) and time.monotonic() < deadline:
            time.sleep(0.2)
        self._cut_power(copy)

    def switch_off(self, copy: Copy) -> None:
        """At once, and so that it stays off when the host boots."""
        self._cut_power(copy)
        if (domain := self.find(copy)) and domain.autostart():
            domain.setAutostart(0)

    def remove(self, copy: Copy, for_good: bool) -> None:
        """Leaves its disks. If the VM lives on, it may share its NVRAM and TPM with this copy."""
        self._cut_power(copy)
        if not (domain := self.find(copy)):
            return
        flags = libvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
        flags |= libvirt.VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
        if self.is_qemu:  # the test driver refuses these
            flags |= libvirt.VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA
            if for_good:
                flags |= libvirt.VIR_DOMAIN_UNDEFINE_NVRAM
            else:
                flags |= libvirt.VIR_DOMAIN_UNDEFINE_KEEP_NVRAM
                if Xml.fromstring(domain.XMLDesc()).find("devices/tpm") is not None:
                    flags |= libvirt.VIR_DOMAIN_UNDEFINE_KEEP_TPM
        domain.undefineFlags(flags)

    def _connect(self) -> None:
        self._opening = in_background(self._open)
        self._reconnect_at = time.monotonic() + _RECONNECT_SECONDS

    def _open(self) -> libvirt.virConnect:
        connection = libvirt.open(self._uri)
        try:
            connection.setKeepAlive(_KEEPALIVE_SECONDS, _KEEPALIVE_COUNT)
        except libvirt.libvirtError as error:
            if error.get_error_code() != libvirt.VIR_ERR_NO_SUPPORT:  # a driver in this process
                raise
        return connection

    def _cut_power(self, copy: Copy) -> None:
        if (domain := self.find(copy)) and domain.isActive():
            domain.destroy()
