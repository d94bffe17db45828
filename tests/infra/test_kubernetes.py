"""The manifests and `berth import` on a real kube-apiserver. With no kubelet, no pod runs."""

import re

import pytest

from benchmarks.race.control_plane import ControlPlane
from schemas.units import GIB
from tests.importing.clusters import CLUSTER
from tests.importing.support import Imported
from tests.infra.support import INFRA, of_kind, run

PODS = "/api/v1/namespaces/berth/pods?dryRun=All&fieldValidation=Strict"


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as plane:
        yield plane


def kubectl(plane, *arguments):
    where = [f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.folder / 'cache'}"]
    return run("kubectl", *where, *arguments)


def pod_of(stateful_set):
    """As the controller would make it."""
    template, claims = (
        stateful_set["spec"]["template"],
        stateful_set["spec"]["volumeClaimTemplates"],
    )
    names = [claim["metadata"]["name"] for claim in claims]
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in names]
    spec = template["spec"] | {"volumes": template["spec"]["volumes"] + volumes}
    return {"metadata": template["metadata"] | {"name": "pod"}, "spec": spec}


def test_the_manifests_apply_and_their_pods_meet_the_restricted_standard(plane):
    strictly = ["--server-side", "--validate=strict", "--warnings-as-errors"]
    kubectl(plane, "apply", *strictly, "--kustomize", INFRA / "kubernetes")
    pods = [pod_of(each) for each in of_kind("StatefulSet")]
    assert len(pods) == 5
    for pod in pods:
        status, answer = plane.request("POST", PODS, pod)
        assert status == 201, answer
    as_root = pods[0] | {"spec": pods[0]["spec"] | {"securityContext": {"runAsUser": 0}}}
    assert plane.request("POST", PODS, as_root)[0] == 403


def create(plane, item):
    """Strictly, so that the server vouches for the name of every field."""
    metadata = item["metadata"]
    kind = f"namespaces/{metadata['namespace']}/pods" if item["kind"] == "Pod" else "nodes"
    status, answer = plane.request("POST", f"/api/v1/{kind}?fieldValidation=Strict", item)
    assert status == 201, answer
    path = f"/api/v1/{kind}/{metadata['name']}/status?fieldValidation=Strict"
    patch = {"status": item["status"]}
    status, answer = plane.request("PATCH", path, patch, "application/merge-patch+json")
    assert status == 200, answer


def test_what_kubectl_lists_is_imported_with_the_requests_that_kubectl_counts(plane, tmp_path):
    for name in ("shop", "ml"):
        assert plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})[0] == 201
    for item in CLUSTER:
        create(plane, item)
    (tmp_path / "cluster.json").write_text(kubectl(plane, "get", "nodes,pods", "-A", "-o", "json"))
    real = Imported(tmp_path / "real", "kubernetes", tmp_path / "cluster.json")
    assert real.states == {"a1": "enabled", "a2": "cordoned", "b1": "enabled", "g1": "enabled"}
    assert real.machines["g1"].capacity.gpu_millis == 4000
    assert real.vms["ml/train"].size.memory_bytes == 16 * GIB
    assert real.vms["ml/train"].needs.tolerates == ("nvidia.com/gpu=present:NoSchedule",)
    assert real.vms["kube-system/etcd-a1"].priority == 2000001000
    assert [(g.rule, g.scope) for g in real.vms["shop/web-0"].groups] == [("apart", "machine")]
    assert [real.vms[f"shop/{n}"].size.cpu_millis for n in ("pooled", "shrinking")] == [1500, 700]
    assert set(real.left_out) == {"shop/done", "shop/waiting", "kube-system/proxy-a1"}

    # Older versions of kubectl count neither of those two as the scheduler does, so a1 has none.
    described = kubectl(plane, "describe", "node", "a1").partition("Allocated resources:")[2]
    theirs = dict(re.findall(r"^  (cpu|memory) +(\S+)", described, re.MULTILINE))
    sizes = [vm.size for vm in real.vms.values() if vm.needs.machine_id == "a1"]
    sizes.append(real.machines["a1"].reserve)
    assert theirs == {
        "cpu": f"{sum(size.cpu_millis for size in sizes)}m",
        "memory": f"{sum(size.memory_bytes for size in sizes) >> 20}Mi",
    }
    real.check_all_three_take_it()


def test_services_and_budgets_select_their_own_pods():
    labels = {
        each["metadata"]["name"]: each["spec"]["template"]["metadata"]["labels"]
        for each in of_kind("StatefulSet")
    }
    selectors = {s["metadata"]["name"]: s["spec"]["selector"] for s in of_kind("Service")}
    assert selectors == labels | {"berth-api": labels["berth-gateway"]}
    for budget in of_kind("PodDisruptionBudget"):
        assert budget["spec"]["selector"]["matchLabels"] == labels[budget["metadata"]["name"]]
