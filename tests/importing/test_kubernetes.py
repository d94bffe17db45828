import json

import pytest

from berth.importers.kubernetes.requests import millis_of
from schemas.units import GIB, amounts_of
from tests.cli.support import berth
from tests.importing.clusters import (
    CLUSTER,
    PREFERRED,
    REQUIRED,
    ZONE,
    avoids,
    container,
    node,
    node_term,
    on_nodes,
    pod,
    term,
)
from tests.importing.support import Imported

NODES = [node("a1", "a"), node("a2", "a"), node("b1", "b")]


def listed(path, items, **fields):
    path.write_text(json.dumps({"kind": "List", "items": items} | fields))
    return path


@pytest.fixture
def imported(tmp_path):
    def run(*items, options=()):
        listing = listed(tmp_path / "cluster.json", items)
        return Imported(tmp_path / "out", "kubernetes", listing, *options)

    return run


def test_adopt_shadow_and_compare_take_a_cluster_and_every_pod_is_accounted_for(imported):
    result = imported(*CLUSTER)
    result.check_all_three_take_it()
    assert len(result.vms) + len(result.left_out) == sum(i["kind"] == "Pod" for i in CLUSTER)
    assert "Pods that have finished, and hold no room: 1 (shop/done)" in result.printed
    assert result.tenants["ml/train"] == "ml"
    a1 = result.machines["a1"]
    assert (a1.capacity.cpu_millis, a1.capacity.memory_bytes) == (7910, 31 * GIB)
    assert (a1.datacenter, a1.capacity.disk_bytes, "disk=ssd" in a1.labels) == ("a", 10**11, True)
    assert dict(amounts_of(a1.reserve)) == {"cpu": 100, "pods": 1000}
    assert dict(amounts_of(result.vms["shop/idle"].size)) == {"pods": 1000}
    assert result.vms["shop/scratch"].vm("any").may_move


@pytest.mark.parametrize(
    ("text", "millis"),
    {
        "2": 2000,
        "+.5": 500,
        "100m": 100,
        "1500u": 2,
        "1n": 1,
        "1k": 10**6,
        "129e6": 129 * 10**9,
        "1E-3": 1,
        "1E": 10**21,
        "1.5Gi": 1500 * GIB,
        "1288490188800m": 1288490188800,
    }.items(),
)
def test_quantities(text, millis):
    assert millis_of("any", text) == millis


def resized(cpu, **status):
    held = {"name": "main", "allocatedResources": {"cpu": cpu}}
    return {"status": {"containerStatuses": [held], **status}}


SIDECAR, INIT = container("side", sidecar=True, cpu="200m"), container("init", cpu="1")
INFEASIBLE = [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]


@pytest.mark.parametrize(
    ("given", "cpu"),
    [
        ({"containers": [container(cpu="1"), container("b", cpu=0.25)]}, 1250),
        ({"initContainers": [INIT]}, 1000),
        ({"initContainers": [SIDECAR]}, 700),
        ({"initContainers": [SIDECAR, INIT]}, 1200),
        ({"initContainers": [INIT, SIDECAR]}, 1000),
        ({"initContainers": [INIT], "overhead": {"cpu": "250m"}}, 1250),
        ({"resources": {"requests": {"cpu": "3"}}, "overhead": {"cpu": "250m"}}, 3250),
        (
            {"resources": {"requests": {"cpu": "1"}}, "status": {"allocatedResources": {"cpu": 2}}},
            2000,
        ),
        (resized("2"), 2000),
        (resized("100m"), 500),
        (resized("100m", conditions=INFEASIBLE), 100),
        (resized("100m", resize="Infeasible"), 100),
    ],
)
def test_a_pods_size_is_what_the_scheduler_counts(imported, given, cpu):
    assert imported(*NODES, pod("p", **given)).vms["shop/p"].size.cpu_millis == cpu


