"""The pinning and the host devices that the example dispatcher writes.

Each host has the devices that its file lists, and the nodes of `test:///default`: two of 8 CPUs.
"""

from xml.etree import ElementTree

import libvirt
import pytest

from schemas.inputs import InventoryChange
from schemas.model import Device, DeviceRef, Machine, Needs, Vm
from tests.allocator.bench import size, vm
from tests.fleet.libvirt_site import Site
from tests.fleet.stand_ins import Zone

SHARE = "4b20d080-1b54-4048-85b3-a6a62d165c01"
FUNCTION = """<capability type='phys_function'>
    <address domain='0' bus='9' slot='0' function='0'/></capability>"""


def pci(bus, vendor, kind, more=""):
    return f"""<device><name>pci_{bus}</name><capability type='pci'><class>{kind}</class>
        <domain>0</domain><bus>{bus}</bus><slot>0</slot><function>0</function>
        <product id='0x1'/><vendor id='{vendor}'/>{more}</capability></device>"""


def devices(first_bus):
    """Two GPUs, the second with one mediated device; a console; and a virtual function."""
    share = f"""<device><name>mdev</name><parent>pci_{first_bus + 100}</parent>
        <capability type='mdev'><type id='half'/><uuid>{SHARE}</uuid></capability></device>"""
    gpus = (pci(bus, "0x10de", "0x030200") for bus in (first_bus + 100, first_bus))
    return "".join(
        (*gpus, share, pci(1, "0x1a03", "0x030000"), pci(7, "0x8086", "0x020000", FUNCTION))
    )


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = Site(Zone(), tmp_path, monkeypatch)
    capabilities = libvirt.open("test:///default").getCapabilities()
    monkeypatch.setattr(libvirt.virConnect, "getCapabilities", lambda _: capabilities)
    for name, first_bus in (("A", 16), ("B", 32)):
        (path := tmp_path / f"{name}.host").write_text(
            f"<node><memory>{64 << 20}</memory>{devices(first_bus)}</node>"
        )
        site.connect(name, uri=f"test://{path}")
        machine = Machine(
            name,
            size(16, 64, gpu=2, sriov=1, huge_pages=8),
            numa_nodes=(size(8, 32, huge_pages=4),) * 2,
            devices=(Device("gpu", 0, 0), Device("gpu", 1, 1), Device("sriov", 0)),
        )
        site.client.send(InventoryChange("put", machine=machine))
    site.client.inventory("cordon", "B")
    site.restart()
    yield site
    site.stop()


def guest(site, machine_id, name):
    (domain,) = (d for d in site.connections[machine_id].listAllDomains() if site._name(d) == name)
    return ElementTree.fromstring(domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE))


def values(tree, path, attribute):
    return [element.get(attribute) for element in tree.iterfind(path)]


def test_a_guest_is_pinned_to_its_nodes_and_gets_huge_pages_and_devices_on_each_host(site):
    zone = site.client
    zone.create(Vm("v", size(4, 1, gpu=2, sriov=1, huge_pages=4), needs=Needs(numa_nodes=2)))
    assert zone.changes[-1].seat.other_devices == (DeviceRef("sriov", 0),)
    site.until(A="v")
    tree = guest(site, "A", "v")
    assert values(tree, "cputune/vcpupin", "cpuset") == ["0-7", "0-7", "8-15", "8-15"]
    assert values(tree, "cpu/numa/cell", "cpus") == ["0-1", "2-3"]
    assert values(tree, "numatune/memnode", "nodeset") == ["0", "1"]
    assert tree.findall("memoryBacking/hugepages") and tree.findtext("memory") == str(4 << 20)
    assert values(tree, "devices/hostdev/source/address", "bus") == ["0x10", "0x74", "0x07"]
    zone.inventory("enable", "B")
    zone.move("v", "B")
    site.until(B="v")
    buses = values(guest(site, "B", "v"), "devices/hostdev/source/address", "bus")
    assert buses == ["0x20", "0x84", "0x07"]


def test_dedicated_cores_are_shared_with_no_other_guest(site):
    zone = site.client
    zone.create(vm("shared", 2, numa_nodes=2))
    site.until(A="shared")
    zone.create(*(vm(name, 2, numa_nodes=2, dedicated_cores=True) for name in "xy"))
    site.until(A="shared x y")
    pins = [values(guest(site, "A", n), "cputune/vcpupin", "cpuset") for n in ("x", "y", "shared")]
    assert pins == [["0", "8"], ["1", "9"], ["2-7", "10-15"]]
    assert site.starts == ["shared", "x", "y"]


def test_a_resize_that_changes_only_the_devices_restarts_the_guest_with_them(site):
    site.client.create(vm("v", gpu=1))
    site.until(A="v")
    site.client.request("resize", vm("v", gpu=2))
    site.until(A="v")
    assert len(guest(site, "A", "v").findall("devices/hostdev")) == len(site.starts) == 2


def test_a_share_of_a_gpu_is_a_mediated_device_and_fails_to_start_if_none_is_free(site):
    zone = site.client
    zone.create(vm("whole", gpu=1))
    taken = zone.changes[-1].seat.gpu_devices
    zone.create(vm("a", gpu=0.5), vm("b", gpu=0.5))
    assert taken == (0,)
    site.until(A="whole a")
    assert values(guest(site, "A", "a"), "devices/hostdev/source/address", "uuid") == [SHARE]
    assert any("no free mediated device" in answer.reason for answer in zone.answers)
