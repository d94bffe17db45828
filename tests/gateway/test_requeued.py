import pytest

from berth import Vm, size
from tests.gateway.support import add_tenant, gateway_of
from tests.streams.live import LiveZone

pytestmark = pytest.mark.kafka


def test_a_tenant_with_only_its_own_topics_sees_its_evicted_vm_wait(kafka, prefix, tmp_path):
    with LiveZone(kafka.bootstrap, prefix, tmp_path) as zone:
        zone.start("agent", "reconciler").machines(m1=4)
        zone.client.set_setting("evictable_below", 1)
        name, _ = add_tenant(zone)
        with gateway_of(zone), zone.client_for(name, own_topics=True) as client:
            client.create(Vm("back", size(2), requeue=True), Vm("gone", size(2)))
            assert zone.client.create(Vm("urgent", size(4)), priority=9).outcome == "placed"
            assert [(vm.vm_id, vm.state) for vm in client.list_vms()] == [("back", "waiting")]
            assert [(vm.vm_id, vm.machine_id) for vm in client.vms(stranded=True)] == [("back", "")]
            assert client.vms() == []
