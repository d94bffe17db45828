"""A zone in this process for the example dispatcher, and hosts whose volumes hold text.

libvirt's test driver has no bytes in its volumes, so those have stand-ins.
"""

import time
from xml.etree import ElementTree

import libvirt

from allocator.outputs import order_of, placement_of
from berth import Adoptee, Adoption, Vm
from schemas.inputs import InventoryChange, VmRef
from schemas.ledger import Remnant, VmChange
from tests.allocator.bench import Bench, size, vm
from tests.fleet.libvirt_site import Site


class Topic:
    def __init__(self, read, after):
        self._read, self.position, self.lag = read, after or "0", 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def catch_up(self):
        if self.lag:
            self.lag -= 1
            return []
        events = self._read()
        first, self.position = int(self.position), str(len(events))
        return events[first:]


class Zone(Bench):
    """With the calls of a client that the dispatcher uses."""

    def __init__(self):
        super().__init__()
        self.answers = []
        self.at(time.time())

    def placements(self, _, after):
        def read():
            changes = [(n, e) for n, e in enumerate(self.events) if type(e) is VmChange]
            return [placement_of(change, n, 0, "z") for n, change in changes]

        return Topic(read, after)

    def stop_orders(self, _, after):
        def read():
            remnants = [(n, e) for n, e in enumerate(self.events) if type(e) is Remnant]
            return [order_of(r, n, 0, "z") for n, r in remnants if r.kind == "stopping"]

        self.stops = Topic(read, after)
        return self.stops

    def answer(self, *answers):
        self.answers += answers
        return [self.send(answer.record()) for answer in answers]

    def machine_statuses(self):
        return [status for _, status in self.zone.statuses.items()]

    def move(self, vm_id, to):
        move = InventoryChange("move", machine_id=to, vm=VmRef("t", vm_id, 0), with_disk=True)
        assert not self.send(move).code


class Stream:
    def recvAll(self, handler, opaque):
        handler(self, self.data, opaque)

    def finish(self):
        pass


class DiskSite(Site):
    """Two hosts, whose volumes hold text."""

    def __init__(self, folder, monkeypatch):
        super().__init__(Zone(), folder, monkeypatch)
        self.zone, self._contents = self.client, {}
        for name in "AB":
            self.connect(name)
            self.zone.machine(name, 8, disk=100)

        def download(volume, stream, *_):
            stream.data = self._contents.get(volume.path(), "")

        def upload(volume, stream, *_):
            stream.send = lambda data: self._contents.update({volume.path(): data})

        monkeypatch.setattr(libvirt.virConnect, "newStream", lambda _: Stream())
        monkeypatch.setattr(libvirt.virStorageVol, "download", download)
        monkeypatch.setattr(libvirt.virStorageVol, "upload", upload)
        self.restart()

    def adopt(self, devices="", os="", disk=0, **terms):
        """The guest `old` on A."""
        parts = f"<memory>9000</memory><os><type>hvm</type>{os}</os><devices>{devices}</devices>"
        connection = self.connections["A"]
        domain = connection.defineXML(f"<domain type='test'><name>old</name>{parts}</domain>")
        if disk:
            volume = "<volume><name>old</name><capacity>9</capacity></volume>"
            connection.storagePoolLookupByName("default").createXML(volume)
            self.write("A", "data")
        if not terms.get("stopped"):
            domain.createWithFlags(0)
        adoptee = Adoptee("t", Vm("old", size(1, 1, disk=disk), **terms))
        assert not self.zone.send(Adoption("A", [adoptee]).record()).code
        return domain

    def database(self, **terms):
        """The guest `db` on A, with data on its disk."""
        self.zone.create(vm("db", disk=10, **terms))
        self.until(A="db")
        self.write("A", "data")

    def fence(self, machine_id):
        for domain in self.connections[machine_id].listAllDomains():
            if domain.isActive():
                domain.destroy()
        self.hosts[machine_id].is_cut_off = True
        self.zone.inventory("fenced", machine_id)

    def revive(self, machine_id, op="enable"):
        self.hosts[machine_id].is_cut_off = False
        self.zone.inventory(op, machine_id)

    def write(self, machine_id, text):
        self._contents[self._path(machine_id)] = text

    def read(self, machine_id):
        path = self.connections[machine_id].storageVolLookupByPath(self._path(machine_id)).path()
        return self._contents.get(path, "")

    def volumes(self):
        return sorted(
            (machine_id, self._contents.get(volume.path(), ""))
            for machine_id, connection in self.connections.items()
            for volume in connection.storagePoolLookupByName("default").listAllVolumes()
        )

    def _path(self, machine_id):
        domain = ElementTree.fromstring(self.domain(machine_id).XMLDesc())
        return domain.find("devices/disk/target[@dev='vda']/../source").get("file")
