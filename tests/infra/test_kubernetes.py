"""The manifests on a real kube-apiserver. It has no node, so no pod runs."""

from benchmarks.race.control_plane import ControlPlane
from tests.infra.support import INFRA, of_kind, run

PODS = "/api/v1/namespaces/berth/pods?dryRun=All&fieldValidation=Strict"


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


def test_the_manifests_apply_and_their_pods_meet_the_restricted_standard():
    with ControlPlane() as plane:
        where = [f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.folder / 'cache'}"]
        strictly = ["--server-side", "--validate=strict", "--warnings-as-errors"]
        run("kubectl", *where, "apply", *strictly, "--kustomize", INFRA / "kubernetes")
        pods = [pod_of(each) for each in of_kind("StatefulSet")]
        assert len(pods) == 5
        for pod in pods:
            status, answer = plane.request("POST", PODS, pod)
            assert status == 201, answer
        as_root = pods[0] | {"spec": pods[0]["spec"] | {"securityContext": {"runAsUser": 0}}}
        assert plane.request("POST", PODS, as_root)[0] == 403


def test_services_and_budgets_select_their_own_pods():
    labels = {
        each["metadata"]["name"]: each["spec"]["template"]["metadata"]["labels"]
        for each in of_kind("StatefulSet")
    }
    selectors = {s["metadata"]["name"]: s["spec"]["selector"] for s in of_kind("Service")}
    assert selectors == labels | {"berth-api": labels["berth-gateway"]}
    for budget in of_kind("PodDisruptionBudget"):
        assert budget["spec"]["selector"]["matchLabels"] == labels[budget["metadata"]["name"]]
