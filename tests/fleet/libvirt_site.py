"""Hosts on libvirt's test driver, and a dispatcher for them."""

from xml.etree import ElementTree

import libvirt

from examples.dispatcher.book import Book
from examples.dispatcher.host import Host
from examples.dispatcher.service import Dispatcher
from tests.fleet.support import applied, host
from tests.streams.live import eventually

libvirt.registerErrorHandler(lambda *_: None, None)

_POOL = """<pool type='dir'><name>default</name><target><path>/pool</path></target></pool>"""


class Crash(BaseException):
    pass


def crash(*_):
    raise Crash


class SwitchedHost(Host):
    """Can be cut off, and its guests can ignore the power button."""

    is_cut_off = guests_are_deaf = False
    notices = 0

    @property
    def connection(self):
        if self.is_cut_off:
            raise libvirt.libvirtError("no route to host")
        return super().connection

    def give_notice(self, copy):
        self.notices += 1
        if not self.guests_are_deaf:
            super().give_notice(copy)


class Site:
    """Hosts that outlive their dispatcher, and a log of each start of a guest."""

    def __init__(self, client, folder, monkeypatch):
        self.client, self._folder = client, folder
        self.hosts, self.starts, self.connections, self.dispatcher = {}, [], {}, None
        start = libvirt.virDomain.create

        def logged_start(domain):
            name = self._name(domain)
            on = [m for m, names in self.running().items() if name in names]
            assert all(self.hosts[m].is_cut_off for m in on), f"{name} would run twice"
            self.starts.append(name)
            return start(domain)

        monkeypatch.setattr(libvirt.virDomain, "create", logged_start)

    def add(self, machine_id, cpu, memory_gib=64, uri=None):
        """Berth is told of 64 GiB, whatever the host has."""
        self.connect(machine_id, memory_gib, uri)
        applied(self.client.adopt([host(machine_id, cpu)]))

    def connect(self, machine_id, memory_gib=64, uri=None):
        node = self._folder / f"{machine_id}.xml"
        node.write_text(f"<node><memory>{memory_gib << 20}</memory>{_POOL}</node>")
        machine = self.hosts[machine_id] = SwitchedHost(uri or f"test://{node}")
        self.connections[machine_id] = machine._opening.result()

    def restart(self):
        self.stop()
        self.book = Book(self._folder / "book.sqlite")
        self.dispatcher = Dispatcher(self.client, self.book, self.hosts)

    def stop(self):
        if self.dispatcher:
            self.dispatcher.close()
            self.book.close()
            self.dispatcher = None

    def until(self, **expected):
        """Steps until just these guests run, and no move is under way."""

        def is_so():
            self.step()
            self.step()
            is_as_expected = self.running() == {m: set(n.split()) for m, n in expected.items()}
            return is_as_expected and not self._transfers

        eventually(is_so, 20)

    def step(self):
        """Sees through each transfer that it begins."""
        self.dispatcher.step()
        if self._transfers:
            for transfer in self._transfers.values():
                transfer.was_live.exception()
            self.dispatcher.step()

    def running(self):
        found = {
            machine_id: {self._name(d) for d in connection.listAllDomains() if d.isActive()}
            for machine_id, connection in self.connections.items()
        }
        return {machine_id: names for machine_id, names in found.items() if names}

    def defined(self):
        return {m for m, connection in self.connections.items() if connection.listAllDomains()}

    def domain(self, machine_id):
        (only,) = self.connections[machine_id].listAllDomains()
        return only

    @property
    def _transfers(self):
        return self.dispatcher._guests._arrivals._transfers

    @staticmethod
    def _name(domain):
        title = ElementTree.fromstring(domain.XMLDesc()).findtext("title")
        return title.removeprefix("t/") if title else domain.name()
