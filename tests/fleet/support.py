from berth import Adoptee, Adoption, Machine, Vm, size


def host(name, cpu, *vms, rack="", cluster="default"):
    """A machine with VMs of the tenant `t` on it, each an id (for one core) or a Vm."""
    vms = [Vm(vm, size(1, 1)) if isinstance(vm, str) else vm for vm in vms]
    return Adoption(Machine(name, size(cpu, 64), cluster, rack), [Adoptee("t", vm) for vm in vms])


def applied(decisions):
    assert [decision.reason for decision in decisions if decision.code] == []


def where(client):
    return {placement.vm_id: placement.machine_id for placement in client.vms()}