def test_nodes_that_take_no_pods_take_no_vms(imported):
    down = [{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]
    result = imported(
        node("a1", ready="False"),
        node("lost", ready="Unknown", taints=down),
        node("cordoned", unschedulable=True),
        node("new") | {"status": {}},
        node("fine"),
        pod("p", "lost"),
    )
    assert list(result.states.values()) == [
        *("cordoned", "unreachable", "cordoned", "cordoned", "enabled")
    ]
    assert result.machines["lost"].taints == (), "enabling it would not be enough"
    result.check_all_three_take_it()


@pytest.mark.parametrize(
    ("toleration", "tolerated"),
    [
        ({"operator": "Exists"}, ["t=1:NoExecute", "t=2:NoSchedule", "u:NoSchedule"]),
        ({"operator": "Exists", "effect": "NoExecute"}, ["t=1:NoExecute"]),
        ({"key": "t", "operator": "Exists"}, ["t=1:NoExecute", "t=2:NoSchedule"]),
        ({"key": "t", "value": "2"}, ["t=2:NoSchedule"]),
        ({"key": "t", "operator": "Lt", "value": "2"}, ["t=1:NoExecute"]),
        ({"key": "t"}, []),
    ],
)
def test_tolerations_become_the_taints_that_they_match(imported, toleration, tolerated):
    taints = [
        {"key": "t", "value": "1", "effect": "NoExecute"},
        {"key": "t", "value": "2", "effect": "NoSchedule"},
        {"key": "u", "effect": "NoSchedule"},
        {"key": "v", "effect": "PreferNoSchedule"},
    ]
    result = imported(node("a1", taints=taints), pod("p", tolerations=[toleration]))
    assert list(result.vms["shop/p"].needs.tolerates) == tolerated
    assert result.noted("PreferNoSchedule") == {"a1"}


@pytest.mark.parametrize(
    ("spec", "suitable"),
    [
        ({"nodeSelector": {"n": "1"}}, "x"),
        ({"affinity": on_nodes([("n", "In", "1", "2")])}, "xy"),
        ({"affinity": on_nodes([("n", "NotIn", "1")])}, "yz"),
        ({"affinity": on_nodes([("n", "Exists"), ("n", "Gt", "1")])}, "y"),
        ({"affinity": on_nodes([("n", "DoesNotExist")], [("n", "Lt", "2")])}, "xz"),
        ({"affinity": on_nodes([])}, ""),
    ],
)
def test_a_vm_suits_just_the_nodes_that_its_pod_selects(imported, spec, suitable):
    nodes = node("x", labels={"n": "1"}), node("y", labels={"n": "2"}), node("z")
    result = imported(*nodes, pod("p", "x", **spec))
    needs = result.vms["shop/p"].needs
    labels = {name: set(machine.labels) for name, machine in result.machines.items()}
    suits = [
        m for m, has in labels.items() if has >= {*needs.requires} and not has & {*needs.forbids}
    ]
    assert "".join(suits) == suitable


def test_a_preferred_node_is_chosen(imported):
    wish = {"weight": 1, "preference": node_term([(ZONE, "In", "b")])}
    result = imported(*NODES, pod("p", affinity={"nodeAffinity": {PREFERRED: [wish]}}))
    assert result.shadowed() == {"shop/p": "b1"}


def test_a_node_with_too_many_labels_keeps_those_that_pods_name(imported):
    crowded = node("a1", labels={f"f{n}": "true" for n in range(300)})
    result = imported(crowded, pod("p", nodeSelector={"f299": "true"}))
    assert result.machines["a1"].labels == ("f299=true",) and result.noted("too many") == {"a1"}


def test_gpus_keep_to_their_maker_and_huge_pages_to_their_size(imported):
    asks = {"amd.com/gpu": "1", "hugepages-1Gi": "2Gi", "example.com/FPGA": "1"}
    result = imported(
        node("n", offers=asks | {"amd.com/gpu": "0", "nvidia.com/gpu": "1"}),
        node("s", offers=asks | {"hugepages-1Gi": "0", "hugepages-2Mi": "2Gi"}),
        node("a1", offers=asks),
        pod("p", containers=[container(**asks)]),
    )
    assert dict(amounts_of(result.vms["shop/p"].size)) == {
        **{"gpu": 1000, "huge_pages": 2000, "hugepages-1gi": 2000},
        **{"example.com/fpga": 1000, "pods": 1000},
    }
    assert result.shadowed() == {"shop/p": "a1"}


def test_a_pod_whose_device_plugin_is_down_is_adopted_on_an_overfull_machine(imported):
    asks = container(**{"nvidia.com/gpu": "1"})
    result = imported(node("a1", offers={"nvidia.com/gpu": "0"}), pod("p", containers=[asks]))
    zone, findings = result.adopted()
    assert list(zone.vms) == ["shop/shop/p"] and ("overfull", "a1") in findings
    assert result.noted("Overfull") == {"a1"}


def test_pods_that_may_not_be_able_to_run_elsewhere_stay(imported):
    claim = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    result = imported(
        *NODES,
        pod("free"),
        pod("bare", owner=None),
        pod("stateful", "b1", volumes=claim),
        pod("static", "a2", owner="Node"),
        pod("daemon", "b1", owner="DaemonSet"),
        options=["--keep-daemonsets"],
    )
    free = {name for name, vm in result.vms.items() if vm.migratable or vm.on_failure != "stay"}
    assert free == {"shop/free"} and result.noted("stay on") == result.vms.keys() - free
    chosen = result.shadowed()
    assert [chosen[f"shop/{n}"] for n in ("stateful", "static", "daemon")] == ["b1", "a2", "b1"]


def test_rules_among_pods_hold_where_berth_places_them(imported):
    web, near = {"app": "web"}, {"podAffinity": {REQUIRED: [term("pair", "rack")]}}
    port = [container(cpu="1") | {"ports": [{"containerPort": 80, "hostPort": 80}]}]
    result = imported(
        *(node(n["metadata"]["name"], n["metadata"]["name"][0], {"rack": "r"}) for n in NODES),
        *(pod(f"web-{m}", m, web, affinity=avoids(term("web", ZONE))) for m in ("a1", "b1")),
        *(pod(f"db-{n}", "a1", {"app": "db"}) for n in range(2)),
        pod("noisy", "a2", affinity=avoids(term("db"))),
        *(pod(f"pair-{n}", "a1", {"app": "pair"}, affinity=near) for n in range(2)),
        *(pod(f"edge-{m}", m, containers=port) for m in ("a1", "a2")),
        options=["--rack-label", "rack"],
    )
    assert result.adopted()[1] == [] and not result.noted("stay on")
    at = {name.removeprefix("shop/"): machine for name, machine in result.shadowed().items()}
    assert at["web-a1"][0] != at["web-b1"][0] and at["edge-a1"] != at["edge-a2"]
    assert at["db-0"] == at["db-1"] != at["noisy"]
    assert [(g.rule, g.scope) for g in result.vms["shop/pair-0"].groups] == [("together", "rack")]


@pytest.mark.parametrize(
    "affinity",
    [
        avoids(term("p", "example.com/row")),
        avoids(term("p", namespaceSelector={})),
        avoids(term("daemon")),
        {"podAffinity": {REQUIRED: [term("other")]}},
    ],
)
def test_a_hard_rule_that_is_no_group_keeps_its_pod_in_place(imported, affinity):
    others = pod("o", labels={"app": "other"}), pod("d", "a2", {"app": "daemon"}, "DaemonSet")
    result = imported(*NODES, *others, pod("p", labels={"app": "p"}, affinity=affinity))
    assert result.noted("does not map") == {"shop/p"} and not result.vms["shop/p"].migratable


def test_lists_of_the_api_server_in_utf16_and_long_names(tmp_path):
    nodes = listed(tmp_path / "n.json", [NODES[0] | {"kind": ""}], kind="NodeList")
    items = [pod("x" * 252 + end) for end in "ab"] + [pod("stray", "gone")]
    pods = listed(tmp_path / "p.json", items)
    pods.write_bytes(pods.read_text().encode("utf-16"))
    result = Imported(tmp_path / "out", "kubernetes", nodes, pods, "--zone", "z1")
    assert len(result.adopted()[0].vms) == 2 and result.zone == "z1"
    assert result.left_out == {"shop/stray": "Pods on a node that is not listed"}
    assert "list them with -A" in result.printed


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the file is empty"),
        ("apiVersion: v1\nitems: []\n", "not a listing in JSON"),
        ('{"kind": "List", "items": [', "not a listing in JSON"),
        ('{"kind": "NodeList", "metadata": {"continue": "x"}, "items": []}', "one page"),
        ([pod("p")], "there are no nodes"),
        ([NODES[0], NODES[0]], "Node 'a1': it is also in"),
        ([node("a1", offers={"memory": "4GB"})], "Node 'a1': memory '4GB' is no quantity"),
        ([*NODES, pod("p", containers=[container(cpu="-1")])], "Pod 'shop/p': cpu '-1' is no"),
        ([*NODES, pod("p") | {"kind": "POD"}], "its kind is misspelt"),
        ([*NODES, pod("p\0")], "`$.metadata.name`"),
        ([*NODES, pod("p", priority="high")], "`$.spec.priority`"),
    ],
)
def test_a_bad_listing_is_refused_and_nothing_is_written(tmp_path, content, cause):
    path = tmp_path / "cluster.json"
    path.write_text(content) if isinstance(content, str) else listed(path, content)
    assert cause in berth("import", "kubernetes", path, "--out", tmp_path / "out", exits=2)
    assert not (tmp_path / "out").exists()
